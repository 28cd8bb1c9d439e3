"""The flags that say which account, installation and cluster a command is for."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any

import typer

from lastcall_cli.options import DEFAULT_STACK

_Function = Callable[..., None]


def _flag(
    name: str, about: str, *, default: str | None = None, envvar: str | None = None
) -> inspect.Parameter:
    annotation = Annotated[str | None, typer.Option(f"--{name}", envvar=envvar, help=about)]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


FLAGS = [
    _flag("profile", "The AWS profile."),
    _flag("region", "The AWS region."),
    _flag("context", "The kubeconfig context."),
    _flag("stack", "lastcall's stack.", default=DEFAULT_STACK, envvar="LASTCALL_STACK"),
    _flag(
        "cluster",
        "The EKS cluster. It finds lastcall, however that was deployed.",
        envvar="LASTCALL_CLUSTER",
    ),
]


def connected(
    *, without: Sequence[str] = (), last: Sequence[str] = ()
) -> Callable[[_Function], _Function]:
    """Gives a command the flags in place of its keyword `connection`, and fills that in from them.

    The flags that are named in `last` go to the end of the command's help.
    """
    flags = [flag for flag in FLAGS if flag.name not in without]

    def decorate(command: _Function) -> _Function:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            from lastcall_cli.connect import Connection  # Too slow for --help.

            given = {flag.name: arguments.pop(flag.name) for flag in flags}
            stack_name = given.pop("stack", DEFAULT_STACK)
            command(connection=Connection(stack_name=stack_name, **given), **arguments)

        own = inspect.signature(command).parameters
        place, others = list(own).index("connection"), list(own.values())
        parameters = [
            *others[:place],
            *(flag for flag in flags if flag.name not in last),
            *others[place + 1 :],
            *(flag for flag in flags if flag.name in last),
        ]
        # Typer reads a command's flags from these two.
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {given.name: given.annotation for given in parameters}
        return with_flags

    return decorate
