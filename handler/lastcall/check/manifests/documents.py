"""Splits a file's text into documents, each with its lines. A broken one hides no other."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

MOST_DEPTH = 100
MOST_FROM_ALIASES = 500_000  # Values, in all files together.
_LETTERS_PER_VALUE = 64  # A longer text counts as several.
_START = re.compile(r"^(?:%YAML .*\n)?---(?=\s|\Z)", re.MULTILINE)
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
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


class Parser:
    def __init__(self) -> None:
        self._from_aliases = 0

    def documents(self, text: str) -> Iterator[Document | BrokenError]:
        starts = [0, *(found.start() for found in _START.finditer(text)), len(text)]
        before = 0
        for start, end in pairwise(starts):
            part = text[start:end]
            try:
                yield from _json_documents(part, before) or self._yaml_documents(part, before)
            except LimitError as error:
                yield error
                return
            except BrokenError as error:
                yield error
            before += part.count("\n")

    def _yaml_documents(self, text: str, before: int) -> Iterator[Document]:
        loader, line = _Loader(text), before + 1
        try:
            self._measure(text, before)
            while loader.check_node() and (node := loader.get_node()):
                line = before + node.start_mark.line + 1
                _refuse_two_in_one(node, before)
                yield Document(_without_nulls(loader.construct_document(node), line), before, node)
        except yaml.MarkedYAMLError as error:
            raise _explain(error, text, before) from error
        except yaml.reader.ReaderError as error:
            line = before + text.encode()[: error.position].count(b"\n") + 1
            raise BrokenError(line, f"this is not text: {error.reason}") from error
        except RecursionError as error:
            raise _too_deep(line) from error
        except (ValueError, KeyError) as error:
            raise BrokenError(line, "a value is too long, or is not what its tag says") from error

    def _measure(self, text: str, before: int) -> None:
        """Refuses what would take too much stack or memory to build."""
        sizes: dict[str, int] = {}  # By anchor.
        above: list[tuple[str | None, int]] = []
        size = 0
        for event in yaml.parse(text, _Loader):
            if isinstance(event, yaml.ScalarEvent):
                size += (own := 1 + len(event.value) // _LETTERS_PER_VALUE)
                if event.anchor:
                    sizes[event.anchor] = own
            elif isinstance(event, yaml.CollectionStartEvent):
                above.append((event.anchor, size))
                size += 1
                if len(above) > MOST_DEPTH:
                    raise _too_deep(_line(event, before))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, began = above.pop()
                if anchor:
                    sizes[anchor] = size - began
            elif isinstance(event, yaml.AliasEvent):
                size += self._follow(event, sizes, above, _line(event, before))

    def _follow(
        self,
        alias: yaml.AliasEvent,
        sizes: dict[str, int],
        above: list[tuple[str | None, int]],
        line: int,
    ) -> int:
        if any(anchor == alias.anchor for anchor, _ in above):
            raise BrokenError(line, f"the alias *{alias.anchor} is inside its own anchor")
        size = sizes.get(alias.anchor or "", 0)
        self._from_aliases += size
        if self._from_aliases > MOST_FROM_ALIASES:
            problem = f"aliases stand for over {MOST_FROM_ALIASES} values, which is the limit"
            raise LimitError(line, problem)
        return size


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
