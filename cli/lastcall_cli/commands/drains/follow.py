"""Follows drains in the journal until they end, for `drain --wait` and `status NODE --watch`."""

from collections.abc import Iterator
from itertools import takewhile

from lastcall.aws.journal import Journal
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.words import Outcome
from lastcall.durations import format_duration
from lastcall_cli.commands.drains.naming import is_named, title_with_evictor
from lastcall_cli.options import Exit
from lastcall_cli.output import say

_CLOCK_SKEW = 3600.0


class Follower:
    """Finds the drain of one node that is open now, or else the next that begins."""

    def __init__(self, journal: Journal, name: str, now: float) -> None:
        self._journal = journal
        self._name = name
        self._since = now - _CLOCK_SKEW
        self._entries_taken = 0
        self._drain = self._find_open()
        self._earlier = [] if self._drain else list(self._recent())

    def read(self) -> Drain | None:
        if self._drain is not None:
            self._drain = self._journal.read_again(self._drain) or self._drain
            return self._drain
        known = {drain.started_at for drain in self._earlier}
        ended = (drain for drain in self._recent() if drain.started_at not in known)
        self._drain = self._find_open() or next(ended, None)
        return self._drain

    def last_finished(self) -> Drain | None:
        """The node's latest drain, however old, unless one is open."""
        if self._drain is not None:
            return None
        named = (drain for drain in self._journal.read_finished() if is_named(drain, self._name))
        return next(iter(self._earlier or named), None)

    def take_news(self) -> list[Entry]:
        """Returns the entries that the timeline has gained since the last call."""
        if self._drain is None:
            return []
        timeline = self._drain.timeline
        written = len(timeline) + self._drain.dropped  # A full timeline loses its middle.
        new, self._entries_taken = written - self._entries_taken, written
        return timeline[-new:] if new > 0 else []

    def _find_open(self) -> Drain | None:
        drains = self._journal.read_open().drains
        return next((drain for drain in drains if is_named(drain, self._name)), None)

    def _recent(self) -> Iterator[Drain]:
        finished = self._journal.read_finished()
        recent = takewhile(lambda drain: drain.started_at >= self._since, finished)
        return (drain for drain in recent if is_named(drain, self._name))


def has_ended(drain: Drain) -> bool:
    """Whether nothing more will happen to the drain.

    One that an operator keeps empty has ended, though it stays open.
    """
    is_kept = drain.departure.can_be_called_off and CauseKind.OPERATOR in drain.causes
    return drain.released_at is not None or (is_kept and drain.timing.emptied_at is not None)


def has_left_for_good(drain: Drain) -> bool:
    return not drain.departure.comes_back and drain.outcome not in (
        Outcome.CALLED_OFF,
        Outcome.OBSERVED,
    )


def show_end(drain: Drain, *, stderr: bool = False) -> None:
    held = format_duration((drain.released_at or drain.timing.emptied_at or 0) - drain.started_at)
    if drain.outcome is None:
        end = f"is empty after {held}, and stays so until `lastcall reopen {drain.instance_id}`"
    else:
        end = f"ended as {drain.outcome} after {held}: {drain.reason}"
    say(f"{title_with_evictor(drain)} {end}.", "bold", stderr=stderr)
    show_disruptions(drain, stderr=stderr)


def show_disruptions(drain: Drain, *, stderr: bool = False) -> None:
    for disruption in drain.disruptions:
        if disruption.accepted:
            say(f"  Accepted by its owner ({disruption.kind}): {disruption.text}.", stderr=stderr)
        else:
            say(
                f"  Disruption ({disruption.kind}): {disruption.text}. {disruption.remedy}.",
                "red",
                stderr=stderr,
            )


def exit_code(drain: Drain) -> Exit:
    return Exit.NO if drain.alarms else Exit.OK
