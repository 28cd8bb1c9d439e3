"""Forecasts a node whose pods are evicted by EKS, Karpenter or kubectl before any hook.

With the gate, lastcall makes those evictions wait and drains the node itself. Without the gate, it
gets the node only when the pods are gone.

In the upgrade of a managed node group, EKS evicts a node's pods, waits a minute, and only then
terminates the instance. It allows 15 minutes for the evictions, which may cut a drain short.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from lastcall.drain.departure import evictions
from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.forecast.plain_evictions import is_evicted
from lastcall.drain.groups.fleet import MODE_TAG, Mode, Policy
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.record import Drain
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Action
from lastcall.durations import format_duration
from lastcall.events import Eviction
from lastcall.evictors import Evictor, profile_of
from lastcall.kube.client import Kube
from lastcall.kube.nodes import claim_of
from lastcall.settings import Settings

_EKS = profile_of(Evictor.EKS)
PATIENCE = _EKS.patience or math.inf  # How long EKS tries to empty a node.
GATE_HOLD = PATIENCE - _EKS.opens_before  # How much of that the gate uses at most.
PAUSE = 60.0  # From an empty node to its termination.
RETRY = _EKS.retry  # An assumption: EKS is said to try 20 times in its 15 minutes.
_FAILS = "upgrade fails, or deletes the pod if it is forced"

Play = Callable[[Drain, Observation], Forecast]  # Forecasts lastcall's own drain of a node.


class CutShort(NamedTuple):
    """Something on a node that needs longer than EKS waits in the upgrade of a managed group."""

    workload: str  # Empty if it concerns the whole node.
    text: str
    fails_upgrade: bool = False


def with_node_claim(kube: Kube, seen: Observation) -> Observation:
    """The observation with its Node's NodeClaim, which limits how long Karpenter waits."""
    return replace(seen, claim=claim_of(kube, seen.node)) if seen.node else seen


def held_by_gate(
    drain: Drain, seen: Observation, evictor: str, now: float, *, hook_follows: bool
) -> tuple[Drain, Observation]:
    """A new drain and its node, as they would be once the evictor had asked the gate for every pod.

    An instance that has no Node has nothing to evict, so its drain is returned as it is.
    """
    if seen.node is None:
        return drain, seen
    node = replace(
        seen.node,
        unschedulable=seen.node.unschedulable or profile_of(evictor).owns_cordon,
        labels={**seen.node.labels, MODE_TAG: Mode.ENFORCE},  # A forecast ignores the real mode.
    )
    drain = drain.model_copy(deep=True)
    policy = Policy(Mode.ENFORCE, drain.deadline - drain.started_at)
    gate = evictions.new_gate(node, evictor, "", now, policy, now)
    gate.is_certain = True
    evictions.begin(drain, gate, now, has_hook=hook_follows)
    claim = seen.claim
    if claim and claim.kills_at is None and claim.grace is not None:
        claim = replace(claim, kills_at=now + claim.grace)  # As if it were deleted now.
    evictions.record_claim(drain, claim, now)
    if not gate.profile.deletes_node:  # Karpenter's node is drained whether or not it asks.
        # An owed eviction does not lapse, although nobody asks for it again.
        owed = Eviction(drain.instance_id, node.name, "", now, is_owed=True)
        for pod in filter(judging.would_be_drained, seen.pods):
            evictions.record_ask(gate, pod, owed, now, len(seen.pods), now)
    gate.closes = True
    gate.holds_node = False
    return drain, replace(seen, node=node)


def upgrade_with_gate(
    drain: Drain, seen: Observation, play: Play, settings: Settings, now: float
) -> tuple[Forecast, list[CutShort]]:
    """Forecasts one node of an EKS upgrade in which the gate holds the evictions."""
    held, asked = held_by_gate(drain, seen, Evictor.EKS, now, hook_follows=True)
    gated = play(held, asked)
    cut_short = list(_cut_by_budgets_and_grace(gated))
    if held.deadline < drain.deadline:
        cut_short += _cut_by_deadline(play(drain, seen), settings)
    # EKS notices that the node is empty only at its next try.
    hold = longest = max(gated.hold, math.ceil(gated.emptying / RETRY) * RETRY + PAUSE)
    if any(entry.is_refused for entry in gated.pods):
        longest = PATIENCE + PAUSE
    elif gated.longest_hold > gated.hold:
        longest = gated.longest_hold + PAUSE
    daemons = play(drain.model_copy(update={"balancers": {}}), _emptied(seen))
    whole = replace(
        gated,
        pods=[entry for entry in gated.pods if is_evicted(entry.pod)] + daemons.pods,
        hold=hold + daemons.hold,
        longest_hold=max(hold, longest) + daemons.hold,
        disruptions=gated.disruptions + daemons.disruptions,
    )
    return whole, cut_short


def upgrade_without_gate(
    drain: Drain, seen: Observation, play: Play, evicted: Forecast
) -> tuple[Forecast, list[CutShort]]:
    """Forecasts one node of an EKS upgrade, given the forecast of EKS's own evictions.

    After those, lastcall gets a node that has only its DaemonSets and its load balancers left.
    """
    rest = play(drain, _emptied(seen))
    whole = replace(
        rest,
        pods=evicted.pods + rest.pods,
        hold=evicted.hold + PAUSE + rest.hold,
        longest_hold=evicted.longest_hold + PAUSE + rest.longest_hold,
        disruptions=evicted.disruptions + rest.disruptions,
        emptying=evicted.hold,
    )
    cut_short = list(_cut_by_budgets_and_grace(whole))
    if evicted.hold > PATIENCE:
        text = f"Evicting its pods takes {format_duration(evicted.hold)}, so the upgrade fails"
        cut_short.append(CutShort("", text, fails_upgrade=True))
    return whole, cut_short


def _emptied(seen: Observation) -> Observation:
    """The node with only the pods that an evictor leaves on it."""
    return replace(seen, pods=tuple(pod for pod in seen.pods if not is_evicted(pod)), services=())


def _cut_by_budgets_and_grace(played: Forecast) -> Iterator[CutShort]:
    """The pods that a PodDisruptionBudget or a long grace period may keep past EKS's limit."""
    for entry in played.pods:
        pod = entry.pod
        if entry.is_refused:
            text = f"Its eviction is refused: {entry.blocker}. The {_FAILS}"
            yield CutShort(pod.workload_title, text, fails_upgrade=True)
        elif pod.grace > PATIENCE and is_evicted(pod):
            yield CutShort(
                pod.workload_title,
                f"Its grace period is {format_duration(pod.grace)}. "
                f"If a pod needs over {format_duration(PATIENCE)} to stop, the {_FAILS}",
            )


def _cut_by_deadline(unhurried: Forecast, settings: Settings) -> Iterator[CutShort]:
    """The waits that a drain under a hook would allow, and that the gate has no time for."""
    limit = format_duration(GATE_HOLD)
    max_hold = unhurried.drain.deadline - unhurried.drain.started_at
    for entry in unhurried.pods:
        verdict = entry.verdict
        is_retried = verdict.is_work and entry.pod.has_retries
        wait = min(max_hold, settings.job_wait) if is_retried else max_hold
        is_awaited = verdict.action is Action.WAIT or (entry.blocker and not entry.is_refused)
        if is_awaited and wait > GATE_HOLD:
            yield CutShort(
                entry.pod.workload_title,
                f"Its pod is stopped within {limit}, not {format_duration(wait)}. "
                f"lastcall would wait for the pod because {verdict.reason}",
            )
    if unhurried.emptying > GATE_HOLD:
        needed = format_duration(unhurried.emptying)
        yield CutShort("", f"The node's pods need {needed} to move safely, and get only {limit}")
