"""`lastcall sandbox`: a three-node cluster with a small web shop, to try commands on."""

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

_USERS_VARIABLES = ("LASTCALL_STACK", "LASTCALL_CLUSTER")


@contextmanager
def playground(
    parameters: Mapping[str, str], *, hook: bool, stack: bool = True
) -> Iterator[Sandbox]:
    """Starts the cluster and its shop. `hook` and `stack` say whether those are installed."""
    say("Starting a local sandbox. AWS is simulated, and delays are shortened.", "dim", stderr=True)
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
            estate.traffic.nlb_lag = 5
            estate.traffic.check_time = 2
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
    say(
        f"A simulated component failed, but the sandbox keeps running: {error!r}",
        "yellow",
        stderr=True,
    )


def _remove_rbac(sandbox: Sandbox) -> None:
    for kind in ("clusterrolebindings", "clusterroles"):
        path = f"/apis/rbac.authorization.k8s.io/v1/{kind}/lastcall"
        sandbox.cluster.admin.request("DELETE", path)


def keep_running(parameters: Mapping[str, str], *, hook: bool, stack: bool = True) -> None:
    """Starts the sandbox, prints the variables that point a shell at it, and runs until Ctrl-C."""
    with playground(parameters, hook=hook, stack=stack) as sandbox:
        print("unset AWS_PROFILE AWS_DEFAULT_PROFILE AWS_SESSION_TOKEN", *_USERS_VARIABLES)
        for name, value in sandbox.rig.variables().items():
            print(f"export {name}={shlex.quote(value)}")
        print(f'export PATH="$PATH":{shlex.quote(str(sandbox.rig.binaries))}', flush=True)
        first = next(iter(sandbox.groups.instances))
        for line in (
            "",
            "To use the sandbox from another shell, paste the lines above into it.",
            f"The Auto Scaling group {GROUP} has three nodes. To remove one of them, run:",
            f"  lastcall drain {first}",
            "The Lambda function's log follows. Press Ctrl-C to stop the sandbox.",
        ):
            say(line, stderr=True)
        sandbox.function.listeners.append(timeline_printer(stderr=True))
        sandbox.run_for(float("inf"))


def run_command(
    command: Sequence[str], parameters: Mapping[str, str], *, hook: bool, stack: bool = True
) -> int:
    """Runs a command against a new sandbox, and returns its exit code."""
    with playground(parameters, hook=hook, stack=stack) as sandbox:
        # The rig has replaced the user's AWS variables in this process with its own.
        env = {name: value for name, value in os.environ.items() if name not in _USERS_VARIABLES}
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), str(sandbox.rig.binaries)])
        if shutil.which(command[0], path=env["PATH"]) is None:
            raise LastcallError(f"There is no command {command[0]!r} on the PATH.")
        code = subprocess.run(command, env=env, check=False).returncode
        return code if code >= 0 else 128 - code
