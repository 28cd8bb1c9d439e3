"""What all commands share: exit codes, output formats, common flags, and bundled files."""

from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Exit(IntEnum):
    """The exit codes of the `lastcall` command."""

    OK = 0
    NO = 1  # The command ran, and found a problem or was declined.
    USAGE = 2
    FAILED = 3  # The command could not do its work.
    INTERRUPTED = 130


class Format(StrEnum):
    """The values of --output for most commands."""

    TEXT = "text"
    JSON = "json"


class ReportFormat(StrEnum):
    """The values of --output for commands whose report can be pasted into a ticket."""

    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class CheckFormat(StrEnum):
    """The values of --output for `lastcall check`."""

    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    SARIF = "sarif"


DEFAULT_STACK = "lastcall"

All = Annotated[
    bool,
    typer.Option("--all", help="Cover every installation of lastcall in the account and region."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]
ReportOutput = Annotated[ReportFormat, typer.Option("--output", "-o", help="The output format.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


DATA = Path(__file__).parent / "data"  # Links to the real files. A built wheel holds copies.


def read_data(name: str) -> str:
    """Returns the text of a file that is bundled with the command, such as a manifest."""
    return (DATA / name).read_text(encoding="utf-8")
