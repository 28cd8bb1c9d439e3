"""Parses a file into YAML or JSON documents that know their lines.

The input may be broken or hostile. A broken document hides no other document, and nesting and YAML
aliases have limits, so that a small file cannot use up the memory.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import yaml

from lastcall_cli.check.inventory import Location

MOST_DEPTH = 100
MOST_FROM_ALIASES = 500_000  # Values, in all files together.
TEMPLATE = "this is a template. Render it first, as in `helm template CHART | lastcall check -f -`"
_TOO_DEEP = f"this is nested over {MOST_DEPTH} levels deep, which is the limit"
_LETTERS_PER_VALUE = 64  # A longer text counts as several values.
_DOCUMENT_START = re.compile(r"^(?:%YAML .*\n)?---(?=\s|\Z)", re.MULTILINE)
_SPACE_BEFORE_JSON = re.compile(r'\s*(?=(?:\[\s*)?\{\s*")')
_HELM_SOURCE = re.compile(r"(?:---\s*)?# Source: (.+)")
_NULL = yaml.ScalarNode("tag:yaml.org,2002:null", "")

FieldPath = tuple[str | int, ...]  # The keys and list positions that lead to a value.


class BrokenError(Exception):
    """A document cannot be read. The message begins with its file and line."""

    def __init__(self, location: Location, problem: str) -> None:
        super().__init__(f"{location.file}:{location.line}: {problem}")


class LimitError(BrokenError):
    """The input is over a limit that holds for all files together, so nothing more is read."""


@dataclass(frozen=True)
class Document:
    """A parsed YAML or JSON document, or a value inside one."""

    content: Any  # Without nulls, because Kubernetes takes a null field as absent.
    start: Location  # Where the text of the whole document begins.
    node: yaml.Node | None = None  # Of the whole document. None for JSON.
    path: FieldPath = ()  # From the whole document to `content`.

    def part(self, step: str | int, content: Any) -> "Document":
        """The document for a value under one key or list position of this document."""
        return replace(self, content=content, path=(*self.path, step))

    def location(self, *below: str | int) -> Location:
        """Where a value is written, or else the nearest value above it.

        JSON's parser keeps no lines, so there it is the start of the whole document.
        """
        node = self.node
        for step in self.path + below:
            if isinstance(node, yaml.MappingNode):
                node = next((value for key, value in node.value if key.value == step), node)
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[step]
        return _moved(self.start, node.start_mark.line if node else 0)


Take = Callable[[Document], None]


class Parser:
    """Parses the files of one check, and counts the values that their aliases stand for."""

    from_aliases = 0

    def read(self, file: str, data: bytes, take: Take) -> Iterator[BrokenError]:
        """Passes each document of a file to `take`, and yields an error for each broken one."""
        start = Location(file, 1)
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            where = _moved(start, data.count(b"\n", 0, error.start))
            yield BrokenError(where, "this is neither UTF-8 nor UTF-16. Save the file as UTF-8")
            return
        # Files that were joined have a BOM each.
        text = re.sub("\r\n?", "\n", text.replace("\ufeff", ""))
        offsets = (marker.start() for marker in _DOCUMENT_START.finditer(text))
        for begin, end in pairwise([0, *offsets, None]):
            part = text[begin:end]
            try:
                self._read_part(part, start, take)
            except BrokenError as error:
                yield error
            start = _moved(start, part.count("\n"))

    def _read_part(self, text: str, start: Location, take: Take) -> None:
        """Parses the text between two `---` lines."""
        try:
            if documents := _json_documents(text, start):
                for document in documents:
                    take(document)
                return
            if comment := _HELM_SOURCE.match(text):
                start = start._replace(template=comment[1].strip())
            reader = _YamlReader(text, start, self, take)
            while reader.check_node():
                reader.hand_over(reader.get_node())
        except yaml.MarkedYAMLError as error:
            raise _explain(error, text, start) from error
        except yaml.reader.ReaderError as error:
            where = _moved(start, text.encode().count(b"\n", 0, error.position))
            raise BrokenError(where, f"this is not text: {error.reason}") from error
        except RecursionError as error:
            raise BrokenError(start, _TOO_DEEP) from error


class _YamlReader(yaml.composer.Composer, yaml.CSafeLoader):
    """Parses YAML within the limits, and hands over the objects of a list one by one.

    PyYAML's nodes take 50 times the size of their text, so a large List is never held whole.
    """

    def __init__(self, text: str, start: Location, parser: Parser, take: Take) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._start = start
        self._parser = parser
        self._take = take
        self._keys: list[object] = []  # Of the lists and mappings that are open.
        self._size = 0  # The values so far, with those that aliases stand for.
        self._anchor_sizes: dict[str, int] = {}  # Of the anchors that have been read to their end.

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event: Any = self.peek_event()
        size_before = self._size
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            self._count_alias(event)
            return node
        if isinstance(event, yaml.ScalarEvent):
            self._size += 1 + len(event.value) // _LETTERS_PER_VALUE
            node = super().compose_node(parent, index)
        else:
            self._size += 1
            self._keys.append(getattr(index, "value", index))
            if len(self._keys) > MOST_DEPTH:
                raise BrokenError(self._locate(event), _TOO_DEEP)
            node = super().compose_node(parent, index)
            self._keys.pop()
            is_listed = isinstance(index, int) and self._keys[1:] in ([], ["items"])
            if is_listed and _kind_keys(node):
                self.hand_over(node)
                node = _NULL
        if event.anchor:
            self._anchor_sizes[event.anchor] = self._size - size_before
        return node

    def hand_over(self, node: Any) -> None:
        """Builds the values of a document or of a list's object, and passes them on."""
        if second_kind := _kind_keys(node)[1:]:  # PyYAML would let it overwrite the first object.
            problem = "this is a second `kind` in one document. Put --- between two objects"
            raise BrokenError(self._locate(second_kind[0]), problem)
        try:
            content = _without_nulls(self.construct_document(node))
        except (ValueError, KeyError) as error:
            problem = "a value here is too long, or does not fit its YAML tag"
            raise BrokenError(self._locate(node), problem) from error
        self._take(Document(content, self._start, node))

    def _count_alias(self, alias: Any) -> None:
        if (size := self._anchor_sizes.get(alias.anchor)) is None:
            problem = f"the alias *{alias.anchor} is inside its own anchor"
            raise BrokenError(self._locate(alias), problem)
        self._size += size
        self._parser.from_aliases += size
        if self._parser.from_aliases > MOST_FROM_ALIASES:
            problem = f"YAML aliases stand for over {MOST_FROM_ALIASES} values, which is the limit"
            raise LimitError(self._locate(alias), problem)

    def _locate(self, node_or_event: Any) -> Location:
        return _moved(self._start, node_or_event.start_mark.line)


def _construct_as_kubectl(reader: _YamlReader, node: yaml.Node) -> object:
    """Reads dates, `=` and 1:30 as text, which is what kubectl does.

    A value with a binary, set or unknown tag becomes NaN. That is no error in a field that a check
    does not read, and `schema` refuses it in any other field.
    """
    match node.tag.removeprefix("tag:yaml.org,2002:"):
        case "int" | "float" if ":" not in node.value:
            return yaml.CSafeLoader.yaml_constructors[node.tag](reader, node)
        case "int" | "float" | "timestamp" | "value":
            return node.value
    return math.nan


for _tag in ("int", "float", "timestamp", "value", "binary", "set", "omap", "pairs"):
    _YamlReader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_as_kubectl)
_YamlReader.add_multi_constructor("!", lambda reader, tag, node: math.nan)


def _kind_keys(node: yaml.Node | None) -> list[yaml.Node]:
    """The keys of a mapping that read `kind`. A Kubernetes object has exactly one."""
    if not isinstance(node, yaml.MappingNode):
        return []
    return [key for key, _ in node.value if key.value == "kind"]


def _json_documents(text: str, start: Location) -> list[Document]:
    """Parses JSON values that follow one another, which YAML forbids. Empty if it is not JSON."""
    documents = []
    begin = end = 0
    with suppress(ValueError):
        while space := _SPACE_BEFORE_JSON.match(text, end):
            start = _moved(start, text.count("\n", begin, space.end()))
            begin = space.end()
            content, end = json.JSONDecoder().raw_decode(text, begin)
            documents.append(Document(_without_nulls(content), start))
    return [] if text[end:].strip() else documents


def _without_nulls(value: Any, depth: int = 1) -> Any:
    """A copy of a parsed value without nulls. Raises RecursionError if it is nested too deep."""
    if not isinstance(value, dict | list):
        return value
    if depth > MOST_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value if item is not None]
    return {
        str(key): _without_nulls(item, depth + 1) for key, item in value.items() if item is not None
    }


def _moved(start: Location, lines: int) -> Location:
    return start._replace(line=start.line + lines)


def _explain(error: yaml.MarkedYAMLError, text: str, start: Location) -> BrokenError:
    """Words PyYAML's error. `{{` near it means that the file is a Helm template."""
    lines = dict(enumerate(text.rstrip("\n").split("\n")))
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    at = min(marks[0], len(lines) - 1)
    for near in (at, *marks, at - 1):
        if "{{" in lines.get(near, ""):
            return BrokenError(_moved(start, near), TEMPLATE)
    problem = f"this is neither YAML nor JSON: {error.problem}"
    if marks[-1] < at:
        problem += f", {error.context} from line {start.line + marks[-1]}"
    return BrokenError(_moved(start, at), problem)
