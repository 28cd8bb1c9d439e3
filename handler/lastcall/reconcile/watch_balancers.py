"""The load balancer reads of a pass, shared by all drains: one per balancer, not one per node."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from lastcall.drain.balancers import memberships, rounds, search
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Balancer, Reading, TargetHealth, TargetState
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import MembershipState
from lastcall.errors import ThrottledError
from lastcall.reconcile.read.balancer_list import clusters_named_by, likely_ours, list_balancers
from lastcall.reconcile.runtime.balancer_calls import api_of, call_each
from lastcall.reconcile.runtime.invocation import Invocation

_KEEP_DELAYS_FOR = 300.0
_SHARE_FOR = 20.0
_SOONEST = 0.3


class BalancerReader:
    def __init__(
        self, run: Invocation, drains: Iterable[Drain], in_hand: Iterable[Drain] | None = None
    ) -> None:
        """It reads for the drains `in_hand`, or else for all."""
        drains = list(drains)
        self._run = run
        self._api = run.runtime.balancers
        self._drains = drains if in_hand is None else list(in_hand)
        self._leaving = frozenset(drain.instance_id for drain in drains)
        self._lock = threading.Lock()

    def read(self) -> None:
        """Reads what is due, and goes on with the searches."""
        run, now = self._run, self._run.clock.now()
        self._share_recent_readings(now)
        self._share_missed_readings()
        self._share_delays(now)
        self._learn_delays(self._draining(memberships.needs_delay), patience=1.0)
        watch_only, later = run.settings.watch_only, self._put_off(now)
        wanted = self._known(partial(memberships.wants_reading, now=now, watch_only=watch_only))
        due = [balancer for balancer in wanted if balancer.id not in later]
        searching = [drain for drain in self._drains if not drain.scan.done]
        if searching and not run.reading.spent:
            self._search(searching, due)
        else:
            self._read_each(due)
        self._learn_delays(self._known(memberships.needs_delay_ahead), patience=1.0)

    def learn_spare_delays(self) -> None:
        """A delay only tells when to look again, so it takes no call that a reading may need."""
        spare = self._api.spare_reads - len(self._known(lambda drain, known: True))
        if self._api.spare_reads == self._run.settings.balancer_burst:
            spare = max(spare, 3)  # They would be lost otherwise.
        wanted = self._draining(lambda drain, known: True)
        self._learn_delays(dict(list(wanted.items())[: max(0, spare)]), patience=0.0)

    def learn_all_delays(self, patience: float) -> None:
        """Reads the delay of each balancer that is known to list an instance, or to have."""
        wanted = self._known(
            lambda _, known: known.state != MembershipState.UNKNOWN and known.delay is None
        )
        self._learn_delays(wanted, patience)

    def next_due_by_drain(self) -> dict[str, float]:
        now, found = self._run.clock.now(), {}
        watch_only, later = self._run.settings.watch_only, self._put_off(now)
        for drain in self._drains:
            if drain.outcome is not None:
                continue
            due = math.inf
            if not drain.scan.done:
                due = min(due, pacing.retry(now, drain.started_at) if drain.scan.error else now)
            for key, known in drain.balancers.items():
                moment = later.get(key) or memberships.next_reading(
                    drain, known, watch_only=watch_only
                )
                due = min(due, moment)
            found[drain.instance_id] = max(due, now + _SOONEST)
        return found

    def _put_off(self, now: float) -> dict[str, float]:
        """The balancers whose reading is due, but will serve more nodes in a moment. With when."""
        settings, due, read_at = self._run.settings, defaultdict(list), dict[str, float]()
        for drain in self._drains:
            for key, known in drain.balancers.items() if drain.outcome is None else ():
                if known.state != MembershipState.LEFT or known.recheck:
                    moment = memberships.next_reading(drain, known, watch_only=settings.watch_only)
                    due[key].append(moment)
                    read_at[key] = max(read_at.get(key, 0.0), _read_at(known))
        planned = rounds.reading_times(
            due, read_at, settings.balancer_rate, settings.balancer_burst
        )
        return {key: moment for key, moment in planned.items() if min(due[key]) <= now < moment}

    def _share_delays(self, now: float) -> None:
        """Gives each drain the delays that were read for others, and a guess at the rest."""
        delays = self._run.runtime.delays
        for key in [key for key, (at, _) in delays.items() if now > at + _KEEP_DELAYS_FOR]:
            del delays[key]
        guess = min((delay for _, delay in delays.values()), default=None)
        for drain in self._drains if delays else ():
            for key, known in drain.balancers.items():
                if known.delay is None and key in delays:
                    memberships.take_delay(known, delays[key][1])
                elif known.delay is None and guess is not None:
                    memberships.guess_delay(known, guess)

    def _search(self, searching: Sequence[Drain], due: list[Balancer]) -> None:
        listing = list_balancers(self._run, searching)
        unread = list(
            dict.fromkeys(
                one for drain in searching for one in search.unread(drain, listing.balancers)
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
            if not (drain.scan.done or drain.excluded_at or drain.labelled_at)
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
        """Gives each drain the readings that were taken while it was not in hand."""
        readings, settings = self._run.runtime.readings, self._run.settings
        for drain in self._drains:
            for key, known in list(drain.balancers.items()):
                reading = readings.get(key)
                # A Classic balancer tells only of those that it is asked about.
                if reading and reading.at > known.seen_at and known.kind != "classic":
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
            lambda drain, known: (
                known.delay is None
                and known.state == MembershipState.DRAINING
                and also(drain, known)
            )
        )

    def _learn_delays(self, wanted: dict[Balancer, list[Drain]], patience: float) -> None:
        def learn(balancer: Balancer, until: float) -> None:
            delay = self._delay(balancer, until)
            with self._lock:
                for drain in self._drains:
                    if membership := drain.balancers.get(balancer.id):
                        memberships.take_delay(membership, delay)

        call_each(self._run, self._run.reading, learn, wanted, patience)

    def _read(self, balancer: Balancer, until: float) -> None:
        run, settings = self._run, self._run.settings
        request = partial(self._api.targets, balancer, self._leaving, until)
        targets = run.call(api_of(balancer), request, can_wait=True)
        reading = Reading(balancer, tuple(targets), run.clock.now())
        drains = [drain for drain in self._drains if search.may_hold(balancer, drain)]
        unseen = any(
            drain.instance_id not in reading.by_instance
            and memberships.is_first_reading(drain, balancer)
            and memberships.may_have_left_unseen(drain, balancer, settings, reading.at)
            for drain in drains
        )
        # With the first call made, stopping now would waste it.
        if unseen and self._serves_cluster(balancer, targets, until + 2):
            reading = replace(reading, delay=self._delay(balancer, until + 4), serves_cluster=True)
        with self._lock:
            if not self._leaving.isdisjoint(reading.by_instance):
                run.runtime.readings[balancer.id] = reading
            for drain in drains:
                memberships.take_reading(drain, reading, self._leaving, settings)

    def _delay(self, balancer: Balancer, until: float) -> float:
        run, delays = self._run, self._run.runtime.delays
        if balancer.id not in delays:
            request = partial(self._api.delay, balancer, until)
            delays[balancer.id] = (
                run.clock.now(),
                run.call(api_of(balancer), request, can_wait=True),
            )
        return delays[balancer.id][1]

    def _serves_cluster(
        self, balancer: Balancer, targets: Sequence[TargetState], until: float
    ) -> bool:
        """Whether a controller of this cluster may have filled the group. Doubt means yes."""
        run = self._run
        groups = run.groups.values()
        if any(balancer.id in group.balancers for group in groups):
            return False
        if any(target.instance_id in group.states for target in targets for group in groups):
            return True
        tags = run.runtime.tags.get(balancer.id)
        if tags is None:
            tags = run.runtime.tags[balancer.id] = self._api.target_group_tags(balancer.id, until)
        owners = clusters_named_by(tags)
        return run.settings.cluster_name in owners if owners else not targets


def _read_at(known: Membership) -> float:
    """When it was last seen draining. A deregistration also counts as seen, and is no reading."""
    return known.seen_at if known.seen_at > (known.began_before or math.inf) else 0.0
