"""Everything that a command prints. Names and messages from a cluster stay plain text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from lastcall.errors import LastcallError
from lastcall.text import printable
from lastcall_cli.options import Exit

_showing_progress: list[Console] = []  # Only that console can print above its redrawn line.


def console(*, stderr: bool = False) -> Console:
    """A console for plain text. In a pipe there is no colour, and no line is wrapped."""
    if stderr and _showing_progress:
        return _showing_progress[-1]
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def plain(value: object, style: str = "") -> Text:
    """Shows escape codes and line breaks instead of obeying them."""
    return Text(printable(value), style=style)


def say(line: object = "", style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(plain(line, style), soft_wrap=True)


def say_lines(lines: Iterable[tuple[str, str]]) -> None:
    """Prints many lines, each in its style. rich would take a second for 10,000."""
    screen = console()
    colours = COLOR_SYSTEMS.get(screen.color_system or "") if not screen.no_color else None
    for line, style in lines:
        print(Style.parse(style or "none").render(printable(line), color_system=colours))
    sys.stdout.flush()


@contextmanager
def progress() -> Iterator[Callable[[str, str], None]]:
    """Gives a function that takes the step under way and how far it is, and shows them on stderr.

    A terminal gets one line that is redrawn, and a pipe a line for each step.
    """
    screen, last = console(stderr=True), None

    def tell(step: str, how_far: str) -> None:
        nonlocal last
        if step != last:
            say(f"{step}...", stderr=True)
        last = step

    if not screen.is_terminal:
        yield tell
        return
    _showing_progress.append(screen)
    try:
        with screen.status("", spinner="line") as status:
            yield lambda step, how_far: status.update(plain(f"{step}... {how_far}"))
    finally:
        _showing_progress.pop()


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        made.add_column(plain(column), overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return made


def show_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, one_line: bool = False
) -> None:
    """Prints a table. With `one_line`, a row that is too wide loses its end, and is not folded."""
    made, screen = table(columns, rows), console()
    if not one_line:
        screen.print(made)
        return
    for line in screen.render_lines(made, screen.options.update_width(10_000), pad=False):
        text = Text.assemble(*((part.text, part.style or "") for part in line))
        text.rstrip()
        screen.print(text, no_wrap=True, overflow="ellipsis")


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def confirm(question: str, *, yes: bool) -> None:
    """Asks a question, and exits unless the answer is yes."""
    if yes:
        return
    console(stderr=True).print(plain(f"{question} [y/N] "), end="", soft_wrap=True)
    answer = sys.stdin.readline()
    if not answer:
        say(stderr=True)
        raise LastcallError("There was no answer, so nothing was changed. In a script, pass --yes.")
    if answer.strip().lower() not in ("y", "yes"):
        say("Nothing was changed.", stderr=True)
        raise typer.Exit(Exit.NO)
