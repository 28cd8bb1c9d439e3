"""The flags of `lastcall check`. The work is imported only when it runs, so `--help` is quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from typer import Option

from lastcall_cli.options import AnyOutput, Context, Repeated, parse_labels


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pauses Python's garbage collector, which would take a quarter of a check's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_without_garbage_collection()
def check(
    files: Annotated[
        Repeated,
        Option(
            "--filename",
            "-f",
            metavar="FILE|DIR|-",
            help="Check manifests instead of a cluster. May be repeated.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            help="The namespace to check, if not the kubeconfig context's. "
            "With -f, the namespace of objects that name none.",
        ),
    ] = None,
    everywhere: Annotated[
        bool, Option("--all-namespaces", "-A", help="Check every namespace.")
    ] = False,
    selector: Annotated[
        str,
        Option(
            "--selector",
            "-l",
            show_default=False,
            help="Check only the workloads with these labels.",
        ),
    ] = "",
    context: Context = None,
    parameters: Annotated[
        Repeated,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="A stack parameter that is not at its default, such as JobWait=1h.",
        ),
    ] = None,
    waivers: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A YAML list of known gaps that must not fail the check, each with a reason.",
        ),
    ] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show only what fails the check.")] = False,
    output: AnyOutput = "text",
) -> None:
    """Say what a node's removal costs each workload, and how to fix it.

    Needs only a kubeconfig, or manifests. Changes nothing. Exits with 1 if a workload would be
    harmed even with lastcall (a gap), or else with 3 if something was not checked.
    """
    from lastcall_cli.commands.check import run

    labels = parse_labels(selector, "--selector") if selector.strip() else None
    settings = run.parse_settings(parameters or [])
    read = run.open_input(files, context, namespace, everywhere)
    raise typer.Exit(run.check_and_show(read, labels, settings, output, waivers, quiet=quiet))
