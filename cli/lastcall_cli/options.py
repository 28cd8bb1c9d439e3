"""What all commands share: exit codes, output formats, common flags, and bundled files."""

from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from lastcall.durations import LONGEST_HOOK_HOLD, format_duration, parse_duration

if TYPE_CHECKING:
    from lastcall.label_selectors import Selector


class Exit(IntEnum):
    """The exit codes of the `lastcall` command."""

    OK = 0
    NO = 1  # The command ran, and found a problem or was declined.
    USAGE = 2
    FAILED = 3  # The command could not do its work.
    INTERRUPTED = 130


Format = Literal["text", "json", "markdown", "sarif"]  # Each command offers only some of these.


DEFAULT_STACK = "lastcall"
Repeated = list[str] | None  # The values of an argument that may be repeated, or left out.

All = Annotated[
    bool,
    Option("--all", help="Cover every installation of lastcall in the account and region."),
]
_OUTPUT = Option("--output", "-o", help="The output format.")
Output = Annotated[Literal["text", "json"], _OUTPUT]
ReportOutput = Annotated[Literal["text", "json", "markdown"], _OUTPUT]
AnyOutput = Annotated[Format, _OUTPUT]
Context = Annotated[str | None, Option(help="The kubeconfig context.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]


DATA = Path(__file__).parent / "data"  # Links to the real files. A built wheel holds copies.


def read_data(name: str) -> str:
    """Returns the text of a file that is bundled with the command, such as a manifest."""
    return (DATA / name).read_text(encoding="utf-8")


def duration_option(about: str, least: float = 0, most: float = LONGEST_HOOK_HOLD) -> Any:
    """Declares a flag that takes a duration within these limits, and gives it in seconds."""

    def parse(text: str) -> float:
        try:
            seconds = parse_duration(text)
        except ValueError as error:
            raise BadParameter(f"{text!r}: {error}, such as 10m.") from error
        if not least <= seconds <= most:
            limits = f"{format_duration(least)} and {format_duration(most)}"
            raise BadParameter(f"{text!r} is not between {limits}.")
        return seconds

    return Option(metavar="DURATION", parser=parse, help=about)


def parse_labels(text: str, flag: str) -> "Selector":
    """Parses the label selector that a flag gives. An invalid selector is wrong usage."""
    from lastcall.label_selectors import parse_selector

    try:
        return parse_selector(text)
    except ValueError as error:
        raise BadParameter(f"{text!r}: {error}.", param_hint=flag) from error
