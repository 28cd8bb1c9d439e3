"""`lastcall sandbox`: a small shop on three nodes, to try things on."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from lastcall.cli.output import say
from lastcall.errors import LastcallError
from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.invoke import timeline_printer
from lastcall_sandbox.rig import start_rig
from lastcall_sandbox.sandbox import GROUP, Sandbox


@contextmanager
def playground(parameters: Mapping[str, str], *, hook: bool) -> Iterator[Sandbox]:
    say("Starting a sandbox. AWS is a stand-in, and delays are shortened.", "dim", stderr=True)
    with (
        start_rig() as rig,
        Sandbox(rig, {"NlbMinDrain": "5s", **parameters}, namespace="shop") as sandbox,
    ):
        sandbox.add_group(hook_timeout=1800 if hook else None)
        sandbox.groups.launch_time = 5
        for _ in range(3):
            sandbox.add_node()
        web = sandbox.apps.deployment("web", 6, serves=True, pre_stop="2s", shutdown="1s")
        sandbox.apps.daemonset("log-shipper", shutdown="1s")
        port = sandbox.apps.service(web)
        # The user's own group, which has no cluster tag, and which the controller fills.
        pool = sandbox.add_balancer("web-nlb", port=port, delay="10s", nlb_lag="5s", members=[])
        pool.check_time = 2
        sandbox.cluster.controller.manage(pool)
        with estate_of(sandbox) as estate:  # Something for a teardown to release.
            estate.service("storefront")
            estate.claim("uploads")
            sandbox.start_trigger()
            yield sandbox


def keep_running(parameters: Mapping[str, str], *, hook: bool) -> None:
    with playground(parameters, hook=hook) as sandbox:
        print("unset AWS_PROFILE AWS_DEFAULT_PROFILE AWS_SESSION_TOKEN LASTCALL_STACK")
        for name, value in sandbox.rig.variables().items():
            print(f"export {name}={shlex.quote(value)}")
        print(f'export PATH="$PATH":{shlex.quote(str(sandbox.rig.binaries))}', flush=True)
        first = next(iter(sandbox.groups.instances))
        for line in (
            "",
            f"Paste those lines into another shell. Group {GROUP} has three nodes. To remove one:",
            "  aws autoscaling terminate-instance-in-auto-scaling-group "
            f"--should-decrement-desired-capacity --instance-id {first}",
            "The function's log follows. Ctrl-C stops the sandbox.",
        ):
            say(line, stderr=True)
        sandbox.function.listeners.append(timeline_printer(stderr=True))
        sandbox.run_for(float("inf"))


def run_command(command: Sequence[str], parameters: Mapping[str, str], *, hook: bool) -> int:
    with playground(parameters, hook=hook) as sandbox:
        # The rig has replaced the user's AWS variables in this process with its own.
        env = {name: value for name, value in os.environ.items() if name != "LASTCALL_STACK"}
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), str(sandbox.rig.binaries)])
        if shutil.which(command[0], path=env["PATH"]) is None:
            raise LastcallError(f"There is no command {command[0]!r} on the PATH.")
        code = subprocess.run(command, env=env, check=False).returncode
        return code if code >= 0 else 128 - code
