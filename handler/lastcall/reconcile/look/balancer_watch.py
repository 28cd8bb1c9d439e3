"""Reads the load balancers that are due, and records each reading in every drain that it concerns.

So a pass makes one call for each balancer, not one for each node.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from lastcall.drain.balancers import memberships, rounds, search
from lastcall.drain.balancers.memberships import balancer_of
from lastcall.drain.model.observed import Balancer, Reading, TargetHealth
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import MembershipState
from lastcall.errors import ThrottledError
from lastcall.reconcile.read.balancers import (
    likely_ours,
    list_balancers,
    read_delay,
    ruled_out_by_survey,
    serves_cluster,
)
from lastcall.reconcile.runtime.invocation import Invocation

_KEEP_DELAYS_FOR = 300.0
_SHARE_FOR = 20.0


class BalancerWatch:
    """Follows the leaving instances in their load balancers, for one pass."""

    def __init__(
        self, run: Invocation, drains: Iterable[Drain], chosen: Iterable[Drain] | None = None
    ) -> None:
        """`drains` are all that leave.

        The balancers are read for the `chosen` drains, or else for all.
        """
        drains = list(drains)
        self._run = run
        self.drains = drains if chosen is None else list(chosen)
        self._leaving = frozenset(drain.instance_id for drain in drains)
        self._lock = threading.Lock()

    def read(self) -> None:
        """Reads the balancers that are due, and continues each drain's search for its balancers."""
        run = self._run
        now = run.now
        self._share_recent_readings(now)
        self._share_missed_readings()
        self._share_delays(now)
        self._learn_delays(self._draining(memberships.needs_delay))
        later = rounds.put_off(self.drains, run.settings, now)
        wanted = self._known(
            partial(memberships.wants_reading, now=now, watch_only=run.settings.watch_only)
        )
        due = [balancer for balancer in wanted if balancer.id not in later]
        searching = [drain for drain in self.drains if not drain.scan.done]
        if searching and not run.reading.spent:
            self._search(searching, due)
        else:
            self._read_each(due)
        self._learn_delays(self._known(memberships.needs_delay_ahead))

    def learn_spare_delays(self) -> None:
        """Reads deregistration delays with the calls that no reading of targets needs.

        A delay only tells when to read the targets next, so it can wait.
        """
        available = self._run.runtime.balancers.reads.available
        spare = available - len(self._known(lambda *_: True))
        if available == self._run.settings.balancer_burst:
            spare = max(spare, 3)  # The bucket is full, so these calls would be lost otherwise.
        self._learn_delays(self._draining(lambda *_: True)[: max(0, spare)], waits=False)

    def learn_all_delays(self) -> None:
        """Reads the deregistration delay of each balancer that has or had a leaving instance."""
        wanted = self._known(
            lambda _, membership: (
                membership.state != MembershipState.UNKNOWN and membership.delay is None
            )
        )
        self._learn_delays(wanted)

    def _share_delays(self, now: float) -> None:
        """Gives each drain the deregistration delays that others read, and guesses the rest."""
        delays = self._run.runtime.delays
        for key in [key for key, (at, _) in delays.items() if now > at + _KEEP_DELAYS_FOR]:
            del delays[key]
        if not delays:
            return
        guess = min(delay for _, delay in delays.values())
        for drain in self.drains:
            for key, membership in drain.balancers.items():
                if membership.delay is None and key in delays:
                    memberships.take_delay(membership, delays[key][1])
                elif membership.delay is None:
                    memberships.guess_delay(membership, guess)

    def _search(self, searching: Sequence[Drain], due: list[Balancer]) -> None:
        listing = list_balancers(self._run, searching)
        for drain, groups in ruled_out_by_survey(self._run, searching, listing.balancers):
            search.skip_surveyed(drain, groups, self._run.now)
        unread = list(
            dict.fromkeys(
                balancer
                for drain in searching
                for balancer in search.unread(drain, listing.balancers)
            )
        )
        likely = likely_ours(self._run, listing, unread)
        first = [balancer for balancer in unread if balancer.id in likely]
        later = [balancer for balancer in unread if balancer.id not in likely]
        # Neither the rest of the search nor the readings that are due may starve the other.
        in_turn = filter(None, chain.from_iterable(zip_longest(due, later)))
        self._read_each([*first, *in_turn])
        for drain in searching:
            search.record_progress(drain, listing.balancers, likely, listing.at, listing.error)

    def _read_each(self, balancers: Sequence[Balancer]) -> None:
        run = self._run
        unique: dict[str, Balancer] = {}
        for balancer in balancers:
            unique.setdefault(balancer.id, balancer)
        for balancer, error in run.call_balancers(run.reading, self._read, unique.values()):
            for drain in self.drains:
                if search.may_hold(balancer, drain) and not isinstance(error, ThrottledError):
                    memberships.take_failure(drain, balancer, str(error), run.now)

    def _share_recent_readings(self, now: float) -> None:
        """Gives each new drain the readings of the last moments that listed its instance.

        A reading that did not list the instance is not trusted, because the instance may have been
        registered since.
        """
        readings = self._run.runtime.readings
        new = [
            drain
            for drain in self.drains
            if not (drain.scan.done or drain.closing.excluded_at or drain.closing.labelled_at)
        ]
        for key, reading in list(readings.items()):
            if now - reading.at > _SHARE_FOR:
                del readings[key]
                continue
            as_of_now = replace(reading, at=now)
            for drain in new:
                targets = reading.by_instance.get(drain.instance_id, ())
                is_listed = any(target.state != TargetHealth.DRAINING for target in targets)
                if is_listed and key not in drain.balancers:
                    memberships.take_reading(drain, as_of_now, self._leaving, self._run.settings)

    def _share_missed_readings(self) -> None:
        """Gives each drain the balancer readings from the passes that did not choose that drain."""
        for drain in self.drains:
            for key, membership in list(drain.balancers.items()):
                reading = self._run.runtime.readings.get(key)
                # A Classic balancer tells only of those that it is asked about.
                if reading and reading.at > membership.seen_at and membership.kind != "classic":
                    memberships.take_reading(drain, reading, self._leaving, self._run.settings)

    def _known(self, wanted: Callable[[Drain, Membership], bool]) -> list[Balancer]:
        """The balancers for which `wanted` holds in some drain, least recently read first."""
        known: dict[str, Membership] = {}
        for drain in self.drains:
            for key, membership in drain.balancers.items():
                if key not in known and wanted(drain, membership):
                    known[key] = membership
        return [
            balancer_of(key, known[key])
            for key in sorted(known, key=lambda key: known[key].seen_at)
        ]

    def _draining(self, also: Callable[[Drain, Membership], bool]) -> list[Balancer]:
        """The balancers in which an instance is draining, and whose delay is not yet known."""
        return self._known(
            lambda drain, membership: (
                membership.delay is None
                and membership.state == MembershipState.DRAINING
                and also(drain, membership)
            )
        )

    def _learn_delays(self, wanted: list[Balancer], *, waits: bool = True) -> None:
        def learn(balancer: Balancer, until: float) -> None:
            delay = read_delay(self._run, balancer, until)
            with self._lock:
                for drain in self.drains:
                    if membership := drain.balancers.get(balancer.id):
                        memberships.take_delay(membership, delay)

        self._run.call_balancers(self._run.reading, learn, wanted, waits=waits)

    def _read(self, balancer: Balancer, until: float) -> None:
        run = self._run
        targets = run.runtime.balancers.targets(balancer, self._leaving, until)
        reading = Reading(balancer, tuple(targets), run.now)
        drains = [drain for drain in self.drains if search.may_hold(balancer, drain)]
        unseen = any(
            drain.instance_id not in reading.by_instance
            and memberships.is_first_reading(drain, balancer)
            and memberships.may_have_left_unseen(drain, balancer, run.settings, reading.at)
            for drain in drains
        )
        # With the first call made, stopping now would waste it.
        if unseen and serves_cluster(run, reading, until + 2):
            reading = replace(
                reading, delay=read_delay(run, balancer, until + 4), serves_cluster=True
            )
        with self._lock:
            if not self._leaving.isdisjoint(reading.by_instance):
                run.runtime.readings[balancer.id] = reading
            for drain in drains:
                memberships.take_reading(drain, reading, self._leaving, run.settings)
