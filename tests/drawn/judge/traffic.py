"""Where a workload's requests went at a given moment."""

from typing import NamedTuple

from tests.drawn.history import NEVER, Pod, Series
from tests.drawn.manifests import service_selector
from tests.drawn.scenarios import DEREGISTRATION_DELAY

INSIDE = "in the cluster"
OUTSIDE = "through the balancer"
PROXY_LAG = 1.0  # kube-proxy syncs at most once a second.
BALANCER_LAG = {"alb": 10.0, "nlb": 120.0}  # A deregistered target gets new requests for so long.


class Route(NamedTuple):
    share: float  # Of all requests.
    via: str | None  # The node that a balancer sends them to.
    pod: Pod | None  # None: there is no endpoint for them.
    is_last_resort: bool = False  # kube-proxy has no ready endpoint.


def works(pod, at):
    """Whether the pod's program answers requests at that time."""
    return pod.started_at <= at < pod.stopped_at and not pod.broken[0] <= at < pod.broken[1]


def quiet_at(node, history):
    """Returns from when no balancer sends the node a request, or has a connection to it."""
    return max(
        (
            target.deregistered_at + max(DEREGISTRATION_DELAY, BALANCER_LAG[kind])
            for workload, kind in history.balancers.items()
            for target in history.targets[workload].values[-1]
            if target.id == node
        ),
        default=-NEVER,
    )


class Traffic:
    def __init__(self, workload, history):
        self.pods = history.pods_of(workload)
        self._workload = workload
        self._selector = service_selector(workload).items() if workload.target else {}.items()
        self._targets = history.targets.get(workload.name, Series(()))
        self._history = history
        self._lag = BALANCER_LAG[workload.balancer]
        self._off_at = {departure.node: departure.off_at for departure in history.departures}

    def moments(self):
        """Returns every time at which a route, or the pod at its end, may change."""
        left = {target.deregistered_at for targets in self._targets.values for target in targets}
        moments = {*self._targets.times, *self._off_at.values(), *left}
        moments |= {at + self._lag for at in left}
        moments.update(*(series.times for series in self._history.blocked.values()))
        for pod in self.pods:
            moments |= {pod.started_at, pod.stopped_at, *pod.broken, *pod.shown.times}
            moments |= {at + PROXY_LAG for at in pod.shown.times}
        return moments

    def ways(self):
        """Returns the ways in. A Service has callers in the cluster, even if it has a balancer."""
        return {None: [], "in-cluster": [INSIDE]}.get(self._workload.target, [INSIDE, OUTSIDE])

    def routes(self, way, at):
        if way == INSIDE:
            return self._through_proxy(at, 1.0, None)
        listed = [
            target for target in self._targets.at(at) if at < target.deregistered_at + self._lag
        ]
        # With no healthy target, a balancer tries them all.
        healthy = [target for target in listed if target.health == "healthy"]
        ids = [target.id for target in healthy or listed]
        if not ids:
            return [Route(1.0, None, None)]
        if self._workload.target == "ip":
            return [Route(1 / len(ids), None, pod) for pod in self.pods if pod.address in ids]
        return [route for node in ids for route in self._through_proxy(at, 1 / len(ids), node)]

    def arrives(self, route, at):
        return route.pod is not None and works(route.pod, at) and not self.is_off(route.via, at)

    def is_off(self, node, at):
        """Whether no balancer can reach the node: it is off, or its security group lacks a rule."""
        return at >= self._off_at.get(node, NEVER) or self._history.is_blocked(node, at)

    def is_endpoint(self, pod, at):
        """Whether the pod is ready, not terminating, and selected by its Service if it has one."""
        return self._is_serving(pod, at) and not pod.shown.at(at).is_terminating

    def is_deregistered(self, pod, at):
        """Whether a balancer's only way to the pod was closed, and not by the pod's own state."""
        return any(
            at >= target.deregistered_at
            and (
                (target.id, target.deregistered_by) == (pod.address, "api")
                or (target.id, self._workload.target) == (pod.node, "local")
            )
            for target in self._targets.at(at)
        )

    def behind(self, node):
        """Returns the pods that a request through that node can reach."""
        is_local = node and self._workload.target == "local"
        return [pod for pod in self.pods if pod.node == node or not is_local]

    def _through_proxy(self, at, share, node):
        """Returns kube-proxy's routes: to ready pods, or else to terminating pods that serve."""
        serving = [pod for pod in self.behind(node) if self._is_serving(pod, at - PROXY_LAG)]
        ready = [pod for pod in serving if self.is_endpoint(pod, at - PROXY_LAG)]
        pods = ready or serving or [None]
        return [Route(share / len(pods), node, pod, is_last_resort=not ready) for pod in pods]

    def _is_serving(self, pod, at):
        shown = pod.shown.at(at)
        return shown.is_ready and self._selector <= shown.labels.items()
