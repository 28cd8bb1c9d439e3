"""The flags that say which AWS account, installation and cluster a command is for."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lastcall_cli.options import DEFAULT_STACK, Context, Exit

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

_Command = Callable[..., Exit | None]


def _connect(
    *,
    profile: Annotated[str | None, Option(help="The AWS profile.")] = None,
    region: Annotated[str | None, Option(help="The AWS region.")] = None,
    context: Context = None,
    stack: Annotated[
        str, Option(envvar="LASTCALL_STACK", help="The name of lastcall's CloudFormation stack.")
    ] = DEFAULT_STACK,
    cluster: Annotated[
        str | None,
        Option(
            envvar="LASTCALL_CLUSTER",
            help="Find lastcall by the EKS cluster that it serves, however it was deployed.",
        ),
    ] = None,
) -> "Connection":
    """Returns the Connection that the flags describe. Its parameters declare those flags."""
    from lastcall_cli.connect import Connection  # Importing it earlier would slow down --help.

    return Connection(profile, region, context, stack, cluster)


FLAGS = inspect.signature(_connect).parameters


def connected(*, without: Sequence[str] = ()) -> Callable[[_Command], _Command]:
    """Returns a decorator that gives a command --profile, --region and the other connection flags.

    The command gets their values as a Connection, in its parameter `connection`. The flags named in
    `without` are left out. What the command returns is the exit code.
    """
    flags = {name: flag for name, flag in FLAGS.items() if name not in without}

    def decorate(command: _Command) -> _Command:
        @wraps(command, assigned=["__name__", "__doc__"])
        def with_flags(**arguments: Any) -> None:
            connection = _connect(**{name: arguments.pop(name) for name in flags})
            sys.exit(command(connection=connection, **arguments))

        parameters = inspect.signature(command).parameters | flags
        del parameters["connection"]
        # Typer reads a command's flags from its signature.
        with_flags.__signature__ = inspect.Signature(parameters.values())  # type: ignore[attr-defined, arg-type]
        return with_flags

    return decorate
