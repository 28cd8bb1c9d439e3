"""The manual's links lead somewhere, its JSON is valid, and the commands that it shows exist."""

import json
import re

import typer
from markdown_it import MarkdownIt

from lastcall_cli.main import make_app
from tests.support.paths import ROOT

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
MANUAL = {*(ROOT / "docs").glob("*.md"), ROOT / "CHANGELOG.md", ROOT / "SECURITY.md"} - {INDEX}
PAGES = {
    page: MarkdownIt().enable("table").parse(page.read_text())
    for page in [README, INDEX, *sorted(MANUAL)]
}


def tokens(page):
    for token in PAGES[page]:
        yield token
        yield from token.children or []


def links(page):
    for token in tokens(page):
        address = token.attrs.get("href") or token.attrs.get("src")
        if address and "://" not in address:
            file, _, anchor = address.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    """The anchors that GitHub gives the page's headings. A link in a heading counts by its text."""
    titles = (
        "".join(part.content for part in title.children)
        for opening, title in zip(PAGES[page], PAGES[page][1:], strict=False)
        if opening.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(page):
    for token in tokens(page):
        if token.type in ("fence", "code_inline"):
            for words in re.findall(
                r"(?m)(?:^ *|run |[|(] ?|-- )lastcall ([a-z][^|#)\n]*)", token.content
            ):
                yield words.partition(" -- ")[0].split()


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]

    assert broken == []


def test_the_index_has_every_page():
    assert MANUAL - {file for file, _ in links(INDEX)} == set()


def test_the_readme_links_the_index():
    assert INDEX in {file for file, _ in links(README)}


def test_every_json_example_is_valid():
    examples = [token.content for page in PAGES for token in tokens(page) if token.info == "json"]

    assert examples
    for example in examples:
        json.loads(example)


def test_every_command_and_flag_that_is_shown_exists():
    root = typer.main.get_command(make_app())
    unknown = []
    seen = set()
    for page in PAGES.keys() - {ROOT / "CHANGELOG.md"}:
        for words in commands(page):
            command = root
            rest = list(words)
            while rest and rest[0] in getattr(command, "commands", {}):
                command = command.commands[rest.pop(0)]
            flags = {flag for param in command.params for flag in param.opts + param.secondary_opts}
            used = {word.partition("=")[0] for word in rest if word.startswith("-")} - {"-"}
            if used - flags or (rest and hasattr(command, "commands")):
                unknown.append((page.name, " ".join(words)))
            seen.add(words[0])

    assert unknown == []
    assert seen >= {name for name, command in root.commands.items() if not command.hidden}
