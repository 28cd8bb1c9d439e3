"""What replacing every node of a group would take, and what it would harm.

The nodes go in batches. The pods of earlier batches have moved to new nodes by then, or have ended,
and the nodes of one batch cannot stand in for each other.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from lastcall.drain.forecast import plain_evictions
from lastcall.drain.forecast.forecast import Forecast, forecast
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster, Pace
from lastcall.drain.model.observed import Budget, Observation
from lastcall.drain.model.record import Drain
from lastcall.evictors import Evictor
from lastcall.settings import Settings
from lastcall_cli.roll import managed_upgrade
from lastcall_cli.roll.evicted import held_by_gate
from lastcall_cli.roll.losses import Losses
from lastcall_cli.roll.managed_upgrade import CutShort

Leaving = tuple[Drain, Observation]


@dataclass(frozen=True)
class Assumptions:
    at_once: int
    node_start: float  # From a launch until the roll goes on.
    pod_start: float
    pod_stop: float  # After its preStop hook, and within its grace period.
    terminates_first: bool = False
    evictor: Evictor | None = None  # It evicts the pods, and only then terminates the instance.
    has_gate: bool = False

    @property
    def is_managed(self) -> bool:
        return self.evictor is managed_upgrade.EVICTOR


@dataclass
class Roll:
    batches: list[list[Forecast]] = field(default_factory=list)
    seconds: float = 0.0  # If nothing blocks.
    longest: float = 0.0  # If budgets do not give way, and sessions and work do not end.
    cut_short: list[CutShort] = field(default_factory=list)

    @property
    def nodes(self) -> list[Forecast]:
        return [found for batch in self.batches for found in batch]


def forecast_roll(
    nodes: Sequence[Leaving],
    budgets: Sequence[Budget],
    settings: Settings,
    assumed: Assumptions,
    now: float,
    on_node: Callable[[int], object] = lambda done: None,
) -> Roll:
    """Forecasts the nodes in the given order. `on_node` is told how many are done."""
    roll, losses = Roll(), Losses(budgets)
    if assumed.is_managed and nodes:  # EKS launches all the new nodes before it drains any.
        roll.seconds = roll.longest = assumed.node_start
    for first in range(0, len(nodes), assumed.at_once):
        on_node(first)
        members = nodes[first : first + assumed.at_once]
        leaving = frozenset(drain.node for drain, _ in members if drain.node)
        left = [(drain, replace(losses.apply(seen), leaving=leaving)) for drain, seen in members]
        _Batch(roll, list(map(losses.lower, budgets)), settings, assumed, now).add(left)
        for _, seen in members:
            losses.add(seen.pods)
    return roll


@dataclass(frozen=True)
class _Batch:
    roll: Roll
    budgets: Sequence[Budget]
    settings: Settings
    assumed: Assumptions
    now: float

    def add(self, nodes: Sequence[Leaving]) -> None:
        roll, found = self.roll, [self._forecast(drain, seen) for drain, seen in nodes]
        roll.batches.append(found)
        hold = max(self._in_turns([node.hold for node in found]), self._shared_hold(nodes))
        longest = max(hold, self._in_turns([node.longest_hold for node in found]))
        roll.seconds += self._with_launch(hold)
        roll.longest += self._with_launch(longest)

    def _forecast(self, drain: Drain, seen: Observation) -> Forecast:
        if self.assumed.is_managed:
            play = managed_upgrade.with_gate if self.assumed.has_gate else managed_upgrade.plainly
            found, cut = play(drain, seen, self.budgets, self.settings, self.now, self._pace(0.0))
            self.roll.cut_short += cut
            return found
        if evictor := self.assumed.evictor:
            if not self.assumed.has_gate:
                cluster = ImaginedCluster(seen, self.budgets, self._pace(0.0), self.now)
                return plain_evictions.forecast(drain, cluster, self.settings, self.now, evictor)
            drain, seen = held_by_gate(drain, seen, evictor, self.now, hook_follows=False)
        drain, before = _out_of_attached_balancers(drain)
        found = forecast(drain, seen, self.budgets, self.settings, self.now, self._pace(before))
        return replace(found, hold=before + found.hold, longest_hold=before + found.longest_hold)

    def _pace(self, launched_before: float) -> Pace:
        assumed, new_node_at = self.assumed, -math.inf
        if assumed.terminates_first and self.settings.steer_refresh:
            new_node_at = self.now - launched_before + assumed.node_start
        return Pace(assumed.pod_start, assumed.pod_stop, new_node_at)

    def _with_launch(self, hold: float) -> float:
        if self.assumed.is_managed:
            return hold
        node_start = self.assumed.node_start
        return max(hold, node_start) if self.assumed.terminates_first else node_start + hold

    def _in_turns(self, holds: Sequence[float]) -> float:
        """How long they take together, if only MaxParallel nodes evict at once."""
        lanes = [0.0] * min(len(holds), self.settings.max_parallel or len(holds))
        for hold in holds:
            lanes[lanes.index(min(lanes))] += hold
        return max(lanes)

    def _shared_hold(self, nodes: Sequence[Leaving]) -> float:
        """How long the workloads take that have pods on several of the nodes, and may take turns.

        They are played as the pods of one node.
        """
        spread = Counter(title for _, seen in nodes for title in set(_workloads(seen)))
        pods = tuple(
            pod for _, seen in nodes for pod in seen.pods if spread[pod.workload_title] > 1
        )
        if not pods:
            return 0.0
        around = {uid: found for _, seen in nodes for uid, found in seen.surroundings.items()}
        drain, seen = nodes[0]
        together = replace(seen, pods=pods, surroundings=around, services=())
        return replace(self, roll=Roll())._forecast(drain, together).hold


def _workloads(seen: Observation) -> Iterator[str]:
    return (pod.workload_title for pod in seen.pods if not pod.is_daemon)


def _out_of_attached_balancers(drain: Drain) -> tuple[Drain, float]:
    """The drain as its hook finds it, and how long its group has waited for balancers by then."""
    delays = {
        key: membership.delay
        for key, membership in drain.balancers.items()
        if key in drain.instance.attached_balancers and membership.delay
    }
    others = {key: membership for key, membership in drain.balancers.items() if key not in delays}
    return drain.model_copy(update={"balancers": others}), max(delays.values(), default=0.0)
