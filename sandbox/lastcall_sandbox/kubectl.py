"""Runs the real `kubectl drain`, which demos and benchmarks compare lastcall with."""

import subprocess

from lastcall_sandbox.rig import Rig


def drain(rig: Rig, node: str) -> None:
    # Without --force, kubectl refuses to drain a node that has an ownerless pod.
    flags = ["--ignore-daemonsets", "--delete-emptydir-data", "--force", "--timeout=5m"]
    cache = f"--cache-dir={rig.control_plane.kubeconfig.parent / 'cache'}"
    command = [str(rig.binaries / "kubectl"), cache, "drain", node, *flags]
    subprocess.run(command, check=True, capture_output=True)
