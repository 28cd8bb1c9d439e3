"""Text and JSON that came from outside, made safe to read and to show."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

from lastcall.type_aliases import Json


def printable(value: object) -> str:
    """The value as text, with escape codes and line breaks spelled out.

    A terminal would otherwise obey them.
    """
    if (text := str(value)).isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def each_text(change: Callable[[str], str], value: Any) -> Any:
    """A copy of a JSON value, with `change` applied to each string in it but the keys."""
    if isinstance(value, dict):
        return {key: each_text(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def as_object(value: object) -> Json:
    """The value if it is a JSON object, and otherwise an empty object."""
    return value if isinstance(value, dict) else {}


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 pod" or "3 pods"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def first_few(names: Iterable[str], shown: int = 3, separator: str = ", ") -> str:
    """Lists the first few names, and says how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - shown} more" if len(listed) > shown else ""
    return separator.join(listed[:shown]) + more


def digest(text: str, length: int) -> str:
    """The first hexadecimal digits of the text's SHA-256, as a short and stable key."""
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def first_label(host: str) -> str:
    """A DNS name without its domain, such as ip-10-0-3-7 for a Node's full name."""
    return host.partition(".")[0]
