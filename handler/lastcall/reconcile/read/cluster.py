"""Reads a leaving node's Node, pods, Services and volumes, and the teardown's marker."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar

from lastcall.drain.model.observed import Claim, LocalService, Node, Observation, Pod, Source
from lastcall.drain.model.record import Drain
from lastcall.drain.model.teardown_marker import Marker
from lastcall.errors import ClusterGoneError, LastcallError
from lastcall.kube import events, pods, services, volumes
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.kube.node_claims import claim_of
from lastcall.reconcile.read.ip_groups import read_ip_group
from lastcall.reconcile.read.node_search import NodeSearch
from lastcall.reconcile.read.surroundings import SurroundingsReader
from lastcall.reconcile.runtime.invocation import Invocation

T = TypeVar("T")

_CACHE_FOR = 20.0  # For what is costly to read, and changes slowly.
_FRESH_IF_SLOW_FOR = 90.0


class ClusterReader:
    """Reads each thing once in a pass, and from no earlier than the drain's start."""

    def __init__(self, run: Invocation) -> None:
        self._run = run
        self._nodes: dict[str, Node | None] = {}  # As our own patches left them.
        self._written_at = dict(run.runtime.pods_written_at)
        self._node_search = NodeSearch(run)
        self.without_pods = self._node_search.usurped  # Pods on their node's name are not theirs.

    def find_node(self, drain: Drain) -> Node | None:
        """The instance's Node. None is proof that it has none: a failed search raises."""
        if drain.instance_id in self._nodes:
            return self._nodes[drain.instance_id]
        return self._run.memo.get(("node", drain.instance_id), partial(self._search, drain))

    def remember_node(self, drain: Drain, node: Node) -> None:
        self._nodes[drain.instance_id] = node

    def pods(self, node: str) -> tuple[Pod, ...]:
        def load() -> tuple[Pod, ...]:
            self._run.reading.check()
            return pods.pods_on(self._run.kube, node)

        return self._run.memo.get(("pods", node), load)

    def assume_pods(self, node: str, assumed: tuple[Pod, ...]) -> None:
        """Has every reader of this pass take these for the node's pods."""
        self._run.memo.get(("pods", node), lambda: assumed, newer_than=math.inf)

    def shinyproxy_apps(self, drain: Drain) -> tuple[Pod, ...]:
        return self._shared("apps", drain, lambda: pods.shinyproxy_apps(self._run.kube))

    def teardown(self, drain: Drain) -> Marker | None:
        """The marker. One that is broken, or another cluster's, must not hold every drain."""

        def load() -> Marker | None:
            try:
                return read_marker(self._run.kube, self._run.settings.cluster_name)
            except BadMarkerError as error:
                self._run.log.failure("Teardown marker not read", error)
                return None

        return self._shared("teardown", drain, load)

    def local_services(self, drain: Drain) -> tuple[LocalService, ...]:
        return self._services(drain).local

    def local_services_of(
        self, drain: Drain, here: Sequence[Pod], pods_unread: str | None
    ) -> tuple[LocalService, ...]:
        def is_here(service: LocalService) -> bool:
            return service.title in drain.closing.moving or any(
                service.selects(pod) for pod in here
            )

        def with_endpoints(service: LocalService) -> LocalService:
            load = partial(services.with_endpoints, self._run.kube, service)
            return self._shared(("endpoints", service.title), drain, load)

        if pods_unread and drain.closing.labelled_at is None and self.local_services(drain):
            raise LastcallError(pods_unread)  # Any of them may have its pods here.
        if not here and not drain.closing.moving:
            return ()
        # Only its endpoints tell which pods a Service without a selector has.
        maybe = [
            service
            for service in self.local_services(drain)
            if not service.selector or is_here(service)
        ]
        return tuple(filter(is_here, map(with_endpoints, maybe)))

    def volumes(self, drain: Drain, node: str, here: Sequence[Pod]) -> tuple[str, ...] | None:
        """Those still attached for pods that left. A failure leaves a wait, which is bounded."""
        run = self._run
        try:
            by_node = self._shared("volumes", drain, lambda: volumes.attached_volumes(run.kube))
            attached = set(by_node.get(node, ()))
            for pod in here:
                if attached and pod.claims and not pod.finished:
                    load = partial(volumes.volumes_of, run.kube, pod)
                    attached -= self._shared(("claims", pod.uid), drain, load, _CACHE_FOR)
        except LastcallError as error:
            run.report("Volume attachments not read", error, drain)
            return None
        return tuple(sorted(attached))

    def claim(self, drain: Drain, node: Node) -> Claim | None:
        """Its NodeClaim. After a failure, what was last known of it holds."""
        run = self._run
        try:
            return run.memo.get(("claim", node.name), partial(claim_of, run.kube, node))
        except LastcallError as error:
            run.report("NodeClaim not read", error, drain)
            return None

    def stopped_since(
        self, drain: Drain, node: str, since: float, here: Sequence[Pod]
    ) -> tuple[str, ...] | None:
        """The pods that have left the node since then. None if that cannot be read."""
        run, present = self._run, {pod.uid for pod in here}
        try:
            stops = run.memo.get("stops", lambda: events.list_stops(run.kube))
        except LastcallError as error:
            run.report("Events not read", error, drain)
            return None
        gone = (stop for stop in stops if stop.node == node and stop.uid not in present)
        return tuple(sorted({stop.pod for stop in gone if stop.at >= since}))

    def surroundings(self, drain: Drain, seen: Observation) -> SurroundingsReader:
        """A reader for what is around the pods that were seen."""
        run = self._run
        return SurroundingsReader(
            run.kube,
            None if Source.SERVICES in seen.unread else self._services(drain),
            recent=lambda key, load: self._shared(key, drain, load, _CACHE_FOR),
            fresh=self._fresh,
            read_group=partial(read_ip_group, run),
            here=seen.pods,
            report=lambda error: run.report("Cluster not read: workloads", error, drain),
        )

    def _search(self, drain: Drain) -> Node | None:
        key = drain.instance_id
        try:
            self._run.kube  # noqa: B018
        except ClusterGoneError:
            self.without_pods.add(key)
            return None
        if drain.node:
            return self._node_search.by_name(key, drain.node)
        # Once a search has found nothing, the list alone is enough.
        guess = not drain.instance.node_absent
        return self._node_search.find(key, drain.instance.dns_name, drain.started_at, guess=guess)

    def _services(self, drain: Drain) -> services.Services:
        run = self._run
        return self._shared("services", drain, lambda: services.list_services(run.kube), _CACHE_FOR)

    def _fresh(self, namespace: str, key: Hashable, load: Callable[[], T]) -> T:
        """A read from this pass or, if reads are slow, from after our last write there."""
        run = self._run
        since = max(self._written_at.get(namespace, 0.0), run.started_at - _FRESH_IF_SLOW_FOR)
        return run.runtime.lookups.get(
            (namespace, key), load, run.reading, since=since, strict=True
        )

    def _shared(
        self, key: Hashable, drain: Drain, load: Callable[[], T], keep_for: float = 0.0
    ) -> T:
        run = self._run
        return run.runtime.lookups.get(
            key, load, run.reading, since=drain.started_at, keep_for=keep_for
        )
