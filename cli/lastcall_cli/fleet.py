"""Runs a command on one installation, or with --all on each one in the account and region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lastcall.errors import LastcallError
from lastcall.type_aliases import Json, T
from lastcall_cli.connect import Connection
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit
from lastcall_cli.output import say


@dataclass
class Fleet:
    """The installations of lastcall that a command covers, and the errors of those that failed."""

    connections: Sequence[Connection]
    is_all: bool = False
    failures: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, connection: Connection, *, is_all: bool) -> "Fleet":
        """Returns the connection's own installation, or with `is_all` every one in its region."""
        if not is_all:
            return cls([connection])
        if not connection.installations:
            raise LastcallError(
                f"lastcall is not installed in {connection.aws.session.region_name}. "
                "Check --region and --profile."
            )
        return cls(
            [connection.to(installation) for installation in connection.installations], is_all=True
        )

    def each(self, work: Callable[[Connection], T]) -> list[T]:
        """Calls `work` for each installation, and returns the results.

        With --all, an installation's error is printed and kept, and the others still get a turn.
        """
        results = []
        self.failures = []
        for connection in self.connections:
            try:
                results.append(work(connection))
            except LastcallError as error:
                if not self.is_all:
                    raise
                self.failures.append({"cluster": connection.cluster, "error": explain(error)})
                say(f"Error: cluster {connection.cluster}: {explain(error)}", "red", stderr=True)
        return results

    def as_json(self, results: Sequence[Json]) -> Json:
        """Returns the only result, or with --all a list of each cluster's result or error."""
        return {"clusters": [*results, *self.failures]} if self.is_all else results[0]

    def exit_code(self) -> Exit:
        return Exit.FAILED if self.failures else Exit.OK
