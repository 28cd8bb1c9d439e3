"""A report of sentences and tables, printed for a terminal or as Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lastcall_cli import markdown
from lastcall_cli.options import ReportFormat
from lastcall_cli.output import say, show_table

_MOST_NAMES = 3


@dataclass(frozen=True)
class Section:
    heading: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    sentences: int = 0  # So many of the last columns are too long for a terminal's table.


def show(sections: Iterable[Section], output: ReportFormat) -> None:
    """The first section's heading is the report's title."""
    for number, section in enumerate(sections):
        if number:
            say()
        if output is ReportFormat.MARKDOWN:
            print(_as_markdown(section, "###" if number else "##"), flush=True)
        else:
            _show_text(section)


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _as_markdown(section: Section, level: str) -> str:
    parts = [f"{level} {markdown.text(section.heading)}"]
    if section.lines:
        parts.append("\n".join(f"- {markdown.text(line)}" for line in section.lines))
    if section.rows:
        parts.append(markdown.table(section.columns, section.rows))
    return "\n\n".join(parts)


def _show_text(section: Section) -> None:
    say(section.heading, "bold")
    for line in section.lines:
        say(f"  {line}")
    if section.rows and not section.sentences:
        show_table([column.upper() for column in section.columns], section.rows)
        return
    for row in section.rows:
        name, *facts = row[: -section.sentences]
        named = zip(section.columns[1:], facts, strict=False)
        said = (f"{column.lower()}: {fact}" for column, fact in named)
        say(f"  {name} ({'; '.join(said)})", "yellow")
        for sentence in row[-section.sentences :]:
            say(f"    {sentence}.")
