"""Label selectors, in the syntax of `kubectl get -l`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_OPERATOR = re.compile(r"==|=|!=|(?<=\s)(?:notin|in)\b")


@dataclass(frozen=True)
class Requirement:
    key: str
    values: frozenset[str] | None  # None asks only whether the label exists.
    negated: bool

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated


@dataclass(frozen=True)
class Selector:
    text: str
    requirements: tuple[Requirement, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def parse_selector(text: str) -> Selector:
    """Raises ValueError with the column of the first mistake."""
    reader = _Reader(text)
    requirements = [_requirement(reader)]
    while reader.accept(","):
        requirements.append(_requirement(reader))
    if not reader.at_end():
        raise reader.error("a comma or the end")
    return Selector(text.strip(), tuple(requirements))


def from_manifest(selector: Mapping[str, Any]) -> Selector:
    """Takes a LabelSelector as the API gives it. An empty one matches everything."""
    labels = [
        Requirement(key, frozenset([value]), negated=False)
        for key, value in (selector.get("matchLabels") or {}).items()
    ]
    expressions = [
        Requirement(
            expression["key"],
            frozenset(expression["values"]) if expression.get("values") else None,
            negated=expression["operator"] in ("NotIn", "DoesNotExist"),
        )
        for expression in selector.get("matchExpressions") or []
    ]
    requirements = (*labels, *expressions)
    return Selector(",".join(map(_as_text, requirements)), requirements)


def or_value(selector: Selector, value: str) -> Selector:
    """The same, but each label that must have one of some values may have this one too."""
    requirements = tuple(
        replace(rule, values=rule.values | {value}) if rule.values and not rule.negated else rule
        for rule in selector.requirements
    )
    return Selector(",".join(map(_as_text, requirements)), requirements)


def _as_text(requirement: Requirement) -> str:
    if requirement.values is None:
        return "!" * requirement.negated + requirement.key
    operator = "notin" if requirement.negated else "in"
    return f"{requirement.key} {operator} ({','.join(sorted(requirement.values))})"


def _requirement(reader: "_Reader") -> Requirement:
    absent = reader.accept("!")
    key = reader.expect(_KEY, "a label key")
    operator = None if absent else reader.read(_OPERATOR)
    if operator is None:
        return Requirement(key, None, absent)
    is_set = operator in ("in", "notin")
    if is_set and not reader.accept("("):
        raise reader.error("'('")
    values = {reader.expect(_VALUE, "a label value")}
    while is_set and reader.accept(","):
        values.add(reader.expect(_VALUE, "a label value"))
    if is_set and not reader.accept(")"):
        raise reader.error("a comma or ')'")
    return Requirement(key, frozenset(values), operator in ("!=", "notin"))


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def at_end(self) -> bool:
        self._skip_spaces()
        return self._at == len(self._text)

    def read(self, pattern: re.Pattern[str]) -> str | None:
        self._skip_spaces()
        found = pattern.match(self._text, self._at)
        if found is None:
            return None
        self._at = found.end()
        return found.group()

    def accept(self, symbol: str) -> bool:
        return self.read(re.compile(re.escape(symbol))) is not None

    def expect(self, pattern: re.Pattern[str], what: str) -> str:
        found = self.read(pattern)
        if found is None:
            raise self.error(what)
        return found

    def error(self, what: str) -> ValueError:
        return ValueError(f"expected {what} at column {self._at + 1}")

    def _skip_spaces(self) -> None:
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
