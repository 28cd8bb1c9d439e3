"""What could not be checked, for lack of a permission that an earlier release did not ask for."""

from collections.abc import Callable
from typing import TypeVar

from lastcall.errors import DeniedError

T = TypeVar("T")


class Gaps:
    def __init__(self) -> None:
        self._causes: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        return [f"{what} were not checked: {cause}." for what, cause in self._causes.items()]

    def __contains__(self, what: str) -> bool:
        return what in self._causes

    def add(self, what: str, cause: object) -> None:
        self._causes.setdefault(what, str(cause).rstrip("."))

    def attempt(self, what: str, read: Callable[[], list[T]]) -> list[T]:
        """Gives an empty list for a read that is denied."""
        if what not in self:
            try:
                return read()
            except DeniedError as error:
                self.add(what, error)
        return []
