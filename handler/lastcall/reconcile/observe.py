"""Looks at the leaving instances and their Nodes. Writes nothing."""

from collections.abc import Sequence

from lastcall.aws.ec2 import describe_instances
from lastcall.drain import shinyproxy
from lastcall.drain.observed import LocalService, Node, Observation, Pod
from lastcall.drain.record import Drain
from lastcall.drain.residents import judge_all
from lastcall.drain.teardown import Marker
from lastcall.errors import ApiError, ClusterGoneError
from lastcall.kube import nodes, pods, services, volumes
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.reconcile.invocation import Invocation

_CACHE_FOR = 20.0


class Observer:
    def __init__(self, run: Invocation, drains: Sequence[Drain]) -> None:
        self._run = run
        self._drains = drains
        self._newest = max((drain.started_at for drain in drains), default=0.0)
        self._queued = _queued(drains, run.settings.max_parallel)
        self._without_pods: set[str] = set()  # Pods with their node's name are not theirs.

    def look_at_instances(self) -> None:
        """A failure here only makes the other look-ups slower."""
        run, ids = self._run, [drain.instance_id for drain in self._drains]
        try:
            found = run.runtime.cache.get(
                "instances", lambda: describe_instances(run.runtime.aws, ids), self._fresh_since()
            )
        except ApiError as error:
            run.log.failure("Instances not described", error)
            return
        for drain in self._drains:
            if instance := found.get(drain.instance_id):
                drain.vpc_id = instance.vpc_id or drain.vpc_id
                drain.dns_name = instance.dns_name or drain.dns_name
                drain.dead = instance.state if instance.is_dead else ""

    def find_node(self, drain: Drain) -> Node | None:
        """None is proof that there is no such Node. A failed look-up raises."""
        try:
            kube = self._run.kube
        except ClusterGoneError:
            self._without_pods.add(drain.instance_id)
            return None
        for name in [drain.node] if drain.node else [drain.dns_name, drain.instance_id]:
            node = nodes.get_node(kube, name) if name else None
            if node is not None and node.instance_id == drain.instance_id:
                return node
            if node is not None:
                # A new instance got the same address, and so the same name.
                self._without_pods.add(drain.instance_id)
        if drain.node:
            return None
        names = self._run.memo.get(
            "node names",
            lambda: self._run.runtime.cache.get(
                "node names", lambda: nodes.names_by_instance(kube), self._fresh_since()
            ),
        )
        name = names.get(drain.instance_id)
        node = nodes.get_node(kube, name) if name else None
        return node if node is not None and node.instance_id == drain.instance_id else None

    def observe_for_closing(self, drain: Drain, node: Node) -> Observation:
        """Pods matter to the label only where there are Local Services."""
        return self._observe(drain, node, self._pods(node.name) if self._local_services() else ())

    def observe(self, drain: Drain, node: Node | None) -> Observation:
        """The pods of a deleted Node still run, until the garbage collector removes them."""
        if drain.node is None or (node is None and drain.instance_id in self._without_pods):
            return Observation(None, volumes=())
        run, here = self._run, self._pods(drain.node)
        apps: tuple[Pod, ...] = ()
        if any(shinyproxy.is_server(pod, run.settings) for pod in here):
            apps = run.memo.get("apps", lambda: pods.shinyproxy_apps(run.kube))
        return self._observe(drain, node, here, apps, self._volumes(drain, here))

    def _observe(
        self,
        drain: Drain,
        node: Node | None,
        here: tuple[Pod, ...],
        apps: tuple[Pod, ...] = (),
        attached: tuple[str, ...] | None = None,
    ) -> Observation:
        return Observation(
            node=node,
            pods=here,
            services=self._services_of(drain, here),
            leaving=frozenset(each.node for each in self._drains if each.node),
            moving=frozenset(title for each in self._drains for title in list(each.moving)),
            shinyproxy_apps=apps,
            volumes=attached,
            queued=drain.instance_id in self._queued,
            teardown=self._run.memo.get("teardown", self._teardown),
        )

    def _teardown(self) -> Marker | None:
        """A marker that is broken, or another cluster's, must not hold every drain."""
        try:
            return read_marker(self._run.kube, self._run.settings.cluster_name)
        except BadMarkerError as error:
            self._run.log.failure("Teardown marker not read", error)
            return None

    def _pods(self, node: str) -> tuple[Pod, ...]:
        return pods.pods_on(self._run.kube, node)

    def _local_services(self) -> tuple[LocalService, ...]:
        run = self._run
        return run.memo.get(
            "services",
            lambda: run.runtime.cache.get(
                "services", lambda: services.local_services(run.kube), self._fresh_since()
            ),
        )

    def _services_of(self, drain: Drain, here: Sequence[Pod]) -> tuple[LocalService, ...]:
        def is_here(service: LocalService) -> bool:
            return service.title in drain.moving or any(service.selects(pod) for pod in here)

        def with_endpoints(service: LocalService) -> LocalService:
            key = "endpoints", service.title
            return self._run.memo.get(key, lambda: services.with_endpoints(self._run.kube, service))

        if not here and not drain.moving:
            return ()
        # Only its endpoints tell which pods a Service without a selector has.
        maybe = [each for each in self._local_services() if not each.selector or is_here(each)]
        return tuple(filter(is_here, map(with_endpoints, maybe)))

    def _volumes(self, drain: Drain, here: Sequence[Pod]) -> tuple[str, ...] | None:
        """Read only once the workloads are gone. A failure leaves a wait, which is bounded."""
        run = self._run
        judged = judge_all(drain, here, run.settings, run.clock.now())
        if drain.volumes_done or any(each.is_workload for each in judged):
            return None
        try:
            by_node = run.memo.get("volumes", lambda: volumes.attached_volumes(run.kube))
            attached = set(by_node.get(drain.node or "", ()))
            for pod in here:
                if attached and not pod.finished:
                    attached -= volumes.volumes_of(run.kube, pod)
        except ApiError as error:
            run.log.failure("Volume attachments not read", error, drain)
            return None
        return tuple(sorted(attached))

    def _fresh_since(self) -> float:
        """Lists that are costly and change slowly serve a few passes, but never a newer drain."""
        return max(self._newest, self._run.clock.now() - _CACHE_FOR)


def _queued(drains: Sequence[Drain], limit: int | None) -> set[str]:
    """The drains that must let older ones of their group evict first. Spot cannot wait."""
    queued, busy = set(), dict.fromkeys((drain.group for drain in drains), 0)
    for drain in sorted(drains, key=lambda each: (each.started_at, each.instance_id)):
        if limit is not None and drain.evicting and not drain.spot:
            busy[drain.group] += 1
            if busy[drain.group] > limit:
                queued.add(drain.instance_id)
    return queued
