"""Which drains a pass works on, in which order, and when the next pass is due."""

import math
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lastcall.drain.balancers import memberships
from lastcall.drain.model import pacing
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Source
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import MembershipState
from lastcall.notices import SPOT_NOTICE
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.runtime.runtime import Pace
from lastcall.reconcile.write import lifecycle

_ADVANCED_ANYWAY = 8  # So many drains get a slice in each pass, whether or not they are due.
_SOURCES = frozenset(Source)
_URGENCY = 60.0  # A Spot or overdue drain counts as having waited this much longer.
_CLOSE_FIRST_FOR = 15.0
_STARVED_AFTER = 60.0
_DESCRIBE_EVERY = 20.0
_UNSAVED_FOR = 10.0
# What a pass does for all drains at once must not grow until it leaves no time for the slices.
_MOST_CHOSEN = 100


class Schedule:
    """Its lists are questions. `choose`, `touch`, `take_once` and the notes change the answers."""

    def __init__(self, run: Invocation, records: Records) -> None:
        self._run = run
        self._records = records
        self._chosen: list[Drain] = []
        self._touched: set[str] = set()
        self._taken: set[tuple[str, str]] = set()

    def open(self) -> list[Drain]:
        return [drain for drain in self._records.all() if drain.outcome is None]

    def undescribed(self) -> list[Drain]:
        """Those of whose instances EC2 should be asked, least recently asked first."""
        stale = self._run.clock.now() - _DESCRIBE_EVERY
        drains = [drain for drain in self.open() if self._pace(drain).described_at <= stale]
        return sorted(drains, key=lambda drain: self._pace(drain).described_at)[:_MOST_CHOSEN]

    def new(self) -> list[Drain]:
        """Those whose cordon has not been tried. One that fails is tried again in its slice."""

        def is_untried(drain: Drain) -> bool:
            was_only_missed = self._pace(drain).is_starved and drain.failures.keys() <= _SOURCES
            return drain.closing.cordoned_at is None and (was_only_missed or not drain.failures)

        return [
            drain
            for drain in filter(is_untried, self._in_fair_order())
            if drain.departure.phase not in (Phase.REOPENING, Phase.STOPPED)
            and not drain.instance.node_absent
        ]

    def watching_balancers(self) -> tuple[list[Drain], list[Drain]]:
        """Those whose balancers matter, and the chosen ones among them."""
        return _with_balancers(self.open()), _with_balancers(self._chosen)

    def leaving_balancers(self) -> list[Drain]:
        """Those for which the label or a deregistration may be due."""
        due = {drain.instance_id for drain in self.due()}
        return [
            drain
            for drain in _with_balancers(self._still_chosen())
            if self._pace(drain).is_deregistering
            or (drain.instance_id in due and _is_in_reach_of_balancers(drain))
        ]

    def due(self) -> list[Drain]:
        now = self._run.clock.now()
        return [
            drain
            for place, drain in enumerate(self._still_chosen())
            if place < _ADVANCED_ANYWAY or self._pace(drain).next_look <= now
        ]

    def to_advance(self) -> list[Drain]:
        """Those that are due. While a fleet is still being closed, new drains wait for that.

        Their evictions would take the pass's time, and send pods to nodes that leave too. A drain
        that has two minutes or less cannot spare the wait.
        """
        is_closing = self._run.runtime.is_in_burst or not all(
            self._pace(drain).was_chosen for drain in self.open()
        )
        now = self._run.clock.now()
        newest = now - _CLOSE_FIRST_FOR if is_closing else math.inf
        return [
            drain
            for drain in self.due()
            if drain.started_at <= newest or drain.deadline <= now + SPOT_NOTICE
        ]

    def starved(self) -> list[Drain]:
        """Those that were due and got no slice, if they are overdue or have long had none."""
        began, now = self._run.started_at, self._run.clock.now()

        def is_starved(drain: Drain) -> bool:
            pace = self._pace(drain)
            if pace.advanced_at >= began or pace.next_look > began:
                return False
            waited = now - max(pace.advanced_at, pace.next_look, drain.started_at)
            is_news = waited > _STARVED_AFTER and not pace.is_starved
            return is_news or drain.departure.is_overdue(now)

        found = sorted(filter(is_starved, self.open()), key=lambda drain: drain.deadline)
        return found[:_MOST_CHOSEN]

    def unsaved(self) -> list[Drain]:
        """Those to save. Mere progress with the balancers may wait for a pass that is near."""
        known, stale = self._records.known, self.next_pass() - _UNSAVED_FOR
        return [
            drain
            for key, drain in self._records.drains.items()
            if key in self._touched or (known[key].pace.is_unsaved and known[key].saved_at < stale)
        ]

    def next_pass(self) -> float:
        now = self._run.clock.now()
        if self._run.unfinished:
            return now
        times = [self._pace(drain).next_reading for drain in _with_balancers(self.open())]
        for drain in self._records.all():
            pace = self._pace(drain)
            times.append(min(pace.next_look, now + 1) if pace.is_deregistering else pace.next_look)
            if hook := lifecycle.hook_to_keep_open(drain, now):
                times.append(max(now + 1, pacing.heartbeat_needed_by(hook)))
        return max(now, min(times, default=pacing.AT_THE_TICK))

    def choose(self) -> None:
        """Chooses the drains whose balancers and stages this pass works on. Usually that is all."""
        now = self._run.clock.now()

        def place(drain: Drain) -> tuple[bool, bool]:
            pace = self._pace(drain)
            can_wait = min(pace.next_look, pace.next_reading) > now and not pace.is_deregistering
            # A label starts the balancers' delay, so each node's first turn comes before a second.
            return can_wait, pace.was_chosen and not drain.departure.has_fixed_end

        self._chosen = sorted(self._in_fair_order(), key=place)[:_MOST_CHOSEN]
        for drain in self._chosen:
            self._pace(drain).was_chosen = True

    def touch(self, drain: Drain) -> None:
        """Has it saved at the end of the pass."""
        self._touched.add(drain.instance_id)

    def take_once(self, work: str, drains: Iterable[Drain]) -> list[Drain]:
        """Hands out those that have not yet had this work done in this pass."""
        untaken = [drain for drain in drains if (work, drain.instance_id) not in self._taken]
        self._taken.update((work, drain.instance_id) for drain in untaken)
        return untaken

    def note_described(self, drains: Iterable[Drain]) -> None:
        for drain in drains:
            self._pace(drain).described_at = self._run.started_at

    def note_advanced(self, drain: Drain, next_look: float) -> None:
        pace = self._pace(drain)
        pace.advanced_at, pace.next_look, pace.is_starved = self._run.started_at, next_look, False

    def note_starved(self, drain: Drain) -> None:
        self._pace(drain).is_starved = True

    def note_failure(self, drain: Drain) -> None:
        since = drain.timeline[-1].at if drain.timeline else drain.started_at
        self._pace(drain).next_look = pacing.retry(self._run.clock.now(), since)

    def note_deregistering(self, drain: Drain, *, is_kept_back: bool) -> None:
        self._pace(drain).is_deregistering = is_kept_back

    def note_next_readings(self, times: Iterable[tuple[Drain, float]]) -> None:
        for drain, moment in times:
            self._pace(drain).next_reading = moment

    @contextmanager
    def noting_balancer_news(self) -> Iterator[None]:
        """Makes each drain due for which the block changes something that its stages act on."""
        before = [memberships.news(drain) for drain in self._chosen]
        yield
        for drain, (for_stages, progress) in zip(self._chosen, before, strict=True):
            pace, news = self._pace(drain), memberships.news(drain)
            pace.is_unsaved |= news[1] != progress
            if news[0] != for_stages:
                self.touch(drain)
                pace.next_look = 0.0

    def _pace(self, drain: Drain) -> Pace:
        """Its pace.

        A drain that was filed, or lost to another pass, gets one that nothing reads.
        """
        known = self._records.known.get(drain.instance_id)
        return known.pace if known else Pace()

    def _still_chosen(self) -> list[Drain]:
        still_open = {drain.instance_id for drain in self.open()}
        return [drain for drain in self._chosen if drain.instance_id in still_open]

    def _in_fair_order(self) -> list[Drain]:
        """The open drains: least recently advanced first, and of those the oldest."""
        now = self._run.clock.now()

        def place(drain: Drain) -> tuple[float, float]:
            advanced_at, departure = self._pace(drain).advanced_at, drain.departure
            head_start = _URGENCY * (departure.has_fixed_end or departure.is_overdue(now))
            # After a cold start, chance is what keeps the order fair.
            return advanced_at - head_start, drain.started_at if advanced_at else random.random()

        return sorted(self.open(), key=place)


def _with_balancers(drains: Iterable[Drain]) -> list[Drain]:
    """Those whose balancers matter. One that stands by must know how long they would take.

    A node that is reopened must be a healthy target before a successor is withdrawn.
    """
    phases = Phase.EMPTYING, Phase.SOME_PODS, Phase.STANDING_BY
    return [
        drain
        for drain in drains
        if drain.departure.phase in phases
        or (drain.departure.phase is Phase.REOPENING and drain.has_detached_pods)
    ]


def _is_in_reach_of_balancers(drain: Drain) -> bool:
    return (drain.closing.labelled_at is None and not drain.instance.node_absent) or any(
        membership.state == MembershipState.REGISTERED for membership in drain.balancers.values()
    )
