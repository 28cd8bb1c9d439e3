"""A node as a pass would find it once an evictor had asked for all its pods, for the forecast."""

from dataclasses import replace

from lastcall.drain.departure import evictions
from lastcall.drain.model.observed import Claim, Observation
from lastcall.drain.model.policy import MODE_TAG, Mode, Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.pods import wanted
from lastcall.evictors import Evictor
from lastcall.notices import Eviction


def held_by_gate(
    drain: Drain, seen: Observation, evictor: Evictor, now: float, *, hook_follows: bool
) -> tuple[Drain, Observation]:
    """Takes a drain that nobody holds yet. One with no Node has nothing to evict, and stays so."""
    if seen.node is None:
        return drain, seen
    node = replace(
        seen.node,
        unschedulable=seen.node.unschedulable or evictor.only_cordons,
        labels={**seen.node.labels, MODE_TAG: Mode.ENFORCE},  # As a forecast is in any mode.
    )
    drain, policy = (
        drain.model_copy(deep=True),
        Policy(Mode.ENFORCE, drain.deadline - drain.started_at),
    )
    first = Eviction(drain.instance_id, node.name, "", now)
    gate = evictions.new_gate(drain, node, evictor, first, policy, now)
    gate.is_certain = True
    evictions.begin(drain, gate, now, hook_follows=hook_follows)
    if evictor is Evictor.KARPENTER:
        evictions.record_claim(drain, seen.claim and _deleted(seen.claim, now), now)
        pods = [pod for pod in seen.pods if wanted.is_waited_for(gate, pod)]
    else:
        pods = list(filter(wanted.would_be_drained, seen.pods))
    asked = [pod.uid for pod in pods if not wanted.is_spared(gate, pod)]
    evictions.record_asks(gate, asked, seen.pods, now)
    return drain, replace(seen, node=node)


def _deleted(claim: Claim, now: float) -> Claim:
    """As it would be if it were deleted now, unless its time runs already."""
    if claim.kills_at is None and claim.grace is not None:
        claim = replace(claim, kills_at=now + claim.grace)
    return replace(claim, is_deleted=True)
