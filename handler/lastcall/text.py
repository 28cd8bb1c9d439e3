"""Text that came from a cluster, made safe to show."""

from collections.abc import Callable
from typing import Any


def printable(value: object) -> str:
    """Spells escape codes and line breaks out, so that no terminal or chat obeys them."""
    if (text := str(value)).isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def each_text(change: Callable[[str], str], value: Any) -> Any:
    """The same JSON, with each string among its values changed."""
    if isinstance(value, dict):
        return {key: each_text(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
