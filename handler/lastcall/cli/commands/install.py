"""`lastcall package` and `rbac`: the files that an installation needs."""

from pathlib import Path
from typing import Annotated

import typer

_DATA = Path(__file__).parents[1] / "data"  # Links to the real files. A built wheel holds copies.


def register(app: typer.Typer) -> None:
    app.command()(package)
    app.command()(rbac)


def package(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="The zip to write."),
    ],
    source: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A checkout to build, instead of this release."),
    ] = None,
) -> None:
    """Build the function's zip. The same release always gives the same bytes."""
    from lastcall import packaging
    from lastcall.cli.output import say
    from lastcall.errors import LastcallError

    code, requirements = _DATA.parents[1], _DATA / "requirements.txt"
    if source is not None:
        code, requirements = source / "handler/lastcall", source / "handler/requirements.txt"
        if not (requirements.is_file() and (code / "app.py").is_file()):
            raise typer.BadParameter(
                f"{source} is not a checkout of lastcall.", param_hint="--source"
            )
    try:
        digest = packaging.build_zip(
            code, requirements, output, lambda text: say(text, "yellow", stderr=True)
        )
    except packaging.BuildError as error:
        raise LastcallError(str(error)) from error
    say(f"Wrote {output}: {output.stat().st_size / 1e6:.1f} MB, SHA-256 {digest}")


def rbac(
    teardown: Annotated[
        bool, typer.Option("--teardown", help="Print the role for `lastcall teardown` instead.")
    ] = False,
) -> None:
    """Print the function's RBAC, for `kubectl apply -f -`."""
    print((_DATA / f"{'teardown-' * teardown}rbac.yaml").read_text(encoding="utf-8"), end="")
