"""A node as a pass would find it once an evictor had asked for all its pods, for the forecast."""

from dataclasses import replace

from lastcall.drain.departure import asks, evictions
from lastcall.drain.model.observed import Claim, Observation
from lastcall.drain.model.policy import MODE_TAG, Mode, Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.pods import wanted
from lastcall.evictors import profile_of
from lastcall.notices import Eviction


def held_by_gate(
    drain: Drain, seen: Observation, evictor: str, now: float, *, hook_follows: bool
) -> tuple[Drain, Observation]:
    """Takes a drain that nobody holds yet. One with no Node has nothing to evict, and stays so."""
    if seen.node is None:
        return drain, seen
    node = replace(
        seen.node,
        unschedulable=seen.node.unschedulable or profile_of(evictor).owns_cordon,
        labels={**seen.node.labels, MODE_TAG: Mode.ENFORCE},  # As a forecast is in any mode.
    )
    drain, policy = (
        drain.model_copy(deep=True),
        Policy(Mode.ENFORCE, drain.deadline - drain.started_at),
    )
    gate = evictions.new_gate(node, evictor, "", now, policy, now)
    gate.is_certain = True
    evictions.begin(drain, gate, now, has_hook=hook_follows)
    evictions.record_claim(drain, seen.claim and _deleted(seen.claim, now), now)
    if not gate.profile.deletes_node:  # Karpenter's node is drained whether or not it asks.
        owed = Eviction(drain.instance_id, node.name, "", now, is_owed=True)  # So none lapses.
        for pod in filter(wanted.would_be_drained, seen.pods):
            asks.record(gate, pod, owed, now, len(seen.pods), now)
    gate.closes = True
    gate.holds_node = False
    return drain, replace(seen, node=node)


def _deleted(claim: Claim, now: float) -> Claim:
    """The claim with the time at which it would end if it were deleted now."""
    if claim.kills_at is None and claim.grace is not None:
        return replace(claim, kills_at=now + claim.grace)
    return claim
