"""Times `lastcall teardown` on 100 Services and 1,000 pods: uv run python -m benchmarks.teardown"""

import json
import subprocess
import sys
import time

from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.rig import start_rig
from lastcall_sandbox.sandbox import Sandbox

SERVICES = 100
PODS = 1000
NODES = 10
BALANCER_DELETION = 2.0
POD_SHUTDOWN = 1.0
MAX_OVERHEAD = 15.0
MAX_MEGABYTES = 256

# The kernel's figure for a child would include the memory that it had before exec.
_MEASURED = """
import atexit, pathlib, sys
from lastcall_cli.main import run
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0], file=sys.stderr))
run()
"""


def main() -> int:
    with start_rig() as rig, Sandbox(rig, namespace="shop") as sandbox:
        for _ in range(NODES):
            sandbox.add_node()
        with estate_of(sandbox) as estate:
            estate.provisioner.delete_time = BALANCER_DELETION
            apps = [
                sandbox.apps.deployment(f"app-{number}", PODS // SERVICES, shutdown=POD_SHUTDOWN)
                for number in range(SERVICES)
            ]
            for app in apps:
                estate.service(app.name)
            sandbox.run_for("5s")  # For the control plane to come to rest.
            seconds, megabytes, leaks = _time_teardown(sandbox.name)
            leaks += estate.resources.balancers
            running = sum(len(app.running) for app in apps)

    own = BALANCER_DELETION + POD_SHUTDOWN
    overhead = seconds - own
    print(f"{SERVICES} Services and {PODS} pods on {NODES} nodes. AWS is a stand-in.")
    print(f"{seconds:.1f}s in all: {own:.1f}s that the controllers take, and {overhead:.1f}s more.")
    print(f"{megabytes:.0f} MB at the peak, {leaks} leaks, {running} pods left.")
    return int(overhead > MAX_OVERHEAD or megabytes >= MAX_MEGABYTES or leaks + running > 0)


def _time_teardown(cluster: str) -> tuple[float, float, int]:
    arguments = ["teardown", cluster, "--execute", "--yes", "--output", "json"]
    started = time.monotonic()
    last = ""
    pipe = subprocess.PIPE
    command = [sys.executable, "-c", _MEASURED, *arguments]
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        for last in process.stderr or ():
            if last.startswith(("[", "Error")):
                print(f"{time.monotonic() - started:5.1f}s  {last}", end="")
        report = json.loads(process.communicate()[0])
    return time.monotonic() - started, int(last) * 1024 / 1e6, report["leaks"]


if __name__ == "__main__":
    sys.exit(main())
