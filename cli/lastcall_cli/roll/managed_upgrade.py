"""One node's turn in the upgrade of a managed group, and what EKS's 15 minutes cut short.

EKS evicts the pods, waits a minute, and only then has the group terminate the instance.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lastcall.drain.forecast import plain_evictions
from lastcall.drain.forecast.forecast import Forecast, forecast
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster, Pace
from lastcall.drain.model.observed import Budget, Observation
from lastcall.drain.model.record import Drain
from lastcall.drain.pods.verdicts import Action
from lastcall.durations import format_duration
from lastcall.evictors import PROFILES, Evictor
from lastcall.settings import Settings
from lastcall_cli.roll.evicted import held_by_gate

EVICTOR = Evictor.EKS
_EKS = PROFILES[EVICTOR]
PATIENCE = _EKS.patience or math.inf
GATE_HOLD = PATIENCE - _EKS.opens_before
PAUSE = 60.0
RETRY = _EKS.retry  # An assumption: EKS is said to try 20 times in its 15 minutes.
_FAILS = "The upgrade fails, or with force the pod is deleted"


@dataclass(frozen=True)
class CutShort:
    node: str
    workload: str  # Empty if it concerns the whole node.
    text: str
    fails_upgrade: bool = False


Turn = tuple[Forecast, list[CutShort]]


def with_gate(
    drain: Drain,
    seen: Observation,
    budgets: Sequence[Budget],
    settings: Settings,
    now: float,
    pace: Pace,
) -> Turn:
    held, evicted = held_by_gate(drain, seen, EVICTOR, now, hook_follows=True)
    found = forecast(held, evicted, budgets, settings, now, pace)
    cut = list(_of_budgets_and_grace(found))
    if held.deadline < drain.deadline:
        cut += _of_the_deadline(forecast(drain, seen, budgets, settings, now, pace), settings)
    out_of_balancers = drain.model_copy(update={"balancers": {}})
    daemons = forecast(out_of_balancers, _emptied(seen), budgets, settings, now, pace)
    noticed_after = math.ceil(found.emptying / RETRY) * RETRY
    hold = max(found.hold, noticed_after + PAUSE) + daemons.hold
    longest = hold
    if any(entry.is_refused for entry in found.pods):
        longest = PATIENCE + PAUSE + daemons.hold
    elif found.longest_hold > found.hold:
        longest = found.longest_hold + PAUSE + daemons.hold
    return replace(
        found,
        pods=[
            *(entry for entry in found.pods if plain_evictions.is_evicted(entry.pod)),
            *daemons.pods,
        ],
        hold=hold,
        longest_hold=max(hold, longest),
        disruptions=[*found.disruptions, *daemons.disruptions],
    ), cut


def plainly(
    drain: Drain,
    seen: Observation,
    budgets: Sequence[Budget],
    settings: Settings,
    now: float,
    pace: Pace,
) -> Turn:
    """Without the gate, lastcall gets a node that has only its daemons and its balancers left."""
    cluster = ImaginedCluster(seen, budgets, pace, now)
    evictions = plain_evictions.forecast(drain, cluster, settings, now, EVICTOR)
    rest = forecast(drain, _emptied(seen), budgets, settings, now, pace)
    found = replace(
        rest,
        pods=[*evictions.pods, *rest.pods],
        hold=evictions.hold + PAUSE + rest.hold,
        longest_hold=evictions.longest_hold + PAUSE + rest.longest_hold,
        disruptions=[*evictions.disruptions, *rest.disruptions],
        emptying=evictions.hold,
    )
    cut = list(_of_budgets_and_grace(found))
    if evictions.hold > PATIENCE:
        text = f"Its pods need {format_duration(evictions.hold)} to go. The upgrade fails"
        cut.append(CutShort(_name(found), "", text, fails_upgrade=True))
    return found, cut


def _emptied(seen: Observation) -> Observation:
    left = tuple(pod for pod in seen.pods if not plain_evictions.is_evicted(pod))
    return replace(seen, pods=left, services=())


def _of_budgets_and_grace(found: Forecast) -> Iterator[CutShort]:
    for entry in found.pods:
        pod = entry.pod
        if entry.is_refused:
            text = f"Its eviction is refused: {entry.blocker}. {_FAILS}"
            yield CutShort(_name(found), pod.workload_title, text, fails_upgrade=True)
        elif pod.grace > PATIENCE and plain_evictions.is_evicted(pod):
            text = (
                f"Its grace period is {format_duration(pod.grace)}. "
                f"If it needs over {format_duration(PATIENCE)}: {_FAILS.lower()}"
            )
            yield CutShort(_name(found), pod.workload_title, text)


def _of_the_deadline(unhurried: Forecast, settings: Settings) -> Iterator[CutShort]:
    limit, node = format_duration(GATE_HOLD), _name(unhurried)
    usual = unhurried.drain.deadline - unhurried.drain.started_at
    for entry in unhurried.pods:
        verdict = entry.verdict
        is_retried = verdict.is_work and entry.pod.has_retries
        wait = min(usual, settings.job_wait) if is_retried else usual
        is_awaited = verdict.action is Action.WAIT or (entry.blocker and not entry.is_refused)
        if is_awaited and wait > GATE_HOLD:
            text = f"It is stopped within {limit}, not {format_duration(wait)}: {verdict.reason}"
            yield CutShort(node, entry.pod.workload_title, text)
    if unhurried.emptying > GATE_HOLD:
        needed = format_duration(unhurried.emptying)
        yield CutShort(node, "", f"Its pods need {needed} to move in order, and get {limit}")


def _name(found: Forecast) -> str:
    return found.drain.node or found.drain.instance_id
