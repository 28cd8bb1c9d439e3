"""Has the balancers read that are due, and records each reading in every drain that it concerns.

So a pass makes one call for each balancer, not one for each node.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from lastcall.drain.balancers import memberships, rounds, search
from lastcall.drain.model.observed import Balancer, TargetHealth
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import MembershipState
from lastcall.errors import ThrottledError
from lastcall.reconcile.read.balancer_list import likely_ours, list_balancers
from lastcall.reconcile.read.targets import read_delay, read_targets, serves_cluster
from lastcall.reconcile.runtime.balancer_calls import call_each
from lastcall.reconcile.runtime.invocation import Invocation

_KEEP_DELAYS_FOR = 300.0
_SHARE_FOR = 20.0


class BalancerWatch:
    def __init__(
        self, run: Invocation, drains: Iterable[Drain], chosen: Iterable[Drain] | None = None
    ) -> None:
        """It reads for the drains `chosen`, or else for all."""
        drains = list(drains)
        self._run = run
        self._api = run.runtime.balancers
        self._drains = drains if chosen is None else list(chosen)
        self._leaving = frozenset(drain.instance_id for drain in drains)
        self._lock = threading.Lock()

    def read(self) -> None:
        """Reads what is due, and goes on with the searches."""
        run, now = self._run, self._run.clock.now()
        self._share_recent_readings(now)
        self._share_missed_readings()
        self._share_delays(now)
        self._learn_delays(self._draining(memberships.needs_delay), patience=1.0)
        watch_only, later = run.settings.watch_only, rounds.put_off(self._drains, run.settings, now)
        wanted = self._known(partial(memberships.wants_reading, now=now, watch_only=watch_only))
        due = [balancer for balancer in wanted if balancer.id not in later]
        searching = [drain for drain in self._drains if not drain.scan.done]
        if searching and not run.reading.spent:
            self._search(searching, due)
        else:
            self._read_each(due)
        self._learn_delays(self._known(memberships.needs_delay_ahead), patience=1.0)

    def learn_spare_delays(self) -> None:
        """Reads delays with the calls that no reading needs. A delay only tells when to look."""
        spare = self._api.spare_reads - len(self._known(lambda drain, known: True))
        if self._api.spare_reads == self._run.settings.balancer_burst:
            spare = max(spare, 3)  # They would be lost otherwise.
        wanted = self._draining(lambda drain, known: True)
        self._learn_delays(dict(list(wanted.items())[: max(0, spare)]), patience=0.0)

    def learn_all_delays(self, patience: float) -> None:
        """Reads the delay of each balancer that is known to list an instance, or to have."""
        wanted = self._known(
            lambda _, membership: (
                membership.state != MembershipState.UNKNOWN and membership.delay is None
            )
        )
        self._learn_delays(wanted, patience)

    def next_readings(self) -> Iterator[tuple[Drain, float]]:
        return rounds.next_readings(self._drains, self._run.settings, self._run.clock.now())

    def _share_delays(self, now: float) -> None:
        """Gives each drain the delays that were read for others, and a guess at the rest."""
        delays = self._run.runtime.delays
        for key in [key for key, (at, _) in delays.items() if now > at + _KEEP_DELAYS_FOR]:
            del delays[key]
        guess = min((delay for _, delay in delays.values()), default=None)
        for drain in self._drains if delays else ():
            for key, membership in drain.balancers.items():
                if membership.delay is None and key in delays:
                    memberships.take_delay(membership, delays[key][1])
                elif membership.delay is None and guess is not None:
                    memberships.guess_delay(membership, guess)

    def _search(self, searching: Sequence[Drain], due: list[Balancer]) -> None:
        listing = list_balancers(self._run, searching)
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

    def _read_each(self, todo: Sequence[Balancer]) -> None:
        run, unique = self._run, {balancer.id: balancer for balancer in reversed(todo)}
        ordered = [unique[key] for key in dict.fromkeys(balancer.id for balancer in todo)]
        for balancer, error in call_each(run, run.reading, self._read, ordered):
            if not isinstance(error, ThrottledError):
                for drain in self._drains:
                    if search.may_hold(balancer, drain):
                        memberships.take_failure(drain, balancer, str(error), run.clock.now())

    def _share_recent_readings(self, now: float) -> None:
        """Gives new drains the readings that listed their instances moments ago.

        One that did not list it is not trusted: it may have been registered since.
        """
        readings = self._run.runtime.readings
        new = [
            drain
            for drain in self._drains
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
        """Gives each drain the readings that were taken while it was not chosen."""
        readings, settings = self._run.runtime.readings, self._run.settings
        for drain in self._drains:
            for key, membership in list(drain.balancers.items()):
                reading = readings.get(key)
                # A Classic balancer tells only of those that it is asked about.
                if reading and reading.at > membership.seen_at and membership.kind != "classic":
                    memberships.take_reading(drain, reading, self._leaving, settings)

    def _known(self, wanted: Callable[[Drain, Membership], bool]) -> dict[Balancer, list[Drain]]:
        """The balancers of the wanted memberships, least recently read first."""
        found: dict[str, list[Drain]] = defaultdict(list)
        for drain in self._drains:
            for key, membership in drain.balancers.items():
                if wanted(drain, membership):
                    found[key].append(drain)
        known = {key: drains[0].balancers[key] for key, drains in found.items()}
        return {
            Balancer(key, known[key].name, known[key].kind): found[key]
            for key in sorted(found, key=lambda key: known[key].seen_at)
        }

    def _draining(self, also: Callable[[Drain, Membership], bool]) -> dict[Balancer, list[Drain]]:
        """Those whose delay is not known."""
        return self._known(
            lambda drain, membership: (
                membership.delay is None
                and membership.state == MembershipState.DRAINING
                and also(drain, membership)
            )
        )

    def _learn_delays(self, wanted: dict[Balancer, list[Drain]], patience: float) -> None:
        def learn(balancer: Balancer, until: float) -> None:
            delay = read_delay(self._run, balancer, until)
            with self._lock:
                for drain in self._drains:
                    if membership := drain.balancers.get(balancer.id):
                        memberships.take_delay(membership, delay)

        call_each(self._run, self._run.reading, learn, wanted, patience)

    def _read(self, balancer: Balancer, until: float) -> None:
        run, settings = self._run, self._run.settings
        reading = read_targets(run, balancer, self._leaving, until)
        drains = [drain for drain in self._drains if search.may_hold(balancer, drain)]
        unseen = any(
            drain.instance_id not in reading.by_instance
            and memberships.is_first_reading(drain, balancer)
            and memberships.may_have_left_unseen(drain, balancer, settings, reading.at)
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
                memberships.take_reading(drain, reading, self._leaving, settings)
