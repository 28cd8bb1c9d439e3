"""Prints a report, which is a list of sections, as text for a terminal or as Markdown for a ticket.

`history --summary` and `plan --roll` build such reports.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lastcall_cli import markdown
from lastcall_cli.options import Format
from lastcall_cli.output import say, show_table


@dataclass(frozen=True)
class Section:
    """One part of a report: a heading, some sentences, and a table."""

    heading: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    sentences: int = 0  # How many of the last columns are sentences, which text puts on own lines.


def show(sections: Iterable[Section], output: Format) -> None:
    """Prints a report. The heading of its first section is its title."""
    for number, section in enumerate(sections):
        if number:
            say()
        if output == "markdown":
            print(_as_markdown(section, "###" if number else "##"), flush=True)
        else:
            _show_text(section)


def _as_markdown(section: Section, level: str) -> str:
    parts = [f"{level} {markdown.text(section.heading)}"]
    if section.lines:
        parts.append(markdown.bullets(section.lines))
    if section.rows:
        parts.append(markdown.table(section.columns, section.rows))
    return "\n\n".join(parts)


def _show_text(section: Section) -> None:
    say(section.heading, "bold")
    for line in section.lines:
        say(f"  {line}")
    if section.rows and not section.sentences:
        show_table(map(str.upper, section.columns), section.rows)
        return
    for row in section.rows:
        name, *facts = row[: -section.sentences]
        cells = zip(section.columns[1:], facts, strict=False)
        labelled = "; ".join(f"{column.lower()}: {fact}" for column, fact in cells)
        say(f"  {name} ({labelled})", "yellow")
        for sentence in row[-section.sentences :]:
            say(f"    {sentence}.")
