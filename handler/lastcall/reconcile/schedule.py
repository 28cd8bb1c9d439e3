"""Chooses which drains a pass works on, in which order, and when the next pass is due."""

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
from lastcall.events import SPOT_NOTICE
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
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
    """Chooses which drains each phase of a pass works on.

    The methods that return drains change nothing, except for `take_once`.
    """

    def __init__(self, run: Invocation, records: Records) -> None:
        self._run = run
        self._records = records
        self._cached = records.cached
        self._chosen: list[Drain] = []
        self._touched: set[str] = set()
        self._taken: set[tuple[str, str]] = set()

    def open(self) -> list[Drain]:
        """The drains that have no outcome yet."""
        return [drain for drain in self._records.all() if drain.outcome is None]

    def undescribed(self) -> list[Drain]:
        """The drains whose instances EC2 should be asked about, least recently asked first."""
        stale = self._run.now - _DESCRIBE_EVERY
        drains = [drain for drain in self.open() if self._cached(drain).described_at <= stale]
        return sorted(drains, key=lambda drain: self._cached(drain).described_at)[:_MOST_CHOSEN]

    def new(self) -> list[Drain]:
        """The drains whose Node has not had a cordon tried.

        A failed cordon is tried again with the other stages.
        """

        def is_untried(drain: Drain) -> bool:
            was_only_missed = self._cached(drain).is_starved and drain.failures.keys() <= _SOURCES
            return drain.closing.cordoned_at is None and (was_only_missed or not drain.failures)

        return [
            drain
            for drain in filter(is_untried, self._in_fair_order())
            if drain.departure.phase not in (Phase.REOPENING, Phase.STOPPED)
            and not drain.instance.node_absent
        ]

    def watching_balancers(self) -> tuple[list[Drain], list[Drain]]:
        """The drains whose load balancers are watched, and the subset that this pass reads."""
        return _with_balancers(self.open()), _with_balancers(self._chosen)

    def leaving_balancers(self) -> list[Drain]:
        """The drains for which the exclusion label or a deregistration may be due."""
        due = {drain.instance_id for drain in self.due()}
        return [
            drain
            for drain in _with_balancers(self._still_chosen())
            if self._cached(drain).is_deregistering
            or (drain.instance_id in due and _is_in_reach_of_balancers(drain))
        ]

    def due(self) -> list[Drain]:
        """The chosen drains whose stages are due to run, and the few that have waited longest."""
        now = self._run.now
        return [
            drain
            for place, drain in enumerate(self._still_chosen())
            if place < _ADVANCED_ANYWAY or self._cached(drain).next_look <= now
        ]

    def to_advance(self) -> list[Drain]:
        """The drains to take through all their stages in this pass.

        While many nodes are still being cordoned, new drains wait. Their evictions would take the
        pass's time, and send pods to nodes that leave too. A drain with two minutes or less does
        not wait.
        """
        is_closing = self._run.runtime.is_in_burst or not all(
            self._cached(drain).was_chosen for drain in self.open()
        )
        now = self._run.now
        newest = now - _CLOSE_FIRST_FOR if is_closing else math.inf
        return [
            drain
            for drain in self.due()
            if drain.started_at <= newest or drain.deadline <= now + SPOT_NOTICE
        ]

    def starved(self) -> list[Drain]:
        """The drains that this pass had no time for, and that are overdue or waited a minute."""
        began = self._run.started_at
        now = self._run.now

        def is_starved(drain: Drain) -> bool:
            cached = self._cached(drain)
            if cached.advanced_at >= began or cached.next_look > began:
                return False
            waited = now - max(cached.advanced_at, cached.next_look, drain.started_at)
            is_news = waited > _STARVED_AFTER and not cached.is_starved
            return is_news or drain.departure.is_overdue(now)

        starved = sorted(filter(is_starved, self.open()), key=lambda drain: drain.deadline)
        return starved[:_MOST_CHOSEN]

    def unsaved(self) -> list[Drain]:
        """The drains that this pass must save to the journal.

        If a drain's only news is from its load balancers, and another pass comes soon, the save is
        left to that pass.
        """
        stale = self.next_pass() - _UNSAVED_FOR
        return [
            drain
            for drain in self._records.all()
            if drain.instance_id in self._touched
            or ((cached := self._cached(drain)).is_unsaved and cached.saved_at < stale)
        ]

    def next_pass(self) -> float:
        """When the next pass is needed, for a drain's stages, its balancers or a heartbeat."""
        now = self._run.now
        if self._run.unfinished:
            return now
        times = [self._cached(drain).next_reading for drain in _with_balancers(self.open())]
        for drain in self._records.all():
            cached = self._cached(drain)
            times.append(
                min(cached.next_look, now + 1) if cached.is_deregistering else cached.next_look
            )
            if hook := lifecycle.hook_to_keep_open(drain, now):
                times.append(max(now + 1, pacing.heartbeat_needed_by(hook)))
        return max(now, min(times, default=pacing.AT_THE_TICK))

    def choose(self) -> None:
        """Chooses the drains whose balancers and stages this pass works on.

        Usually it chooses all drains.
        """
        now = self._run.now

        def place(drain: Drain) -> tuple[bool, bool]:
            cached = self._cached(drain)
            can_wait = (
                min(cached.next_look, cached.next_reading) > now and not cached.is_deregistering
            )
            # A label starts the balancers' delay, so each node's first turn comes before a second.
            return can_wait, cached.was_chosen and not drain.departure.has_fixed_end

        self._chosen = sorted(self._in_fair_order(), key=place)[:_MOST_CHOSEN]
        for drain in self._chosen:
            self._cached(drain).was_chosen = True

    def touch(self, drain: Drain) -> None:
        """Marks the drain to be saved at the end of the pass."""
        self._touched.add(drain.instance_id)

    def take_once(self, work: str, drains: Iterable[Drain]) -> list[Drain]:
        """The drains for which this pass has not yet done this work. Each is returned only once."""
        untaken = [drain for drain in drains if (work, drain.instance_id) not in self._taken]
        self._taken.update((work, drain.instance_id) for drain in untaken)
        return untaken

    def note_advanced(self, drain: Drain, next_look: float) -> None:
        cached = self._cached(drain)
        cached.advanced_at = self._run.started_at
        cached.next_look = next_look
        cached.is_starved = False

    def note_failure(self, drain: Drain) -> None:
        """Delays the next pass over a drain whose work has failed."""
        since = drain.timeline[-1].at if drain.timeline else drain.started_at
        self._cached(drain).next_look = pacing.retry(self._run.now, since)

    @contextmanager
    def noting_balancer_news(self) -> Iterator[None]:
        """Wraps calls to the load balancers, and makes a drain due if they bring news for it."""
        before = [memberships.news(drain) for drain in self._chosen]
        yield
        for drain, (for_stages, progress) in zip(self._chosen, before, strict=True):
            cached = self._cached(drain)
            news = memberships.news(drain)
            cached.is_unsaved |= news[1] != progress
            if news[0] != for_stages:
                self.touch(drain)
                cached.next_look = 0.0

    def _still_chosen(self) -> list[Drain]:
        still_open = {drain.instance_id for drain in self.open()}
        return [drain for drain in self._chosen if drain.instance_id in still_open]

    def _in_fair_order(self) -> list[Drain]:
        """The open drains, least recently advanced first, and then oldest first."""
        now = self._run.now

        def place(drain: Drain) -> tuple[float, float]:
            advanced_at = self._cached(drain).advanced_at
            is_urgent = drain.departure.has_fixed_end or drain.departure.is_overdue(now)
            head_start = _URGENCY if is_urgent else 0
            # After a cold start, chance is what keeps the order fair.
            return advanced_at - head_start, drain.started_at if advanced_at else random.random()

        return sorted(self.open(), key=place)


def _with_balancers(drains: Iterable[Drain]) -> list[Drain]:
    """The drains whose load balancers must be read.

    A node that stays open for now must know how long leaving would take. A reopened node must be a
    healthy target before a successor pod is removed.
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
