"""The commands that install lastcall: `package`, `rbac`, `gate`, `setup` and `policy`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from lastcall_cli.connection_flags import connected
from lastcall_cli.options import DATA, Yes, read_data

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


def package(
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", dir_okay=False, help="The zip to write."),
    ] = Path("lastcall.zip"),
    source: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="A checkout to build, instead of this release."),
    ] = None,
) -> None:
    """Build the Lambda function's zip file.

    The same release always gives the same bytes.
    """
    from lastcall import packaging
    from lastcall.errors import LastcallError
    from lastcall_cli.output import progress, say, warn

    code = Path(packaging.__file__).parent
    requirements = DATA / "requirements.txt"
    if source is not None:
        code = source / "handler/lastcall"
        requirements = source / "handler/requirements.txt"
        if not (requirements.is_file() and (code / "app.py").is_file()):
            raise BadParameter(
                f"{source} is not a checkout of lastcall's repository.", param_hint="--source"
            )
    try:
        with progress() as tell:
            tell("Fetching the function's dependencies and building its zip", "")
            digest = packaging.build_zip(code, requirements, output, warn)
    except packaging.BuildError as error:
        raise LastcallError(str(error)) from error
    say(f"Wrote {output}: {output.stat().st_size / 1e6:.1f} MB, SHA-256 {digest}")


def rbac(
    teardown: Annotated[
        bool, Option("--teardown", help="Print the role for `lastcall teardown` instead.")
    ] = False,
) -> None:
    """Print the function's Kubernetes RBAC, for `kubectl apply -f -`."""
    print(read_data("teardown-rbac.yaml" if teardown else "rbac.yaml"), end="")


@connected()
def gate(
    secret: Annotated[
        bool, Option("--secret", help="Print only the secret in the gate's URL.")
    ] = False,
    *,
    connection: "Connection",
) -> None:
    """Print the gate's webhook and RBAC, for `kubectl apply -f -`.

    The output contains the secret in the gate's URL, so keep it out of logs and Git.
    """
    from lastcall_cli.commands.install.setup import gate_endpoint_and_secret, gate_manifest

    if secret:
        print(gate_endpoint_and_secret(connection)[1])
    else:
        print(gate_manifest(connection), end="")


@connected()
def setup(yes: Yes = False, *, connection: "Connection") -> None:
    """After a deploy: apply the RBAC and the gate's webhook, run doctor, and add the hooks.

    Setup is safe to repeat. If doctor finds an error, setup adds no hook and exits with 1.
    """
    from lastcall_cli.commands.install.setup import set_up

    set_up(connection, yes=yes)


def policy(
    role: Annotated[Literal["deployer", "operator"], Argument(help="Who the policy is for.")],
) -> None:
    """Print an IAM policy for deploying or for operating lastcall."""
    print(read_data(f"{role}-policy.json"), end="")
