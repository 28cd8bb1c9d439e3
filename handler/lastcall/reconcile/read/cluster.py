"""Reads a leaving node's Node, pods, Services and volumes, and whether a teardown is running."""

import math
from collections.abc import Sequence
from functools import partial

from lastcall.drain.model.observed import Claim, Node, Pod, Pods, Service, Services
from lastcall.drain.model.record import Drain
from lastcall.drain.model.teardown_marker import Marker
from lastcall.errors import ClusterGoneError, LastcallError
from lastcall.kube import events, pods, services, volumes
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.kube.nodes import claim_of
from lastcall.reconcile.read.nodes import NodeSearch
from lastcall.reconcile.runtime.invocation import Invocation

CACHE_FOR = 20.0  # For what is costly to read, and changes slowly.


def read_services(run: Invocation, drain: Drain) -> services.ServiceIndex:
    """All Services of the cluster, from a list that the drains share."""
    return run.shared(drain, "services", lambda: services.list_services(run.kube), CACHE_FOR)


class ClusterReader:
    """Reads each thing once in a pass, and never uses a read from before the drain's start."""

    def __init__(self, run: Invocation) -> None:
        self._run = run
        self._nodes: dict[str, Node | None] = {}  # As our own patches left them.
        self.written_at = dict(run.runtime.pods_written_at)
        self._node_search = NodeSearch(run)
        self.without_pods = self._node_search.without_pods

    def find_node(self, drain: Drain) -> Node | None:
        """The instance's Node. None is proof that it has none: a failed search raises."""
        if drain.instance_id in self._nodes:
            return self._nodes[drain.instance_id]
        return self._run.memo.get(("node", drain.instance_id), partial(self._search, drain))

    def remember_node(self, drain: Drain, node: Node) -> None:
        """Keeps the Node as lastcall's own patch left it, for the rest of the pass."""
        self._nodes[drain.instance_id] = node

    def pods(self, node: str) -> Pods:
        def load() -> Pods:
            self._run.reading.check()
            return pods.pods_on(self._run.kube, node)

        return self._run.memo.get(("pods", node), load)

    def assume_pods(self, node: str, assumed: Pods) -> None:
        """Makes every reader of this pass see these pods on the node, in place of the real list."""
        self._run.memo.get(("pods", node), lambda: assumed, newer_than=math.inf)

    def shinyproxy_apps(self, drain: Drain) -> Pods:
        return self._run.shared(drain, "apps", lambda: pods.shinyproxy_apps(self._run.kube))

    def teardown(self, drain: Drain) -> Marker | None:
        """The marker of a teardown in progress, if any.

        A marker that is broken or another cluster's is reported and ignored, so that it cannot hold
        every drain.
        """

        def load() -> Marker | None:
            try:
                return read_marker(self._run.kube, self._run.settings.cluster_name)
            except BadMarkerError as error:
                self._run.report("Teardown marker not read", error)
                return None

        return self._run.shared(drain, "teardown", load)

    def local_services(self, drain: Drain) -> Services:
        """The cluster's Services that have externalTrafficPolicy: Local."""
        return read_services(self._run, drain).local

    def local_services_of(
        self, drain: Drain, here: Sequence[Pod], pods_unread: str | None
    ) -> Services:
        """The Services with externalTrafficPolicy: Local that have a pod on this node.

        Each comes with its endpoints.
        """

        def is_here(service: Service) -> bool:
            return service.title in drain.closing.moving or any(
                service.includes(pod) for pod in here
            )

        def with_endpoints(service: Service) -> Service:
            load = partial(services.with_endpoints, self._run.kube, service)
            return self._run.shared(drain, ("endpoints", service.title), load)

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
        """The volumes that are still attached to the node for pods that have left.

        None if unread.
        """
        run = self._run
        with run.reporting("Volume attachments not read", drain):
            by_node = run.shared(drain, "volumes", lambda: volumes.attached_volumes(run.kube))
            attached = set(by_node.get(node, ()))
            for pod in here:
                if attached and pod.claims and not pod.finished:
                    load = partial(volumes.volumes_of, run.kube, pod)
                    attached -= run.shared(drain, ("claims", pod.uid), load, CACHE_FOR)
            return tuple(sorted(attached))
        return None

    def claim(self, drain: Drain, node: Node) -> Claim | None:
        """The Node's NodeClaim.

        After a failed read it is None, and the record keeps what it knew.
        """
        run = self._run
        with run.reporting("NodeClaim not read", drain):
            return run.memo.get(("claim", node.name), partial(claim_of, run.kube, node))
        return None

    def stopped_since(
        self, drain: Drain, node: str, since: float, here: Sequence[Pod]
    ) -> tuple[str, ...] | None:
        """The pods that the node's kubelet has stopped since that time, by its Events.

        None if unread.
        """
        run = self._run
        present = {pod.uid for pod in here}
        with run.reporting("Events not read", drain):
            stops = run.once(events.list_stops, run.kube)
            gone = (stop for stop in stops if stop.node == node and stop.uid not in present)
            return tuple(sorted({stop.pod for stop in gone if stop.at >= since}))
        return None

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
