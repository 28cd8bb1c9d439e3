"""Users' text stays text, as a Markdown parser reads it."""

import pytest
from markdown_it import MarkdownIt

from lastcall_cli import markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = [
    "shop/web-1 (3 pods)",
    "a|b \\| c\\",
    "**bold** _it_ ~~gone~~ $x$",
    "[here](https://example.org) ![](x.png) <img src=x> &amp;",
    "`@team` `` #12 |@all|",
    "# title",
    "- item",
    "1. item",
    "---",
    "> quote",
]


def shown(inline):
    assert {part.type for part in inline.children} <= {"text", "code_inline"}
    return "".join(part.content for part in inline.children)


@pytest.mark.parametrize("text", TEXTS)
def test_text_shows_as_it_is_in_a_paragraph_and_in_a_cell(text):
    opening, inline, _ = PARSER.parse(markdown.text(text))
    table = PARSER.parse(markdown.table(["A", "B"], [[text, 0]]))

    assert opening.type == "paragraph_open"
    assert shown(inline) == text
    assert [shown(cell) for cell in table if cell.type == "inline"] == ["A", "B", text, "0"]


def test_mentions_and_addresses_are_code_and_line_breaks_are_spelled_out():
    assert markdown.text("ask @all\nat www.example.org") == r"ask `@all`\\nat `www.example.org`"


def test_nothing_closes_a_code_block():
    (block,) = PARSER.parse(markdown.yaml_block("a: 1\n```\n# b\n"))

    assert block.info == "yaml"
    assert block.content == "a: 1\n```\n# b\n"
