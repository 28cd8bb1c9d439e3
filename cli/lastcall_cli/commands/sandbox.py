"""`lastcall demo`, `invoke` and `sandbox`: everything that needs no AWS account."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from lastcall.errors import LastcallError
from lastcall_cli.options import Format, Output

Parameters = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A stack parameter, such as MaxHold=5m."),
]
WithHook = Annotated[bool, typer.Option(help="Start with lastcall's hook on the group.")]
WithStack = Annotated[
    bool,
    typer.Option(
        "--stack/--no-stack", help="Start with lastcall installed, or run one that you deploy."
    ),
]


def register(app: typer.Typer) -> None:
    app.command()(demo)
    app.command()(invoke)
    group = typer.Typer(no_args_is_help=True, help="Run a local cluster and AWS account.")
    group.command()(up)
    group.command(context_settings={"allow_interspersed_args": False})(run)
    app.add_typer(group, name="sandbox")


def demo(
    name: Annotated[
        str | None,
        typer.Argument(
            help="mixed, scale-in, sessions, daemonsets, upgrade, autoscaler or teardown. "
            "By default, the first two."
        ),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what goes wrong without lastcall, and not with it."""
    _need_sandbox()
    from lastcall_sandbox.demos.runner import NAMES, run_demos

    if name is not None and name not in NAMES:
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(NAMES)}.", param_hint="NAME")
    raise typer.Exit(run_demos([name] if name else NAMES[:2], as_json=output is Format.JSON))


def invoke(
    event: Annotated[Path, typer.Argument(help="An event file, or the name of a bundled sample.")],
) -> None:
    """Run the real handler on one event, in a sandbox."""
    _need_sandbox()
    from lastcall_sandbox.invoke import invoke_in_sandbox

    invoke_in_sandbox(event)


def up(parameters: Parameters = None, hook: WithHook = True, stack: WithStack = True) -> None:
    """Keep a sandbox running, and print its variables."""
    _need_sandbox()
    from lastcall_sandbox.playground import keep_running

    keep_running(_pairs(parameters, stack), hook=hook, stack=stack)


def run(
    command: Annotated[list[str], typer.Argument(help="The command, after --.")],
    parameters: Parameters = None,
    hook: WithHook = True,
    stack: WithStack = True,
) -> None:
    """Run one command in a sandbox, and exit as it does."""
    _need_sandbox()
    from lastcall_sandbox.playground import run_command

    raise typer.Exit(run_command(command, _pairs(parameters, stack), hook=hook, stack=stack))


def _pairs(parameters: list[str] | None, stack: bool) -> dict[str, str]:
    if parameters and not stack:
        raise typer.BadParameter("With --no-stack, there is none to set.", param_hint="--set")
    for parameter in parameters or []:
        if "=" not in parameter:
            raise typer.BadParameter(f"{parameter!r} is not NAME=VALUE.", param_hint="--set")
    return dict(parameter.split("=", 1) for parameter in parameters or [])


def _need_sandbox() -> None:
    if sys.platform != "linux":
        raise LastcallError("The sandbox runs on Linux only. Use WSL, a VM or a container.")
    if not all(find_spec(name) for name in ("moto", "awslambdaric", "rattler")):
        raise LastcallError(
            "The sandbox is an extra, lastcall[sandbox]. Install again with it: in a checkout, "
            "`uv tool install --force '.[sandbox]'`."
        )
