"""Label selectors, in the syntax of `kubectl get -l` and as the API gives them."""

import re
from dataclasses import dataclass, replace

from lastcall.type_aliases import Json, Labels

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_VALUE = rf"(?:{_NAME})?"


@dataclass(frozen=True)
class Requirement:
    """One condition of a label selector, on one label."""

    key: str
    values: frozenset[str] | None  # None asks only whether the label exists.
    negated: bool

    def matches(self, labels: Labels) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated

    def __str__(self) -> str:
        if self.values is None:
            return f"!{self.key}" if self.negated else self.key
        operator = "notin" if self.negated else "in"
        return f"{self.key} {operator} ({','.join(sorted(self.values))})"


@dataclass(frozen=True)
class Selector:
    """A label selector. Labels match if they meet all its requirements."""

    text: str
    requirements: tuple[Requirement, ...]

    def matches(self, labels: Labels) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def from_manifest(selector: Json) -> Selector:
    """Reads a LabelSelector as the API gives it. An empty selector matches everything."""
    labels = [
        Requirement(key, frozenset([value]), negated=False)
        for key, value in (selector.get("matchLabels") or {}).items()
    ]
    expressions = [
        Requirement(
            expression["key"],
            frozenset(expression.get("values") or ()) or None,
            negated=expression["operator"] in ("NotIn", "DoesNotExist"),
        )
        for expression in selector.get("matchExpressions") or []
    ]
    requirements = (*labels, *expressions)
    return Selector(",".join(map(str, requirements)), requirements)


def or_value(selector: Selector, value: str) -> str:
    """The selector's text, with `value` added to each list of values that a label must be in."""
    return ",".join(
        str(
            replace(rule, values=rule.values | {value})
            if rule.values and not rule.negated
            else rule
        )
        for rule in selector.requirements
    )


def parse_selector(text: str) -> Selector:
    """Reads a selector as `kubectl -l` does. Raises ValueError with the column of a mistake."""
    reader = _Reader(text)
    requirements = [_requirement(reader)]
    while reader.read(","):
        requirements.append(_requirement(reader))
    reader.read(r"\Z", expected="a comma or the end")
    return Selector(text.strip(), tuple(requirements))


def _requirement(reader: "_Reader") -> Requirement:
    absent = bool(reader.read("!"))
    key = reader.read(_KEY, expected="a label key")
    operator = "" if absent else reader.read(r"==|=|!=|(?<=\s)(?:notin|in)\b")
    if not operator:
        return Requirement(key, None, absent)
    if operator.endswith("="):
        values = {reader.read(_VALUE)}
    else:
        reader.read(r"\(", expected="'('")
        values = {reader.read(_VALUE)}
        while reader.read(","):
            values.add(reader.read(_VALUE))
        reader.read(r"\)", expected="a comma or ')'")
    return Requirement(key, frozenset(values), operator in ("!=", "notin"))


@dataclass
class _Reader:
    text: str
    position: int = 0

    def read(self, pattern: str, *, expected: str = "") -> str:
        """Returns the next piece of text if the pattern matches there, and moves past that piece.

        Otherwise it returns "", or raises if something is `expected`.
        """
        self.position = len(self.text) - len(self.text[self.position :].lstrip())
        if match := re.compile(pattern).match(self.text, self.position):
            self.position = match.end()
            return match[0]
        if expected:
            raise ValueError(f"expected {expected} at column {self.position + 1}")
        return ""
