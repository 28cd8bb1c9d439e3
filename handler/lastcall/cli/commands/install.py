"""`lastcall package`, `rbac` and `gate`: the files that an installation needs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastcall.cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall.cli.connect import Connection

_PLACEHOLDER = "https://gate.invalid/SECRET"
_DATA = Path(__file__).parents[1] / "data"  # Links to the real files. A built wheel holds copies.


def register(app: typer.Typer) -> None:
    app.command()(package)
    app.command()(rbac)
    app.command()(gate)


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
    from lastcall.cli.output import progress, say
    from lastcall.errors import LastcallError

    code, requirements = _DATA.parents[1], _DATA / "requirements.txt"
    if source is not None:
        code, requirements = source / "handler/lastcall", source / "handler/requirements.txt"
        if not (requirements.is_file() and (code / "app.py").is_file()):
            raise typer.BadParameter(
                f"{source} is not a checkout of lastcall.", param_hint="--source"
            )
    try:
        with progress() as tell:
            tell("Fetching the function's dependencies and building its zip", "")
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


@connected()
def gate(
    secret: Annotated[
        bool, typer.Option("--secret", help="Print only the secret, to rotate it.")
    ] = False,
    *,
    connection: "Connection",
) -> None:
    """Print the gate's webhook and RBAC, for `kubectl apply -f -`.

    It holds the secret in the gate's URL, so keep it out of logs and Git.
    """
    from lastcall.aws.gate_url import read_gate_url
    from lastcall.errors import LastcallError

    stack = connection.stack
    if not (function := stack.outputs.get("GateFunctionName")):
        raise LastcallError(
            f"The installation for cluster {stack.settings.cluster_name} has no gate. Deploy it "
            "with Gate=true, or in Terraform with gate = true."
        )
    url = read_gate_url(connection.aws, function)
    if secret:
        print(url.secret)
    else:
        manifest = (_DATA / "gate.yaml").read_text(encoding="utf-8")
        print(manifest.replace(_PLACEHOLDER, f"{url.endpoint}/{url.secret}"), end="")
