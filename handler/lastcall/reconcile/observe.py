"""Looks at the leaving instances and their Nodes. Writes nothing."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

from lastcall.aws.ec2 import describe_instances
from lastcall.aws.session import chunks
from lastcall.drain.balancers.memberships import may_reach_host_ports
from lastcall.drain.departure import opening
from lastcall.drain.model.marks import Mark, marks_on
from lastcall.drain.model.observed import LocalService, Node, Observation, Pod, Source, Surroundings
from lastcall.drain.model.record import Drain
from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.judging import judge_all
from lastcall.drain.stages.volumes import needs_attachments
from lastcall.errors import ClusterGoneError, LastcallError, OutOfTimeError
from lastcall.kube import pods, services, volumes
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.reconcile.read.ip_groups import read_ip_group
from lastcall.reconcile.read.node_search import NodeSearch
from lastcall.reconcile.read.surroundings import SurroundingsReader
from lastcall.reconcile.read_fleet import FleetReader
from lastcall.reconcile.runtime.invocation import Invocation

T = TypeVar("T")

CACHE_FOR = 20.0  # For what is costly to read, and changes slowly.
_DESCRIBE_FOR = 2.0
_FRESH_IF_SLOW_FOR = 90.0
_DRAINING_TARGETS_MAY_AGE = 5.0
_READS_AT_ONCE = 4  # For each drain.

Unread = dict[Source, str]


class Observer:
    """Reads each thing once in a pass. A source that fails is named in the observation."""

    def __init__(self, run: Invocation, drains: Sequence[Drain]) -> None:
        self._run = run
        self._drains = drains
        self._emptying = [drain for drain in drains if drain.departure.is_emptying]
        self._queued = _queued(self._emptying, run.settings.max_parallel, run.clock.now())
        # As the pass found them. What it does itself is shared out by `Allowances`.
        self._going = frozenset(uid for one in drains for uid in (*one.unlisted, *one.stopping))
        self._nodes: dict[str, Node | None] = {}  # As our own patches left them.
        self._written_at = dict(run.runtime.pods_written_at)
        self._node_search = NodeSearch(run)
        self._without_pods = (
            self._node_search.usurped
        )  # Pods with their node's name are not theirs.
        self._fleet = FleetReader(run, self._node_search)

    def look_at_instances(self, drains: Sequence[Drain]) -> list[Drain]:
        """Records what EC2 says, and returns the drains that it got to. Others can do without."""
        run, described = self._run, list[Drain]()

        def describe(some: list[Drain]) -> None:
            request = partial(
                describe_instances, run.runtime.aws, [one.instance_id for one in some]
            )
            found = run.call("ec2", request, can_wait=True)
            for drain in some:
                if instance := found.get(drain.instance_id):
                    opening.record_instance(drain, instance)
            described.extend(some)

        todo = chunks(drains, 100)
        for _, error in run.reading.at_most(_DESCRIBE_FOR).each(describe, todo, workers=2):
            if not isinstance(error, OutOfTimeError):
                run.report("Instances not described", error)
        return described

    def find_node(self, drain: Drain) -> Node | None:
        """The instance's Node. None is proof that it has none: a failed search raises."""
        if drain.instance_id in self._nodes:
            return self._nodes[drain.instance_id]
        return self._run.memo.get(("node", drain.instance_id), partial(self._search, drain))

    def remember_node(self, drain: Drain, node: Node) -> None:
        self._nodes[drain.instance_id] = node

    def look(self, drain: Drain, *, only_for_closing: bool = False) -> Observation:
        """Raises OutOfTimeError only if the Node or its pods could not be read in time."""
        unread: Unread = {}
        node = None
        with self._reading(Source.NODE, drain, unread):
            node = self.find_node(drain)
        if unread and drain.node is None:
            return blind(unread[Source.NODE])
        if only_for_closing:
            seen = self.observe_for_closing(drain, node) if node else Observation(None)
        else:
            seen = self.observe(drain, node)
        is_last = self._fleet.is_last_node(drain, node, self._drained)
        return replace(seen, unread={**seen.unread, **unread}, is_last_node=is_last)

    def observe_for_closing(self, drain: Drain, node: Node) -> Observation:
        """What the label depends on. Pods matter to it only where balancers may go to them."""
        if drain.labelled_at is not None and Mark.LABEL in marks_on(node):
            return Observation(node)
        unread: Unread = {}
        local: tuple[LocalService, ...] = ()
        with self._reading(Source.SERVICES, drain, unread):
            local = self._local_services(drain)
        by_host_port = may_reach_host_ports(drain)
        seen = self._observe(drain, node, node.name if local or unread or by_host_port else None)
        if seen.services or any(pod.on_host_network and not pod.is_daemon for pod in seen.pods):
            return self.observe(drain, node, with_volumes=False)
        return replace(seen, launching=self._fleet.is_launching(drain))

    def observe(self, drain: Drain, node: Node | None, *, with_volumes: bool = True) -> Observation:
        """All that the stages need. The pods of a deleted Node run on for a while."""
        name = node.name if node else drain.node
        if name is None or (node is None and drain.instance_id in self._without_pods):
            return Observation(None, volumes=())
        run, seen = self._run, self._observe(drain, node, name)
        if Source.PODS in seen.unread:
            return seen
        unread, apps = dict(seen.unread), seen.shinyproxy_apps
        here, surroundings = self._surroundings(drain, seen)
        seen = replace(seen, pods=here, surroundings=surroundings)
        if any(shinyproxy.is_server(pod, run.settings) for pod in seen.pods):
            with self._reading(Source.SHINYPROXY_APPS, drain, unread):
                apps = self._shared("apps", drain, lambda: pods.shinyproxy_apps(run.kube))
        attached = self._volumes(drain, name, seen.pods) if with_volumes else None
        launching = self._fleet.is_launching(drain)
        return replace(
            seen, shinyproxy_apps=apps, volumes=attached, unread=unread, launching=launching
        )

    def _surroundings(
        self, drain: Drain, seen: Observation
    ) -> tuple[tuple[Pod, ...], dict[str, Surroundings]]:
        """The pods with their templates' marks, and what is around those that run."""
        run, live = self._run, [pod for pod in seen.pods if pod.is_live]
        if not live:
            return seen.pods, {}
        reader = SurroundingsReader(
            run.kube,
            run.settings,
            None if Source.SERVICES in seen.unread else self._services(drain),
            recent=lambda key, load: self._shared(key, drain, load, CACHE_FOR),
            fresh=self._fresh,
            read_group=partial(read_ip_group, run),
            here=seen.pods,
            report=lambda error: run.report("Cluster not read: workloads", error, drain),
        )
        marked, found = dict[str, Pod](), dict[str, Surroundings]()

        def read(pod: Pod) -> None:
            pod = marked[pod.uid] = reader.with_owners_marks(pod)
            (judged,) = judge_all(drain, [pod], run.settings, run.clock.now())
            unlisting = drain.unlisted.get(pod.uid)
            may_age = _DRAINING_TARGETS_MAY_AGE if unlisting and unlisting.left_at else 0.0
            found[pod.uid] = reader.read(judged, targets_may_age=may_age)

        # A pod with no Service and no named owner needs no call, and so no time.
        for pod in [pod for pod in live if not reader.needs_calls(pod)]:
            read(pod)
        todo = random.sample(live, len(live))  # So that a slow one cannot starve the others.
        todo = sorted(
            (pod for pod in todo if pod.uid not in found), key=lambda pod: not pod.detached
        )
        for pod, error in run.reading.each(read, todo, _READS_AT_ONCE):
            run.report("Cluster not read: workloads", error, drain)
            found[pod.uid] = Surroundings(reader.services_of(pod), unread=str(error))
        return tuple(marked.get(pod.uid, pod) for pod in seen.pods), found

    def _fresh(self, namespace: str, key: Hashable, load: Callable[[], T]) -> T:
        """From this pass. If reads are slow, one from after our last write there will do."""
        run = self._run
        since = max(self._written_at.get(namespace, 0.0), run.started_at - _FRESH_IF_SLOW_FOR)
        return run.runtime.lookups.get(
            (namespace, key), load, run.reading, since=since, strict=True
        )

    def _observe(self, drain: Drain, node: Node | None, pods_of: str | None) -> Observation:
        run, unread = self._run, Unread()
        here: tuple[Pod, ...] = ()
        local: tuple[LocalService, ...] = ()
        marker = None
        if pods_of is not None:
            with self._reading(Source.PODS, drain, unread):
                here = run.memo.get(("pods", pods_of), partial(self._pods, pods_of))
        with self._reading(Source.SERVICES, drain, unread):
            local = self._services_of(drain, here, unread.get(Source.PODS))
        with self._reading(Source.TEARDOWN, drain, unread):
            marker = self._shared("teardown", drain, self._teardown)
        leaving, has_pods = self._leaving, any(pod.is_live and not pod.is_daemon for pod in here)
        return Observation(
            node=node,
            pods=here,
            services=local,
            leaving=leaving if node is None or node.name in leaving else leaving | {node.name},
            moving=self._moving,
            going=self._going - drain.unlisted.keys(),
            still_open=self._still_open - {node.name if node else ""},
            queued=drain.instance_id in self._queued,
            teardown=marker,
            lacks_new_node=has_pods and self._fleet.lacks_new_node(drain, node),
            no_node_stays=has_pods and self._fleet.leaves_no_node(drain),
            unread=unread,
        )

    @contextmanager
    def _reading(self, source: Source, drain: Drain, unread: Unread) -> Iterator[None]:
        try:
            yield
        except LastcallError as error:
            if isinstance(error, OutOfTimeError) and source in (Source.NODE, Source.PODS):
                raise
            unread[source] = str(error)
            self._run.report(f"Cluster not read: {source}", error, drain)

    def _shared(
        self, key: Hashable, drain: Drain, load: Callable[[], T], keep_for: float = 0.0
    ) -> T:
        run = self._run
        return run.runtime.lookups.get(
            key, load, run.reading, since=drain.started_at, keep_for=keep_for
        )

    @cached_property
    def _leaving(self) -> frozenset[str]:
        """First asked for once the new nodes have been found."""
        return frozenset(drain.node for drain in self._emptying if drain.node)

    @cached_property
    def _drained(self) -> frozenset[str]:
        return frozenset(
            drain.instance_id for drain in self._drains if not drain.departure.is_called_off
        )

    @cached_property
    def _still_open(self) -> frozenset[str]:
        return frozenset(one.node for one in self._emptying if one.node and not one.labelled_at)

    @cached_property
    def _moving(self) -> frozenset[str]:
        return frozenset(title for drain in self._drains for title in list(drain.moving))

    def _search(self, drain: Drain) -> Node | None:
        key = drain.instance_id
        try:
            self._run.kube  # noqa: B018
        except ClusterGoneError:
            self._without_pods.add(key)
            return None
        if drain.node:
            return self._node_search.by_name(key, drain.node)
        # Once a search has found nothing, the list alone is enough.
        guess = not drain.node_absent
        return self._node_search.find(key, drain.dns_name, drain.started_at, guess=guess)

    def _teardown(self) -> Marker | None:
        """A marker that is broken, or another cluster's, must not hold every drain."""
        try:
            return read_marker(self._run.kube, self._run.settings.cluster_name)
        except BadMarkerError as error:
            self._run.log.failure("Teardown marker not read", error)
            return None

    def _pods(self, node: str) -> tuple[Pod, ...]:
        self._run.reading.check()
        return pods.pods_on(self._run.kube, node)

    def _services(self, drain: Drain) -> services.Services:
        run = self._run
        return self._shared("services", drain, lambda: services.list_services(run.kube), CACHE_FOR)

    def _local_services(self, drain: Drain) -> tuple[LocalService, ...]:
        return self._services(drain).local

    def _services_of(
        self, drain: Drain, here: Sequence[Pod], pods_unread: str | None
    ) -> tuple[LocalService, ...]:
        def is_here(service: LocalService) -> bool:
            return service.title in drain.moving or any(service.selects(pod) for pod in here)

        def with_endpoints(service: LocalService) -> LocalService:
            load = partial(services.with_endpoints, self._run.kube, service)
            return self._shared(("endpoints", service.title), drain, load)

        if pods_unread and drain.labelled_at is None and self._local_services(drain):
            raise LastcallError(pods_unread)  # Any of them may have its pods here.
        if not here and not drain.moving:
            return ()
        # Only its endpoints tell which pods a Service without a selector has.
        maybe = [one for one in self._local_services(drain) if not one.selector or is_here(one)]
        return tuple(filter(is_here, map(with_endpoints, maybe)))

    def _volumes(self, drain: Drain, node: str, here: Sequence[Pod]) -> tuple[str, ...] | None:
        """Those still attached for pods that left. A failure leaves a wait, which is bounded."""
        run = self._run
        if not needs_attachments(drain, judge_all(drain, here, run.settings, run.clock.now())):
            return None
        try:
            by_node = self._shared("volumes", drain, lambda: volumes.attached_volumes(run.kube))
            attached = set(by_node.get(node, ()))
            for pod in here:
                if attached and pod.claims and not pod.finished:
                    load = partial(volumes.volumes_of, run.kube, pod)
                    attached -= self._shared(("claims", pod.uid), drain, load, CACHE_FOR)
        except LastcallError as error:
            run.report("Volume attachments not read", error, drain)
            return None
        return tuple(sorted(attached))


def blind(cause: str) -> Observation:
    """An observation in which nothing could be read."""
    return Observation(None, unread=dict.fromkeys(Source, cause))


def _queued(drains: Sequence[Drain], limit: int | None, now: float) -> set[str]:
    """The drains that must let older or more urgent ones of their group evict first."""
    queued, busy = set(), Counter[str]()
    for drain in sorted(
        drains, key=lambda one: (not one.departure.is_due(now), one.started_at, one.instance_id)
    ):
        if (
            limit is not None
            and drain.group
            and drain.evicting
            and not drain.departure.has_fixed_end
        ):
            busy[drain.group] += 1
            if busy[drain.group] > limit:
                queued.add(drain.instance_id)
    return queued
