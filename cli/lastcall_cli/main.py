"""The entry point of the `lastcall` command.

It gathers the subcommands, lists them by task in `--help`, and prints any error as one line.
"""

import io
import os
import sys
import traceback
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from lastcall.errors import LastcallError
from lastcall.version import VERSION
from lastcall_cli.commands.by_hand import drain, extend, force, orphans, release, reopen, undo
from lastcall_cli.commands.check.command import check
from lastcall_cli.commands.doctor.command import doctor
from lastcall_cli.commands.drains.command import history, plan, status
from lastcall_cli.commands.drill.command import drill
from lastcall_cli.commands.hooks.command import hooks
from lastcall_cli.commands.install.command import gate, package, policy, rbac, setup
from lastcall_cli.commands.sandbox import demo, invoke, sandbox
from lastcall_cli.commands.teardown.command import leaks, teardown
from lastcall_cli.connection_flags import FLAGS
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit

# These may also come before the command's name, as with `aws` and `kubectl`.
_GLOBAL_FLAGS = (*(f"--{name}" for name in FLAGS), "--output", "-o")


# Every subcommand, under the task by which `--help` lists it.
_TASKS: dict[str, tuple[Any, ...]] = {
    "Try it": (demo, check, invoke, sandbox),
    "Install and verify": (doctor, setup, drill, package, policy, rbac, gate, hooks),
    "Remove nodes": (plan, drain, reopen),
    "While a node is held": (status, extend, force, release),
    "Afterwards": (history, orphans),
    "Uninstall": (undo,),
    "Delete a cluster": (teardown, leaks),
}


class CommandsByTask(TyperGroup):
    """Lists the subcommands in `lastcall --help` under the task that each is for."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task in _TASKS:
            with formatter.section(task):
                formatter.write_dl(
                    (name.ljust(width), command.get_short_help_str(formatter.width - width - 4))
                    for name, command in self.commands.items()
                    if command.rich_help_panel == task  # type: ignore[attr-defined]
                )


def make_app() -> typer.Typer:
    """Returns the Typer app, with every subcommand."""
    # Plain help, because importing rich to draw it would double the time that it takes.
    app = typer.Typer(
        cls=CommandsByTask,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_lastcall)
    for task, commands in _TASKS.items():
        for command in commands:
            if isinstance(command, typer.Typer):
                app.add_typer(command, rich_help_panel=task)
            else:
                app.command(rich_help_panel=task)(command)
    return app


def run(arguments: list[str] | None = None) -> None:
    """Runs the command with these arguments, or with the process's, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that is not UTF-8.
    try:
        make_app()(_flags_last(sys.argv[1:] if arguments is None else arguments), "lastcall")
    except LastcallError as error:
        _fail(explain(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # As after `| head`.
    except Exception as error:  # Python would exit with 1, which says that a problem was found.
        if os.environ.get("LASTCALL_TRACEBACK"):
            traceback.print_exc()
        cause = " ".join(str(error).split()).rstrip(".")
        _fail(f"{type(error).__name__}: {cause}. For a bug report, set LASTCALL_TRACEBACK=1.")


def _fail(message: str) -> None:
    from lastcall_cli.output import say

    say(f"Error: {message}", "red", stderr=True)
    sys.exit(Exit.FAILED)


def _lastcall(
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    """Holds a leaving EKS node until its traffic, pods and sessions have ended.

    Exit codes: 0 done, 1 a problem was found or you declined, 2 wrong usage, 3 the command failed.
    """
    if version:
        print(f"lastcall {VERSION}")
        raise typer.Exit


def _flags_last(arguments: list[str]) -> list[str]:
    """Moves global flags, such as --region, from before the subcommand's name to the end."""
    leading = 0
    while leading < len(arguments) and arguments[leading].partition("=")[0] in _GLOBAL_FLAGS:
        leading += 1 if "=" in arguments[leading] else 2
    return arguments[leading:] + arguments[:leading]
