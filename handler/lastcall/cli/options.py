"""The flags and exit codes that commands share."""

from enum import IntEnum, StrEnum
from typing import Annotated

import typer


class Exit(IntEnum):
    OK = 0
    NO = 1  # The command ran, and found a problem or was declined.
    USAGE = 2
    FAILED = 3  # The command could not do its work.
    INTERRUPTED = 130


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


DEFAULT_STACK = "lastcall"

Profile = Annotated[str | None, typer.Option("--profile", help="The AWS profile.")]
Region = Annotated[str | None, typer.Option("--region", help="The AWS region.")]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context.")]
Stack = Annotated[
    str,
    typer.Option("--stack", envvar="LASTCALL_STACK", help="lastcall's stack."),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        envvar="LASTCALL_CLUSTER",
        help="The EKS cluster. It finds lastcall, however that was deployed.",
    ),
]
All = Annotated[bool, typer.Option("--all", help="Every installation in the account and region.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

# These may also come before the command's name, as with `aws` and `kubectl`.
GLOBAL_FLAGS = ("--profile", "--region", "--context", "--stack", "--cluster", "--output", "-o")
