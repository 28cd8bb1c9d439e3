"""`lastcall check`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from lastcall_cli import options as o

Files = Annotated[
    list[str] | None,
    typer.Option(
        "--filename",
        "-f",
        metavar="FILE|DIR|-",
        help="Check manifests instead of a cluster. May be repeated.",
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        help="The namespace, if not the context's. With -f, that of objects which name none.",
    ),
]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
Labels = Annotated[
    str | None, typer.Option("--selector", "-l", help="Only the workloads with these labels.")
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context.")]
Parameters = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A stack parameter that is not at its default, such as JobWait=1h.",
    ),
]
WaiverFile = Annotated[
    str | None,
    typer.Option("--waivers", metavar="FILE", help="Gaps that do not fail, each with a reason."),
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show only what fails the check.")]
Output = Annotated[o.CheckFormat, typer.Option("--output", "-o", help="The output format.")]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector would take a quarter of a check's time, and find little to free."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def register(app: typer.Typer) -> None:
    app.command()(check)


@_without_garbage_collection()
def check(
    files: Files = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    selector: Labels = None,
    context: Context = None,
    parameters: Parameters = None,
    waivers: WaiverFile = None,
    quiet: Quiet = False,
    output: Output = o.CheckFormat.TEXT,
) -> None:
    """Say what a node's removal costs each workload, and how to fix it.

    Needs only a kubeconfig, or manifests. Changes nothing. Exits with 1 if it finds a gap, or else
    3 if something was not checked.
    """
    from lastcall_cli.commands.check import arguments
    from lastcall_cli.commands.check.run import check_and_show, from_cluster, from_files

    namespace = arguments.namespace(namespace)
    labels, settings = arguments.selector(selector), arguments.settings(parameters or [])
    if files and context:
        raise typer.BadParameter("With -f, no cluster is read.", param_hint="--context")
    read = from_files(files, namespace) if files else from_cluster(context, namespace, everywhere)
    raise typer.Exit(check_and_show(read, labels, settings, output, waivers, quiet=quiet))
