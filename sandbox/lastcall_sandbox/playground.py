"""`lastcall sandbox`: a small shop on three nodes, to try things on."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from lastcall.errors import LastcallError
from lastcall_cli.output import say
from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.hosting import Host
from lastcall_sandbox.invoke import timeline_printer
from lastcall_sandbox.rig import start_rig
from lastcall_sandbox.sandbox import GROUP, Sandbox

_OF_THE_USER = ("LASTCALL_STACK", "LASTCALL_CLUSTER")


@contextmanager
def playground(
    parameters: Mapping[str, str], *, hook: bool, stack: bool = True
) -> Iterator[Sandbox]:
    say("Starting a sandbox. AWS is a stand-in, and delays are shortened.", "dim", stderr=True)
    with (
        start_rig() as rig,
        Sandbox(rig, {"NlbMinDrain": "5s", **parameters}, namespace="shop") as sandbox,
    ):
        sandbox.timers.on_error = _report
        sandbox.add_group(hook_timeout=1800 if hook and stack else None)
        sandbox.cluster.ip_controller.install()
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
        with estate_of(sandbox) as estate, ExitStack() as exits:
            estate.traffic.nlb_lag, estate.traffic.check_time = 5, 2
            estate.service("storefront")  # Something for a teardown to release.
            estate.claim("uploads")
            if stack:
                sandbox.start_trigger()
                sandbox.stack.tick()
            else:
                _remove_rbac(sandbox)
                Host(sandbox, exits)
            yield sandbox


def _report(error: Exception) -> None:
    say(f"A stand-in failed, and the sandbox goes on: {error!r}", "yellow", stderr=True)


def _remove_rbac(sandbox: Sandbox) -> None:
    for kind in ("clusterrolebindings", "clusterroles"):
        path = f"/apis/rbac.authorization.k8s.io/v1/{kind}/lastcall"
        sandbox.cluster.admin.request("DELETE", path)


def keep_running(parameters: Mapping[str, str], *, hook: bool, stack: bool = True) -> None:
    with playground(parameters, hook=hook, stack=stack) as sandbox:
        print("unset AWS_PROFILE AWS_DEFAULT_PROFILE AWS_SESSION_TOKEN", *_OF_THE_USER)
        for name, value in sandbox.rig.variables().items():
            print(f"export {name}={shlex.quote(value)}")
        print(f'export PATH="$PATH":{shlex.quote(str(sandbox.rig.binaries))}', flush=True)
        first = next(iter(sandbox.groups.instances))
        for line in (
            "",
            f"Paste those lines into another shell. Group {GROUP} has three nodes. To remove one:",
            f"  lastcall drain {first}",
            "The function's log follows. Ctrl-C stops the sandbox.",
        ):
            say(line, stderr=True)
        sandbox.function.listeners.append(timeline_printer(stderr=True))
        sandbox.run_for(float("inf"))


def run_command(
    command: Sequence[str], parameters: Mapping[str, str], *, hook: bool, stack: bool = True
) -> int:
    with playground(parameters, hook=hook, stack=stack) as sandbox:
        # The rig has replaced the user's AWS variables in this process with its own.
        env = {name: value for name, value in os.environ.items() if name not in _OF_THE_USER}
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), str(sandbox.rig.binaries)])
        if shutil.which(command[0], path=env["PATH"]) is None:
            raise LastcallError(f"There is no command {command[0]!r} on the PATH.")
        code = subprocess.run(command, env=env, check=False).returncode
        return code if code >= 0 else 128 - code
