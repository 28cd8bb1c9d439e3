"""Writes Markdown for pasting into a ticket or a pull request.

Names and messages come from a cluster or a file, so they are escaped. They cannot become links,
mentions or markup.
"""

import re
from collections.abc import Iterable, Sequence

from lastcall.text import printable

_WORD_OR_SIGN = re.compile(r"[^\s|`\\]+|[|`\\]")
_MARKUP = re.compile(r"[\\|*_~\[\]<>&#$]")
_LIST_MARK = re.compile(r"^(\d*)([-+=](?=[-+= ]|$)|(?<=\d)[.)](?= |$))")
# Trackers make links, mentions, references and emoji of these even after a backslash.
_AUTOLINKED = re.compile(r"://|www\.|@|#\d|:[\w+-]+:", re.IGNORECASE)


def text(value: object) -> str:
    """The value as one escaped line, which is safe in a paragraph, a heading, a list or a cell."""
    escaped = _WORD_OR_SIGN.sub(lambda word: _escape(word[0]), printable(value).strip())
    return _LIST_MARK.sub(r"\1\\\2", escaped)


def bullets(lines: Iterable[object]) -> str:
    """A Markdown list. Each item is escaped, so pass plain values."""
    return "\n".join(f"- {text(line)}" for line in lines)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table. Each cell is escaped, so pass plain values."""
    heading, *body = ([text(cell) for cell in row] for row in (columns, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))


def yaml_block(content: str) -> str:
    """A fenced block of YAML, with a fence so long that nothing in the content can close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    lines = map(printable, content.rstrip("\n").split("\n"))
    return "\n".join([fence + "yaml", *lines, fence])


def _escape(word: str) -> str:
    """Escapes a word's markup, or makes it a code span if a tracker would link it anyway."""
    if word == "`":
        return "&#96;"  # After a backslash, it would still lengthen the mark of a code span.
    return f"`{word}`" if _AUTOLINKED.search(word) else _MARKUP.sub(r"\\\g<0>", word)
