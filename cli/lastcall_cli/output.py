"""Prints the commands' lines, tables, JSON, progress and questions.

Results go to stdout, and everything else to stderr. Names and messages from a cluster are printed
as plain text, so that no markup or escape code in them takes effect.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout

import typer
from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from lastcall.errors import LastcallError
from lastcall.text import printable
from lastcall_cli.options import Exit, Format

_showing_progress: list[Console] = []  # Only this console can print above the progress line.


def console(*, stderr: bool = False) -> Console:
    """Returns a rich Console for plain text. In a pipe it uses no colour, and wraps no line."""
    if stderr and _showing_progress:
        return _showing_progress[-1]
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def plain(value: object, style: str = "") -> Text:
    """Returns the value as rich Text, with its escape codes and line breaks spelled out."""
    return Text(printable(value), style=style)


def say(line: object = "", style: str = "", *, stderr: bool = False) -> None:
    """Prints one line of plain text, in a rich style such as "bold" or "red"."""
    console(stderr=stderr).print(plain(line, style), soft_wrap=True)


def warn(line: str) -> None:
    """Prints a warning on stderr."""
    say(line, "yellow", stderr=True)


def text_on_stderr_for_json(output: Format) -> AbstractContextManager[object]:
    """With `-o json`, sends what a block prints to stderr, so that stdout has only the JSON."""
    return redirect_stdout(sys.stderr if output == "json" else sys.stdout)


def say_lines(lines: Iterable[tuple[str, str]]) -> None:
    """Prints many lines, each with its style, faster than `say`, which takes 1 s for 10,000."""
    screen = console()
    colours = None if screen.no_color else COLOR_SYSTEMS.get(screen.color_system or "")
    for line, style in lines:
        print(Style.parse(style or "none").render(printable(line), color_system=colours))
    sys.stdout.flush()


@contextmanager
def progress() -> Iterator[Callable[[str, str], None]]:
    """Yields a function `tell(step, how_far)`, which shows a command's progress on stderr.

    A terminal gets one line that is redrawn, and a pipe gets a new line for each step.
    """
    screen = console(stderr=True)
    last = None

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


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Returns a rich Table without borders, whose cells are plain text."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        grid.add_column(plain(column), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid


def show_table(
    columns: Iterable[str],
    rows: Iterable[Iterable[object]],
    *,
    one_line: bool = False,
    if_empty: str = "",
) -> None:
    """Prints a table, or the sentence `if_empty` in place of a table that has no rows.

    With `one_line`, a row that is too wide for the terminal is cut off, instead of wrapped.
    """
    grid = table(columns, rows)
    screen = console()
    if if_empty and not grid.rows:
        say(if_empty)
    elif not one_line:
        screen.print(grid)
    else:
        for line in screen.render_lines(grid, screen.options.update_width(10_000), pad=False):
            text = Text.assemble(*((part.text, part.style or "") for part in line))
            text.rstrip()
            screen.print(text, no_wrap=True, overflow="ellipsis")


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def confirm(question: str, *, yes: bool) -> None:
    """Asks the user a question, and exits unless the answer is yes. With `yes`, asks nothing."""
    if yes:
        return
    console(stderr=True).print(plain(f"{question} [y/N] "), end="", soft_wrap=True)
    answer = sys.stdin.readline()
    if not answer:
        say(stderr=True)
        raise LastcallError(
            "The question got no answer, so nothing was changed. In a script, pass --yes."
        )
    if answer.strip().lower() not in ("y", "yes"):
        say("Nothing was changed.", stderr=True)
        raise typer.Exit(Exit.NO)
