"""What could not be checked, for lack of a permission that an earlier release did not ask for."""

from collections.abc import Callable
from enum import Enum
from typing import TypeVar

from lastcall.errors import DeniedError

T = TypeVar("T")


class Topic(Enum):
    """What a report can leave unchecked. The value begins the note that says so."""

    DELETIONS = "Deletions"
    DNS_RECORDS = "DNS records"
    INSTANCES = "Instances"
    NODE_POOLS = "NodePools"
    ROUTES = "Gateways' routes"
    TARGET_HEALTH = "The targets of leaked balancers"


class Gaps:
    def __init__(self) -> None:
        self._causes: dict[Topic, str] = {}

    @property
    def notes(self) -> list[str]:
        return [f"{what.value} were not checked: {cause}." for what, cause in self._causes.items()]

    def __contains__(self, what: Topic) -> bool:
        return what in self._causes

    def add(self, what: Topic, cause: object) -> None:
        self._causes.setdefault(what, str(cause).rstrip("."))

    def attempt(self, what: Topic, read: Callable[[], list[T]]) -> list[T]:
        """Reads a list. If that is denied, notes the gap and gives an empty one."""
        if what not in self:
            try:
                return read()
            except DeniedError as error:
                self.add(what, error)
        return []
