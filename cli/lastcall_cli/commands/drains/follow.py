"""Follows one node's drain by reading the journal again and again, and prints how it ended.

`drain --wait`, `status NODE --watch` and `drill` use this.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile

from lastcall.aws.journal import Journal
from lastcall.drain.model.record import Disruption, Drain, Entry
from lastcall.drain.model.words import CauseKind
from lastcall.durations import format_duration
from lastcall.errors import LastcallError, ThrottledError, UnreachableError
from lastcall_cli.commands.drains.naming import is_named, title
from lastcall_cli.options import Exit
from lastcall_cli.output import say, warn

_CLOCK_SKEW = 3600.0  # The most by which this machine's clock may be ahead of the function's.


class Follower:
    """Reads the drain of one node that is open now, or else the node's next drain."""

    def __init__(self, journal: Journal, name: str, now: float) -> None:
        self._journal = journal
        self._name = name
        self._entries_taken = 0
        self._began_after = now - _CLOCK_SKEW
        self.drain = self._find_open()
        if not self.drain and (previous := self._find_finished()):
            self._began_after = previous.started_at

    def read(self) -> Drain | None:
        """Returns the drain as it is now, or None if it has not begun."""
        if self.drain:
            self.drain = self._journal.read_again(self.drain) or self.drain
        else:  # A short drain can begin and end between two reads.
            self.drain = self._find_open() or self._find_finished()
        return self.drain

    def take_news(self) -> list[Entry]:
        """Returns the entries that the drain's timeline has gained since the last call."""
        if self.drain is None:
            return []
        written = len(self.drain.timeline) + self.drain.dropped  # A full timeline loses its middle.
        new = written - self._entries_taken
        self._entries_taken = written
        return self.drain.timeline[-new:] if new > 0 else []

    def _find_open(self) -> Drain | None:
        return first_named(self._journal.read_open().drains, self._name)

    def _find_finished(self) -> Drain | None:
        finished = self._journal.read_finished()
        recent = takewhile(lambda drain: drain.started_at > self._began_after, finished)
        return first_named(recent, self._name)


def first_named(drains: Iterable[Drain], name: str) -> Drain | None:
    """Returns the first of the drains whose instance id or Node name matches `name`."""
    return next((drain for drain in drains if is_named(drain, name)), None)


def find_open_drain(journal: Journal, name: str) -> Drain:
    """Returns the open drain of the named node. Raises if there is none, or more than one."""
    drains = [drain for drain in journal.read_open().drains if is_named(drain, name)]
    if not drains:
        raise LastcallError(
            f"No drain is open for {name!r}. See the open ones with `lastcall status`, "
            "and finished ones with `lastcall history`."
        )
    if len(drains) > 1:
        raise LastcallError(
            f"{name!r} could be {' or '.join(map(title, drains))}. Give the instance id."
        )
    return drains[0]


@contextmanager
def passing_errors_as_warnings() -> Iterator[None]:
    """Turns throttling and network errors into a warning, for a loop that will read again."""
    try:
        yield
    except (ThrottledError, UnreachableError) as error:
        warn(f"{error}. Trying again.")


def has_ended(drain: Drain) -> bool:
    """Whether the drain is released, or has emptied a node that `lastcall drain --keep` keeps."""
    is_kept = drain.departure.can_be_called_off and CauseKind.OPERATOR in drain.causes
    return drain.released_at is not None or (is_kept and drain.timing.emptied_at is not None)


def held(drain: Drain) -> float:
    """The seconds from a drain's start to its release, or else until its node was empty."""
    return (drain.released_at or drain.timing.emptied_at or drain.started_at) - drain.started_at


def show_end(drain: Drain) -> Exit:
    """Prints how a drain ended, and returns the exit code: 1 if it had unaccepted disruptions."""
    duration = format_duration(held(drain))
    end = f"ended as {drain.outcome} after {duration}: {drain.reason}"
    if drain.outcome is None:
        end = f"is empty after {duration}, and stays so until `lastcall reopen {drain.instance_id}`"
    say(f"{title(drain)} {end}.", "bold")
    show_disruptions("  Disruption", drain.disruptions)
    return Exit.NO if drain.alarms else Exit.OK


def show_disruptions(label: str, disruptions: Iterable[Disruption]) -> None:
    """Prints a line for each disruption, with its remedy. Each line begins with the label."""
    for disruption in disruptions:
        line = f"{label} ({disruption.kind}): {disruption.text}."
        if disruption.accepted:
            say(f"{line} The workload's owner accepts that.")
        else:
            say(f"{line} {disruption.remedy}.", "red")
