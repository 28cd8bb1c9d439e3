"""The load balancer calls of a pass, shared by all drains: one per balancer, never one per node."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from lastcall.aws.balancers import INVALID_TARGET
from lastcall.aws.session import chunks
from lastcall.drain import balancers, scan
from lastcall.drain.observed import Balancer, Reading, TargetState
from lastcall.drain.record import Drain, Membership
from lastcall.errors import ApiError, DeniedError, OutOfTimeError, ThrottledError
from lastcall.reconcile.invocation import Invocation

_PATIENCE = 2.0  # How long one step waits for the rate limit. The next pass does the rest.
_CACHE_FOR = 300.0
_SHARE_FOR = 20.0
_CLUSTER_TAGS = (
    "elbv2.k8s.aws/cluster",
    "ingress.k8s.aws/cluster",
    "eks:eks-cluster-name",
    "KubernetesCluster",
)
_CLUSTER_KEY = "kubernetes.io/cluster/"


class Survey:
    def __init__(self, run: Invocation, drains: Iterable[Drain]) -> None:
        self._run = run
        self._api = run.runtime.balancers
        self._drains = sorted(drains, key=lambda drain: drain.started_at)
        self._leaving = frozenset(drain.instance_id for drain in self._drains)
        self._lock = threading.Lock()
        self._until = 0.0

    def read(self) -> None:
        """Reads the balancers that are due, then goes on with the search for others."""
        now = self._run.clock.now()
        due = self._known(lambda drain, each: balancers.wants_reading(drain, each, now))
        searches = self._searches()
        wanted = dict.fromkeys(due)
        for drain, listed in searches:
            self._share_recent_readings(drain, now)
            unread = scan.remaining(drain.scan, list(listed))
            wanted |= dict.fromkeys(listed[key] for key in unread if key not in drain.balancers)
        todo = list({balancer.id: balancer for balancer in wanted}.values())

        read = {balancer.id for balancer in todo}
        for balancer, error in self._each(self._read, todo):
            if isinstance(error, OutOfTimeError | ThrottledError):
                read.remove(balancer.id)
                continue
            for drain in self._drains:
                if _reaches(balancer, drain):
                    balancers.take_failure(drain, balancer, str(error), self._run.clock.now())
        for drain, listed in searches:
            scan.advance(drain.scan, list(listed), read | drain.balancers.keys())

    def deregister(self, drains: Sequence[Drain]) -> None:
        """One call per balancer, for all of these drains."""
        settings, ready = self._run.settings, {drain.instance_id for drain in drains}
        wanted = self._known(
            lambda drain, each: (
                drain.instance_id in ready and balancers.wants_deregistering(drain, each, settings)
            )
        )

        def deregister(balancer: Balancer) -> None:
            for some in chunks(wanted[balancer], 100):
                self._deregister(balancer, some)

        self._each(deregister, wanted)

    def learn_delays(self, states: Sequence[str] = ("draining",), patience: float = 0) -> None:
        """A pass does not wait for a turn for these, as a delay only tells when to look again."""
        wanted = self._known(lambda _, each: each.state in states and each.delay is None)

        def learn(balancer: Balancer) -> None:
            delay = self._delay(balancer)
            for drain in wanted[balancer]:
                drain.balancers[balancer.id].delay = delay

        self._each(learn, wanted, patience)

    def _share_recent_readings(self, drain: Drain, now: float) -> None:
        """A fleet's nodes leave seconds apart. A reading that listed one saves reading again.

        One that did not list it is not trusted: it may have been registered since.
        """
        readings = self._run.runtime.readings
        for key, reading in list(readings.items()):
            if now - reading.at > _SHARE_FOR:
                del readings[key]
            elif (
                drain.excluded_at is None
                and drain.labelled_at is None
                and key not in drain.balancers
                and any(
                    each.instance_id == drain.instance_id and each.state != "draining"
                    for each in reading.targets
                )
            ):
                balancers.take_reading(
                    drain, replace(reading, at=now), self._leaving, self._run.settings
                )

    def _known(self, wanted: Callable[[Drain, Membership], bool]) -> dict[Balancer, list[Drain]]:
        """The balancers of the wanted memberships, least recently read first."""
        found = [
            (each, key, drain)
            for drain in self._drains
            for key, each in drain.balancers.items()
            if wanted(drain, each)
        ]
        drains: dict[Balancer, list[Drain]] = defaultdict(list)
        for each, key, drain in sorted(found, key=lambda entry: entry[0].seen_at):
            drains[Balancer(key, each.name, each.kind)].append(drain)
        return drains

    def _searches(self) -> list[tuple[Drain, dict[str, Balancer]]]:
        """Each drain that is still searching, with the balancers that it could be in."""
        run = self._run
        searching = [drain for drain in self._drains if not drain.scan.done]
        if not searching or run.budget.spent:
            return []
        newest = max(drain.labelled_at or drain.started_at for drain in searching)
        try:
            listed = run.runtime.cache.get("balancers", self._api.list_all, newer_than=newest)
        except ApiError as error:
            run.log.failure("Load balancers not listed", error)
            return []
        return [
            (drain, {each.id: each for each in listed if _reaches(each, drain)})
            for drain in searching
        ]

    def _each(
        self,
        task: Callable[[Balancer], None],
        todo: Iterable[Balancer],
        patience: float = _PATIENCE,
    ) -> list[tuple[Balancer, Exception]]:
        run = self._run
        self._until = min(run.budget.until, run.clock.now() + patience)
        # A slow balancer API must leave time for closing nodes and evicting pods.
        budget = run.budget.at_most(2 * _PATIENCE)
        failures = budget.each(task, todo, workers=4)
        for balancer, error in failures:
            if not isinstance(error, OutOfTimeError):
                run.log.failure("Load balancer call failed", error, balancer=balancer.name)
        return failures

    def _read(self, balancer: Balancer) -> None:
        settings = self._run.settings
        targets = self._api.targets(balancer, self._leaving, self._until)
        now = self._run.clock.now()
        listed = {each.instance_id: each.state for each in targets}
        drains = [drain for drain in self._drains if _reaches(balancer, drain)]
        unseen = [
            drain
            for drain in drains
            if drain.instance_id not in listed
            and balancers.is_first_reading(drain, balancer)
            and balancers.may_have_left_unseen(drain, balancer, settings, now)
        ]
        serves_cluster = bool(unseen) and self._serves_cluster(balancer, targets)
        needs_delay = serves_cluster or any(
            listed.get(drain.instance_id) == "draining"
            and balancers.is_first_reading(drain, balancer)
            for drain in drains
        )
        delay = self._delay(balancer) if needs_delay else None
        reading = Reading(balancer, tuple(targets), now, delay, serves_cluster)
        with self._lock:
            if listed.keys() & self._leaving:
                self._run.runtime.readings[balancer.id] = reading
            for drain in drains:
                balancers.take_reading(drain, reading, self._leaving, settings)

    def _delay(self, balancer: Balancer) -> float:
        run = self._run
        return run.runtime.cache.get(
            ("delay", balancer.id),
            lambda: self._api.delay(balancer, self._until),
            newer_than=run.clock.now() - _CACHE_FOR,
        )

    def _serves_cluster(self, balancer: Balancer, targets: Sequence[TargetState]) -> bool:
        """Whether a controller of this cluster may have filled the group. Doubt means yes."""
        run, cluster = self._run, self._run.settings.cluster_name
        groups = run.groups.values()
        if any(balancer.id in group.balancers for group in groups):
            return False
        if any(each.instance_id in group.states for each in targets for group in groups):
            return True
        tags = run.runtime.cache.get(
            ("tags", balancer.id),
            lambda: self._api.target_group_tags(balancer.id, self._until),
            newer_than=run.clock.now() - _CACHE_FOR,
        )
        owners = {tags[key] for key in _CLUSTER_TAGS if key in tags}
        owners |= {key.removeprefix(_CLUSTER_KEY) for key in tags if key.startswith(_CLUSTER_KEY)}
        return cluster in owners if owners else not targets

    def _deregister(self, balancer: Balancer, drains: list[Drain]) -> None:
        memberships = [(drain, drain.balancers[balancer.id]) for drain in drains]
        targets = [target for _, each in memberships for target in each.targets]
        try:
            self._api.deregister(balancer, targets, self._until)
        except DeniedError as error:
            for drain, each in memberships:
                balancers.deregistration_denied(drain, each, str(error), self._run.clock.now())
        except ApiError as error:
            if error.code not in INVALID_TARGET or len(drains) == 1:
                for _, each in memberships:
                    each.error = str(error)
                raise
            # One instance that no longer exists fails the whole call.
            self._deregister_apart(balancer, drains)
        else:
            for drain, each in memberships:
                balancers.deregistered(drain, each, self._run.clock.now())

    def _deregister_apart(self, balancer: Balancer, drains: list[Drain]) -> None:
        half = len(drains) // 2
        try:
            self._deregister(balancer, drains[:half])
        finally:
            self._deregister(balancer, drains[half:])


def _reaches(balancer: Balancer, drain: Drain) -> bool:
    return not balancer.vpc_id or not drain.vpc_id or balancer.vpc_id == drain.vpc_id
