"""The flags of `lastcall drill`, which terminates one node under load to test an installation.

The work is imported only once the flags are valid, so that --help stays quick.
"""

import re
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from lastcall_cli.connection_flags import connected
from lastcall_cli.options import Exit, Output, Yes, duration_option

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


@connected()
def drill(
    node: Annotated[
        str | None,
        Option(help="The node to terminate.  [default: one whose loss harms nothing]"),
    ] = None,
    gate: Annotated[
        bool,
        Option("--gate", help="Test the gate: first evict the pods, as kubectl drain does."),
    ] = False,
    image: Annotated[
        str, Option(help="A copy of busybox, for the test workloads.")
    ] = "busybox:1.37",
    url: Annotated[str | None, Option(help="Send GET requests to this service too.")] = None,
    internal: Annotated[
        bool,
        Option("--internal", help="Create internal NLBs. The drill must then run inside the VPC."),
    ] = False,
    timeout: Annotated[Any, duration_option("How long to follow the drain.", least=1)] = "30m",
    clean_up: Annotated[
        bool, Option("--clean-up", help="Only remove what a crashed drill has left behind.")
    ] = False,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> Exit:
    """Terminate one node under load, to prove an installation. For a test cluster.

    It says what it will do, and asks first. It exits with 1 if the drain did harm, or if AWS
    does not behave as lastcall assumes.
    """
    if url is not None and not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise BadParameter("It must begin with http:// or https://.", param_hint="--url")
    if not re.fullmatch(r"\S+", image):
        raise BadParameter(f"{image!r} is not a valid image name.", param_hint="--image")
    if clean_up and (node or url or gate):
        raise BadParameter(
            "It cannot be combined with --node, --url or --gate.", param_hint="--clean-up"
        )
    from lastcall_cli.commands.drill.run import DrillCommand

    command = DrillCommand(connection, output == "json", url, timeout, gate)
    return (
        command.clean_up() if clean_up else command.drill(node, image, internal=internal, yes=yes)
    )
