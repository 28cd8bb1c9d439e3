"""The arguments of `lastcall demo`, `invoke` and `sandbox`, which need no AWS account.

They run in the sandbox: a local Kubernetes control plane and a simulated AWS account.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from lastcall.errors import LastcallError
from lastcall_cli.options import Output, Repeated

Parameters = Annotated[
    Repeated,
    Option("--set", metavar="NAME=VALUE", help="A stack parameter, such as MaxHold=5m."),
]
WithHook = Annotated[
    bool, Option(help="Give the sandbox's Auto Scaling group lastcall's lifecycle hook.")
]
WithStack = Annotated[
    bool,
    Option(
        "--stack/--no-stack",
        help="Install lastcall in the sandbox. With --no-stack, you deploy it.",
    ),
]


sandbox = typer.Typer(
    name="sandbox", no_args_is_help=True, help="Run a local cluster and AWS account."
)


def demo(
    name: Annotated[
        str | None,
        Argument(
            help="The demo to play: mixed, scale-in, sessions, daemonsets, upgrade, autoscaler or "
            "teardown.  [default: mixed, then scale-in]"
        ),
    ] = None,
    output: Output = "text",
) -> None:
    """Remove a node without lastcall, then with it, and compare."""
    _require_sandbox()
    from lastcall_sandbox.demos.runner import NAMES, run_demos

    if name is not None and name not in NAMES:
        raise BadParameter(f"{name!r} is not one of {', '.join(NAMES)}.", param_hint="NAME")
    raise typer.Exit(run_demos([name] if name else NAMES[:2], as_json=output == "json"))


def invoke(
    event: Annotated[Path, Argument(help="An event file, or the name of a bundled sample.")],
) -> None:
    """Run the Lambda function on one event, in a sandbox."""
    _require_sandbox()
    from lastcall_sandbox.invoke import invoke_in_sandbox

    invoke_in_sandbox(event)


@sandbox.command()
def up(parameters: Parameters = None, hook: WithHook = True, stack: WithStack = True) -> None:
    """Keep a sandbox running, and print the environment variables that point at it."""
    _require_sandbox()
    from lastcall_sandbox.playground import keep_running

    keep_running(_parse_parameters(parameters, stack), hook=hook, stack=stack)


@sandbox.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], Argument(help="The command, after --.")],
    parameters: Parameters = None,
    hook: WithHook = True,
    stack: WithStack = True,
) -> None:
    """Run one command in a sandbox, and exit with its exit code."""
    _require_sandbox()
    from lastcall_sandbox.playground import run_command

    raise typer.Exit(
        run_command(command, _parse_parameters(parameters, stack), hook=hook, stack=stack)
    )


def _parse_parameters(parameters: Repeated, stack: bool) -> dict[str, str]:
    values = {}
    for parameter in parameters or []:
        if not stack:
            raise BadParameter("--set changes the stack, so it cannot be used with --no-stack.")
        name, equals, value = parameter.partition("=")
        if not equals:
            raise BadParameter(f"--set {parameter!r} is not NAME=VALUE.")
        values[name] = value
    return values


def _require_sandbox() -> None:
    if sys.platform != "linux":
        raise LastcallError("The sandbox runs on Linux only. Use WSL, a VM or a container.")
    if not all(find_spec(name) for name in ("moto", "awslambdaric", "rattler")):
        raise LastcallError(
            "This command needs the extra lastcall[sandbox], which is not installed. "
            "In a checkout, run `uv tool install --force '.[sandbox]'`."
        )
