"""The installations that a command covers: one, or with --all each in the account and region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from lastcall.errors import LastcallError
from lastcall_cli.connect import Connection
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit
from lastcall_cli.output import say

T = TypeVar("T")


@dataclass
class Fleet:
    connections: Sequence[Connection]
    is_all: bool = False
    failures: list[dict[str, object]] = field(default_factory=list)

    @classmethod
    def of(cls, connection: Connection, *, is_all: bool) -> "Fleet":
        if not is_all:
            return cls([connection])
        found = connection.installations
        if not found:
            raise LastcallError(
                f"lastcall is not installed in {connection.aws.session.region_name}. "
                "Check --region and --profile."
            )
        return cls([connection.to(installation) for installation in found], is_all=True)

    def each(self, work: Callable[[Connection], T]) -> list[T]:
        """Does the work for each installation.

        With --all, a cluster that fails is reported, and hides no other.
        """
        results, self.failures = [], []
        for connection in self.connections:
            try:
                results.append(work(connection))
            except LastcallError as error:
                if not self.is_all:
                    raise
                self.failures.append({"cluster": connection.cluster, "error": explain(error)})
                say(f"Error: cluster {connection.cluster}: {explain(error)}", "red", stderr=True)
        return results

    def as_json(self, results: Sequence[dict[str, object]]) -> dict[str, object]:
        return {"clusters": [*results, *self.failures]} if self.is_all else results[0]

    def exit_code(self) -> Exit:
        return Exit.FAILED if self.failures else Exit.OK
