"""The exit codes, and the flags that commands share beside those of the connection."""

from enum import IntEnum, StrEnum
from pathlib import Path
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


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class CheckFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    SARIF = "sarif"


DEFAULT_STACK = "lastcall"

All = Annotated[bool, typer.Option("--all", help="Every installation in the account and region.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]
ReportOutput = Annotated[ReportFormat, typer.Option("--output", "-o", help="The output format.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


DATA = Path(__file__).parent / "data"  # Links to the real files. A built wheel holds copies.


def read_data(name: str) -> str:
    return (DATA / name).read_text(encoding="utf-8")
