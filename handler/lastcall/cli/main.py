"""The entry point: gathers the commands, and turns a failure into one line."""

import io
import os
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from lastcall.cli import commands
from lastcall.cli.failures import explain
from lastcall.cli.options import GLOBAL_FLAGS, Exit
from lastcall.errors import LastcallError


def make_app() -> typer.Typer:
    # Plain help, because importing rich to draw it would double the time that it takes.
    app = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_lastcall)
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def run(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that is not UTF-8.
    try:
        make_app()(_flags_last(sys.argv[1:] if arguments is None else arguments), "lastcall")
    except LastcallError as error:
        from lastcall.cli.output import say

        say(f"Error: {explain(error)}", "red", stderr=True)
        sys.exit(Exit.FAILED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # As after `| head`.


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"lastcall {version('lastcall')}")
        raise typer.Exit


def _lastcall(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Holds a leaving EKS node until its traffic, pods and sessions have ended.

    Exit codes: 0 done, 1 a problem was found or you declined, 2 wrong usage, 3 the command failed.
    """


def _flags_last(arguments: list[str]) -> list[str]:
    leading = 0
    while leading < len(arguments) and arguments[leading].partition("=")[0] in GLOBAL_FLAGS:
        leading += 1 if "=" in arguments[leading] else 2
    return arguments[leading:] + arguments[:leading]
