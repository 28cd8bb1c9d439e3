"""Splits a file's text into documents, each with its lines. A broken one hides no other."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import yaml

MOST_DEPTH = 100
MOST_FROM_ALIASES = 500_000  # Values, in all files together.
_LETTERS_PER_VALUE = 64  # A longer text counts as several.
_START = re.compile(r"^(?:%YAML .*\n)?---(?=\s|\Z)", re.MULTILINE)
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_HELM_SOURCE = re.compile(r"(?:---\s*)?# Source: (.+)")
_NOTHING = yaml.ScalarNode("tag:yaml.org,2002:null", "")
_SPACE = re.compile(r"\s*")
TEMPLATE = "this is a template. Render it first, as in `helm template CHART | lastcall check -f -`"

Path = Sequence[str | int]


class BrokenError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class LimitError(BrokenError):
    """Nothing more is read after this."""


@dataclass(frozen=True)
class Document:
    content: Any  # Without nulls, which Kubernetes takes as absent.
    line: int  # Of JSON's first sign, or of the line before YAML's first.
    node: yaml.Node | None = None
    template: str = ""  # The file of the Helm chart from which it was rendered.

    def line_of(self, path: Path = ()) -> int:
        """The line of a value, or of the nearest one above it. In JSON, that is the document's."""
        node = self.node
        if node is None:
            return self.line
        for step in path:
            below: dict[object, yaml.Node] = {}
            if isinstance(node, yaml.MappingNode):
                below = {
                    key.value: value for key, value in node.value if isinstance(key.value, str)
                }
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                below = dict(enumerate(node.value[step : step + 1], step))
            node = below.get(step, node)
        return self.line + int(node.start_mark.line) + 1


Take = Callable[[Document], None]


class _Loader(yaml.CSafeLoader):
    """Reads values as kubectl does: dates, `=` and 1:30 are text. An unknown tag is no error."""


def _number(loader: _Loader, node: yaml.ScalarNode) -> object:
    if ":" in node.value:
        return node.value
    return yaml.CSafeLoader.yaml_constructors[node.tag](loader, node)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)
for _tag in ("binary", "set", "omap", "pairs"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: math.nan)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number)
_Loader.add_multi_constructor("!", lambda loader, tag, node: math.nan)  # No field takes that.


class _Composer(yaml.composer.Composer, _Loader):
    """Builds a document's nodes within the limits, and hands a list's objects over one by one.

    Nodes take 50 times the size of their text, so a large List must never be held whole.
    """

    def __init__(self, text: str, before: int, parser: "Parser", take: Take) -> None:
        _Loader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._before, self._parser, self._take = before, parser, take
        self._above: list[tuple[str | None, object]] = []  # Each one's anchor and key.
        self._sizes: dict[str, int] = {}  # By anchor.
        self._size = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event: Any = self.peek_event()
        above, began = self._above, self._size
        if isinstance(event, yaml.AliasEvent):
            self._follow(event)
            return super().compose_node(parent, index)
        if isinstance(event, yaml.ScalarEvent):
            self._size += 1 + len(event.value) // _LETTERS_PER_VALUE
            node = super().compose_node(parent, index)
        else:
            self._size += 1
            above.append((event.anchor, getattr(index, "value", index)))
            if len(above) > MOST_DEPTH:
                raise _too_deep(_line(event, self._before))
            node = super().compose_node(parent, index)
            is_item = len(above) == 2 or (len(above) == 3 and above[1][1] == "items")
            above.pop()
            if is_item and isinstance(index, int) and _names_its_kind(node):
                self.hand_over(node)
                node = _NOTHING
        if event.anchor:
            self._sizes[event.anchor] = self._size - began
        return node

    def hand_over(self, node: yaml.Node) -> None:
        line = self._before + node.start_mark.line + 1
        _refuse_two_in_one(node, self._before)
        try:
            content = _without_nulls(self.construct_document(node), line)
        except (ValueError, KeyError) as error:
            raise BrokenError(line, "a value is too long, or is not what its tag says") from error
        self._take(Document(content, self._before, node))

    def _follow(self, alias: yaml.AliasEvent) -> None:
        line = _line(alias, self._before)
        if any(anchor == alias.anchor for anchor, _ in self._above):
            raise BrokenError(line, f"the alias *{alias.anchor} is inside its own anchor")
        size = self._sizes.get(alias.anchor or "", 0)
        self._size += size
        self._parser.from_aliases += size
        if self._parser.from_aliases > MOST_FROM_ALIASES:
            problem = f"aliases stand for over {MOST_FROM_ALIASES} values, which is the limit"
            raise LimitError(line, problem)


class Parser:
    def __init__(self) -> None:
        self.from_aliases = 0

    def read(self, data: bytes, take: Take) -> Iterator[BrokenError]:
        """Gives `take` each document of a file, and yields what is wrong with any of them."""
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data[: error.start].count(b"\n") + 1
            yield BrokenError(line, "this is neither UTF-8 nor UTF-16. Save it as UTF-8")
            return
        # Files that were joined have a BOM each.
        text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
        starts = [0, *(found.start() for found in _START.finditer(text)), len(text)]
        before = 0
        for start, end in pairwise(starts):
            part = text[start:end]
            try:
                self._read_part(part, before, take)
            except BrokenError as error:
                yield error
            before += part.count("\n")

    def _read_part(self, text: str, before: int, take: Take) -> None:
        if in_json := _json_documents(text, before):
            for document in in_json:
                take(document)
            return
        template = found[1].strip() if (found := _HELM_SOURCE.match(text)) else ""
        composer = _Composer(text, before, self, lambda one: take(replace(one, template=template)))
        try:
            while composer.check_node() and (node := composer.get_node()):
                composer.hand_over(node)
        except yaml.MarkedYAMLError as error:
            raise _explain(error, text, before) from error
        except yaml.reader.ReaderError as error:
            line = before + text.encode()[: error.position].count(b"\n") + 1
            raise BrokenError(line, f"this is not text: {error.reason}") from error
        except RecursionError as error:
            raise _too_deep(before + 1) from error


def _names_its_kind(node: yaml.Node | None) -> bool:
    return isinstance(node, yaml.MappingNode) and any(key.value == "kind" for key, _ in node.value)


def _json_documents(text: str, before: int) -> list[Document]:
    """JSON values one after another, which YAML does not allow. None, if the text is not that."""
    found, at, line, decoder = [], 0, before + 1, json.JSONDecoder()
    while _JSON.match(text, at):
        start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            content, at = decoder.raw_decode(text, start)
        except RecursionError as error:
            raise _too_deep(line) from error
        except ValueError:
            return []
        found.append(Document(_without_nulls(content, line), line))
        line += text.count("\n", start, at)
    return [] if text[at:].strip() else found


def _without_nulls(value: Any, line: int, depth: int = 1) -> Any:
    if not isinstance(value, dict | list):
        return value
    if depth > MOST_DEPTH:
        raise _too_deep(line)
    if isinstance(value, list):
        return [_without_nulls(item, line, depth + 1) for item in value if item is not None]
    return {
        str(key): _without_nulls(item, line, depth + 1)
        for key, item in value.items()
        if item is not None
    }


def _refuse_two_in_one(node: yaml.Node, before: int) -> None:
    """YAML's parser would let the second object overwrite the first."""
    if isinstance(node, yaml.MappingNode):
        kinds = [key for key, _ in node.value if key.value == "kind"]
        if len(kinds) > 1:
            line = before + kinds[1].start_mark.line + 1
            raise BrokenError(line, "this is a second `kind`. Put --- between two objects")


def _line(event: yaml.Event, before: int) -> int:
    return before + (event.start_mark.line if event.start_mark else 0) + 1


def _too_deep(line: int) -> BrokenError:
    return BrokenError(line, f"this is nested over {MOST_DEPTH} levels deep, which is the limit")


def _explain(error: yaml.MarkedYAMLError, text: str, before: int) -> BrokenError:
    lines = text.rstrip("\n").split("\n")
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    at = min(marks[0] if marks else 0, len(lines) - 1)
    for near in (at, *marks, at - 1):
        if 0 <= near < len(lines) and "{{" in lines[near]:
            return BrokenError(before + near + 1, TEMPLATE)
    problem = f"this is neither YAML nor JSON: {error.problem}"
    if len(marks) > 1 and marks[1] < at:
        problem += f", {error.context} from line {before + marks[1] + 1}"
    return BrokenError(before + at + 1, problem)
