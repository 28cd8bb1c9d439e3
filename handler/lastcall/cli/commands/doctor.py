"""`lastcall doctor`."""

from typing import Annotated

import typer

from lastcall.cli import options as o

Local = Annotated[
    bool, typer.Option("--local", help="Check your own access instead of the function's.")
]
Skip = Annotated[
    list[str] | None, typer.Option(metavar="CHECK", help="Leave a check out. May be repeated.")
]
BeforeInstall = Annotated[
    bool, typer.Option("--before-install", help="Print the parameters that --cluster needs.")
]


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    local: Local = False,
    skip: Skip = None,
    before_install: BeforeInstall = False,
    every: o.All = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
    cluster: o.Cluster = None,
) -> None:
    """Find what would spoil a drain, and say how to fix it.

    Changes nothing. Exits with 1 if it finds something, or else 3 if a check could not run.
    """
    if before_install and (cluster is None or every or local or skip):
        message = "It needs --cluster NAME, and excludes --all, --local and --skip."
        raise typer.BadParameter(message, param_hint="--before-install")
    from lastcall.cli.connect import Connection
    from lastcall.cli.doctor import view
    from lastcall.cli.doctor.before_install import survey
    from lastcall.cli.doctor.run import exit_code, report
    from lastcall.cli.fleet import Fleet
    from lastcall.cli.output import show_json
    from lastcall.doctor.checks import CHECKS

    for name in skip or []:
        if name not in CHECKS:
            message = f"{name!r} is not one of {', '.join(CHECKS)}."
            raise typer.BadParameter(message, param_hint="--skip")
    connection = Connection(profile, region, context, stack, cluster)
    if before_install and cluster is not None:
        raise typer.Exit(survey(connection, cluster, output))
    fleet = Fleet.of(connection, is_all=every)
    reports = fleet.each(lambda one: report(one, local=local, skip=set(skip or [])))
    if output is o.Format.JSON:
        show_json(fleet.as_json([view.as_json(one, local=local) for one in reports]))
    else:
        for one in reports:
            view.show_report(one, local=local)
    code = exit_code([result for one in reports for result in one.results])
    raise typer.Exit(code if code is not o.Exit.OK else fleet.exit_code())
