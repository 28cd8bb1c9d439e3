"""Forecasts a roll: how long replacing every node of a group would take, and what it would harm.

That is not the sum of the nodes' own forecasts. The nodes go in batches, and the nodes of one batch
cannot stand in for each other. The pods of earlier batches have moved to new nodes by then, or have
ended for good.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from lastcall.drain.forecast import plain_evictions
from lastcall.drain.forecast.forecast import Forecast, forecast
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster, Pace
from lastcall.drain.model.observed import (
    Budget,
    IpGroup,
    Observation,
    Pod,
    Pods,
    Service,
    Surroundings,
    Workload,
)
from lastcall.drain.model.record import Drain
from lastcall.evictors import Evictor
from lastcall.settings import Settings
from lastcall_cli.roll import evicted
from lastcall_cli.roll.evicted import CutShort

Leaving = tuple[Drain, Observation]  # A node's new drain, and what a pass sees of the node.


@dataclass(frozen=True)
class Assumptions:
    """How a roll is assumed to go. The times are in seconds."""

    at_once: int  # The nodes in one batch.
    node_start: float = 180.0  # From a launch until the roll goes on.
    pod_start: float = 20.0
    pod_stop: float = 5.0  # After the pod's preStop hook, and within its grace period.
    terminates_first: bool = False
    evictor: Evictor | None = None  # It evicts the pods, and only then terminates the instance.
    has_gate: bool = False

    @property
    def is_managed(self) -> bool:
        """Whether the roll is the upgrade of an EKS managed node group."""
        return self.evictor is Evictor.EKS

    def batch_time(self, hold: float) -> float:
        """How long a batch takes with the launch of its new nodes, if its old nodes take `hold`."""
        if self.is_managed:
            return hold  # EKS has launched all new nodes before the first batch.
        return max(hold, self.node_start) if self.terminates_first else self.node_start + hold


@dataclass
class Roll:
    """The forecast of a whole roll."""

    nodes: list[Forecast] = field(default_factory=list)  # In the order in which they are replaced.
    seconds: float = 0.0  # If nothing blocks.
    longest: float = 0.0  # If no PodDisruptionBudget gives way, and no session or Job ends.
    cut_short: list[tuple[str, CutShort]] = field(default_factory=list)  # With each node's name.


def forecast_roll(
    nodes: Sequence[Leaving],
    budgets: Sequence[Budget],
    settings: Settings,
    assumed: Assumptions,
    now: float,
    on_node: Callable[[int], object] = lambda done: None,
) -> Roll:
    """Forecasts replacing the nodes in the given order. `on_node` is told how many are done."""
    roll = Roll()
    ended = _EndedPods(budgets)
    if assumed.is_managed and nodes:  # EKS launches all the new nodes before it drains any.
        roll.seconds = roll.longest = assumed.node_start
    for first in range(0, len(nodes), assumed.at_once):
        on_node(first)
        members = nodes[first : first + assumed.at_once]
        leaving = frozenset(drain.node for drain, _ in members if drain.node)
        batch = [(drain, ended.observation(seen, leaving)) for drain, seen in members]
        forecaster = _Forecaster(list(map(ended.budget, budgets)), settings, assumed, now)
        for drain, seen in batch:
            played, cut_short = forecaster.of_node(drain, seen)
            roll.nodes.append(played)
            roll.cut_short += [
                (drain.node or drain.instance_id, cut) for cut in dict.fromkeys(cut_short)
            ]
            ended.add(seen.pods)
        forecasts = roll.nodes[first:]
        hold = max(
            _in_turns([node.hold for node in forecasts], settings), forecaster.shared_hold(batch)
        )
        longest = _in_turns([node.longest_hold for node in forecasts], settings)
        roll.seconds += assumed.batch_time(hold)
        roll.longest += assumed.batch_time(max(hold, longest))
    return roll


def _in_turns(holds: Sequence[float], settings: Settings) -> float:
    """How long a batch's nodes take together, if only MaxParallel nodes evict at once."""
    lanes = [0.0 for _ in holds[: settings.max_parallel or None]]
    for hold in holds:
        lanes[lanes.index(min(lanes))] += hold
    return max(lanes)


@dataclass(frozen=True)
class _Forecaster:
    """Forecasts the nodes of one batch, with the PodDisruptionBudgets as they are by then."""

    budgets: Sequence[Budget]
    settings: Settings
    assumed: Assumptions
    now: float

    def of_node(self, drain: Drain, seen: Observation) -> tuple[Forecast, list[CutShort]]:
        """The forecast of one node's removal, and what EKS's time limit would cut short."""
        assumed = self.assumed
        if assumed.evictor and not assumed.has_gate:
            pace = Pace(assumed.pod_start, assumed.pod_stop)
            cluster = ImaginedCluster(seen, self.budgets, pace, self.now)
            plain = plain_evictions.forecast(
                drain, cluster, self.settings, self.now, assumed.evictor
            )
            if assumed.is_managed:
                return evicted.upgrade_without_gate(drain, seen, self._play, plain)
            return plain, []
        if assumed.is_managed:
            return evicted.upgrade_with_gate(drain, seen, self._play, self.settings, self.now)
        if assumed.evictor:
            drain, seen = evicted.held_by_gate(
                drain, seen, assumed.evictor, self.now, hook_follows=False
            )
        # A group waits for its attached load balancers to drain before it calls the hook.
        waited = 0.0
        others = {}
        for key, membership in drain.balancers.items():
            if key in drain.instance.attached_balancers and membership.delay:
                waited = max(waited, membership.delay)
            else:
                others[key] = membership
        played = self._play(drain.model_copy(update={"balancers": others}), seen, waited)
        return replace(
            played, hold=waited + played.hold, longest_hold=waited + played.longest_hold
        ), []

    def shared_hold(self, batch: Sequence[Leaving]) -> float:
        """How long the workloads take that have pods on several of the batch's nodes.

        Such pods may have to take turns, so they are forecast as the pods of one node.
        """
        spread = Counter[str]()
        surroundings: dict[str, Surroundings] = {}
        for _, seen in batch:
            spread.update({pod.workload_title for pod in seen.pods if not pod.is_daemon})
            surroundings |= seen.surroundings
        pods = tuple(
            pod for _, seen in batch for pod in seen.pods if spread[pod.workload_title] > 1
        )
        if not pods:
            return 0.0
        drain, seen = batch[0]
        played, _ = self.of_node(
            drain, replace(seen, pods=pods, surroundings=surroundings, services=())
        )
        return played.hold

    def _play(self, drain: Drain, seen: Observation, launched_ago: float = 0.0) -> Forecast:
        """Forecasts lastcall's own drain. In a refresh, that may wait for the new node."""
        assumed = self.assumed
        new_node_at = -math.inf
        if assumed.terminates_first and self.settings.steer_refresh:
            new_node_at = self.now - launched_ago + assumed.node_start
        pace = Pace(assumed.pod_start, assumed.pod_stop, new_node_at)
        return forecast(drain, seen, self.budgets, self.settings, self.now, pace)


class _EndedPods:
    """The pods of replaced nodes that nothing starts again, so later nodes cannot count on them.

    Each method returns its argument without those pods. An argument that has lost no pod stays the
    same object, because a forecast works on each object only once.
    """

    def __init__(self, budgets: Sequence[Budget]) -> None:
        self._budgets = budgets
        self._uids: set[str] = set()
        self._addresses: set[str] = set()
        self._healthy = Counter[str]()  # By PodDisruptionBudget.

    def add(self, pods: Iterable[Pod]) -> None:
        """Takes the pods of a replaced node, and keeps those that no controller starts again."""
        for pod in pods:
            if pod.is_live and (pod.owner_kind is None or pod.runs_to_completion):
                self._uids.add(pod.uid)
                self._addresses.update(pod.addresses)
                if pod.is_serving:
                    self._healthy.update(
                        budget.title for budget in self._budgets if budget.covers(pod)
                    )

    def budget(self, budget: Budget) -> Budget:
        lost = self._healthy[budget.title]
        return budget.with_gain(-lost) if lost else budget

    def observation(self, seen: Observation, leaving: frozenset[str]) -> Observation:
        """What a pass would see of a node once its batch, the nodes named in `leaving`, begins."""
        return replace(
            seen,
            leaving=leaving,
            shinyproxy_apps=self._pods(seen.shinyproxy_apps),
            services=tuple(map(self._service, seen.services)),
            surroundings={
                uid: replace(
                    near,
                    workload=near.workload and self._workload(near.workload),
                    services=tuple(map(self._service, near.services)),
                    ip_groups=tuple(map(self._ip_group, near.ip_groups)),
                    budgets=tuple(map(self.budget, near.budgets)),
                )
                for uid, near in seen.surroundings.items()
            },
        )

    def _pods(self, pods: Iterable[Pod]) -> Pods:
        return tuple(pod for pod in pods if pod.uid not in self._uids)

    def _workload(self, workload: Workload) -> Workload:
        pods = self._pods(workload.pods)
        if not (lost := len(workload.pods) - len(pods)):
            return workload
        if workload.kind == "Service":  # No owner says how many replicas it should have.
            return replace(workload, pods=pods, replicas=workload.replicas - lost)
        return replace(workload, pods=pods)

    def _service(self, service: Service) -> Service:
        ready = tuple(endpoint for endpoint in service.ready if endpoint.pod_uid not in self._uids)
        return service if ready == service.ready else replace(service, ready=ready)

    def _ip_group(self, group: IpGroup) -> IpGroup:
        if group.targets is None or self._addresses.isdisjoint(group.targets):
            return group
        left = {key: state for key, state in group.targets.items() if key not in self._addresses}
        return replace(group, targets=left)
