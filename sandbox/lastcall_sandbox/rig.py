"""Starts the parts that are slow to start: the control plane and moto.

Sandboxes use them one after another.
"""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from lastcall_sandbox.aws import account
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.binaries import kube_bin
from lastcall_sandbox.cluster.control_plane import ControlPlane


@dataclass
class Rig:
    """A running control plane and AWS account, on which one sandbox at a time can be built."""

    binaries: Path
    control_plane: ControlPlane
    cloud: Cloud

    def variables(self) -> dict[str, str]:
        """Returns the environment that points kubectl, the AWS CLI and lastcall at the sandbox."""
        return {
            "KUBECONFIG": str(self.control_plane.kubeconfig),
            **account.variables(self.cloud.endpoint, account.ADMIN_KEY),
        }


@contextmanager
def start_rig() -> Iterator[Rig]:
    """Starts a rig, and points this process's environment at it until the block ends."""
    binaries = kube_bin()
    with ExitStack() as stack:
        _leave_on_signals(stack)
        # Nothing in this process may find the user's own credentials, or a proxy.
        stack.enter_context(mock.patch.dict(os.environ))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
        os.environ.update(account.variables("http://127.0.0.1:9", account.ADMIN_KEY))

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lastcall-")))
        control_plane = ControlPlane(stack, binaries, folder)
        rig = Rig(binaries, control_plane, Cloud(stack))
        os.environ.update(rig.variables())
        control_plane.finish_starting()
        yield rig


def _leave_on_signals(stack: ExitStack) -> None:
    """Makes `kill` and a closed terminal clean up as Ctrl-C does."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
