"""Works out what a departure cost one workload, leaving out what a mishap did by itself."""

import math
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from tests.drawn.judge.traffic import Traffic, works
from tests.drawn.manifests import labels
from tests.drawn.scenarios import NewVersion

_INSTANT = 1e-6
_SLIVER = 0.1  # Seconds. A watch on the real control plane can be late by so much.


class Kind(StrEnum):
    GAP = "gap"  # No request reached a working pod.
    LATE_REQUESTS = "late requests"  # Some went to a pod that was stopped, or to where it had been.
    DIED_SERVING = "died serving"  # Some went to a pod that had died with its instance.
    DEAD_NODE = "dead node"  # Some went to an instance that was off, or had lost its rule.
    WORK_LOST = "work lost"
    BUDGET_UNDERCUT = "budget undercut"
    LEFT_POLICY = "left its policy"


@dataclass
class Harm:
    kind: Kind
    workload: str
    node: str | None  # None if it is not about one node.
    at: float
    way: str = ""  # By which the failed requests came.
    seconds: float = 0.0
    until: float = -math.inf  # When the last of those requests failed.

    def __str__(self):
        span = f" for {self.seconds:.1f}s {self.way}" if self.way else ""
        return f"{self.workload}: {self.kind} at {self.at:.1f}{span}"


def _removal_time(pod, at):
    """Returns when a working pod was removed, or minus infinity if that was after `at`."""
    has_worked = works(pod, pod.removed_at - _INSTANT)
    return pod.removed_at if has_worked and pod.removed_at <= at else -math.inf


class Toll:
    """One workload's harms, and its loss of requests.

    Losses are in seconds, summed over the ways in: half of one way's requests for 4 s is 2.
    """

    def __init__(self, workload, scenario, history):
        self.workload = workload
        self.traffic = Traffic(workload, history)
        self.pods = self.traffic.pods
        self.loss = 0.0
        self.loss_with_mishaps = 0.0
        self._lost_requests = {}
        self._rolled_at = min(
            (
                mishap.at
                for mishap in scenario.mishaps
                if isinstance(mishap, NewVersion) and mishap.workload == workload.name
            ),
            default=math.inf,
        )
        inside = (at for at in self.traffic.moments() if history.began_at < at < history.ended_at)
        self._moments = sorted({history.began_at, history.ended_at, *inside})
        for way in self.traffic.ways():
            self._count_requests(way)
        self.harms = [harm for harm in self._lost_requests.values() if harm.seconds > _SLIVER]
        self.harms += [*self._lost_work(), *self._undercuts(), *self._policy_exits()]

    def was_taken(self, pod):
        """Whether the departure removed the pod, and not a rollout."""
        is_outdated = pod.is_old_version and pod.removed_at >= self._rolled_at
        return bool(pod.removed_by) and not (pod.removed_by == "controller" and is_outdated)

    def was_last_endpoint(self, pod):
        before = pod.removed_at - _INSTANT
        after = pod.removed_at + _SLIVER
        others = (other for other in self.pods if other is not pod)
        return works(pod, before) and not any(self._is_healthy(other, after) for other in others)

    def was_cut_off(self):
        """Whether the workload's pods ever worked while a balancer had no registered way to any."""
        for at in self._moments:
            working = [pod for pod in self.pods if works(pod, at)]
            if working and all(self.traffic.is_deregistered(pod, at) for pod in working):
                return True
        return False

    def _count_requests(self, way):
        gap_is_ours = None  # Its beginning decides that.
        for begin, end in pairwise(self._moments):
            at = (begin + end) / 2
            span = end - begin
            routes = self.traffic.routes(way, at)
            failing = [route for route in routes if not self.traffic.arrives(route, at)]
            self.loss_with_mishaps += span * sum(route.share for route in failing)
            is_gap = len(failing) == len(routes)
            if not is_gap:
                gap_is_ours = None
            elif gap_is_ours is None:
                gap_is_ours = self._was_emptied_by_departure(self.pods, at)
            causes = [(self._cause(route, at, is_gap), route.share) for route in failing]
            kinds_and_nodes = {cause for cause, _ in causes if cause}
            if is_gap and (gap_is_ours or any(self._is_withheld(pod, at) for pod in self.pods)):
                kinds_and_nodes.add((Kind.GAP, None))
                self.loss += span
            else:
                self.loss += span * sum(share for cause, share in causes if cause)
            for kind, node in sorted(kinds_and_nodes, key=str):
                harm = Harm(kind, self.workload.name, node, begin, way)
                harm = self._lost_requests.setdefault((kind, node, way), harm)
                harm.seconds += span
                harm.until = end

    def _cause(self, route, at, is_gap):
        """Returns a failing route's kind of harm and node, or None if it is a mishap or gap."""
        pod = route.pod
        if self.traffic.is_off(route.via, at):
            return Kind.DEAD_NODE, route.via
        behind = self.traffic.behind(route.via)
        if route.is_last_resort and not self._was_emptied_by_departure(behind, at):
            return None
        if pod is None:
            return None if is_gap else (Kind.LATE_REQUESTS, route.via)
        if self.was_taken(pod) and at >= pod.stopped_at and works(pod, pod.stopped_at - _INSTANT):
            kind = Kind.DIED_SERVING if pod.removed_by == "power" else Kind.LATE_REQUESTS
            # A stopping pod is a last resort only because of whoever took the last ready pod.
            last = max(filter(self.was_taken, behind), key=lambda other: _removal_time(other, at))
            return kind, last.node if route.is_last_resort else pod.node
        return None

    def _was_emptied_by_departure(self, pods, at):
        """Whether the departure keeps one of the pods from serving, or took the last one lost."""
        losses = [(pod.removed_at, self.was_taken(pod), pod) for pod in pods]
        losses += [(pod.broken[0], False, pod) for pod in pods]
        past = [(t, ours) for t, ours, pod in losses if t <= at and works(pod, t - _INSTANT)]
        return max(past, default=(0, False))[1] or any(self._is_withheld(pod, at) for pod in pods)

    def _is_withheld(self, pod, at):
        """Whether the pod could serve, but was taken out of its Service or its target group."""
        is_out = not self.traffic.is_endpoint(pod, at) or self.traffic.is_deregistered(pod, at)
        if self.workload.gated:  # A new pod's readiness gate is not the departure's doing.
            shown = zip(pod.shown.times, pod.shown.values, strict=True)
            is_out &= any(since <= at and state.is_ready for since, state in shown)
        return is_out and at < pod.removed_at and works(pod, at) and works(pod, at - _SLIVER)

    def _is_healthy(self, pod, at):
        is_cut_off = self.workload.target == "ip" and self.traffic.is_deregistered(pod, at)
        return works(pod, at) and self.traffic.is_endpoint(pod, at) and not is_cut_off

    def _lost_work(self):
        if not self.workload.work:
            return
        for pod in self.pods:
            if pod.removed_by and pod.started_at < pod.removed_at and not pod.has_finished:
                yield Harm(Kind.WORK_LOST, pod.workload, pod.node, pod.removed_at)

    def _undercuts(self):
        """Yields a harm each time the departure left fewer healthy pods than the budget needs."""
        if not self.workload.budget:
            return
        field, amount = self.workload.budget
        replicas = self.workload.replicas
        if isinstance(amount, str):
            amount = math.ceil(replicas * int(amount.removesuffix("%")) / 100)
        promised = amount if field == "minAvailable" else replicas - amount
        for at in self._moments[1:]:
            before = at - _INSTANT
            after = at + _INSTANT
            left = [pod for pod in self.pods if self._is_healthy(pod, after)]
            if len(left) >= promised:
                continue
            for pod in self.pods:
                if pod not in left and self._is_healthy(pod, before):
                    is_removed = pod.removed_at <= after
                    if self.was_taken(pod) if is_removed else works(pod, after):
                        yield Harm(Kind.BUDGET_UNDERCUT, pod.workload, pod.node, at)

    def _policy_exits(self):
        if not self.workload.policy:
            return
        selector = labels(self.workload, self.workload.policy[1]).items()
        for pod in self.pods:
            for at, shown in zip(pod.shown.times, pod.shown.values, strict=True):
                if shown.labels and at < pod.gone_at and not selector <= shown.labels.items():
                    yield Harm(Kind.LEFT_POLICY, pod.workload, pod.node, at)
                    break
