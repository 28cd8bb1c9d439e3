"""A cluster that does as a plan asks, for the forecast. Successors are ready at once."""

import math
from collections.abc import Callable
from dataclasses import replace

from lastcall.drain.observed import Endpoint, IpGroup, Observation, Pod, Surroundings, TargetHealth
from lastcall.drain.plan import Plan, Step

ELSEWHERE = "a node that stays"


def after(seen: Observation, plan: Plan, now: float) -> Observation:
    changed = {pod.uid: replace(pod, kill_at=now + pod.grace) for pod in plan.evict + plan.delete}
    changed |= {
        change.pod.uid: replace(change.pod, detached=change.to)
        for change in plan.changes
        if change.step is not Step.RECOUNT
    }
    seen = _with_each_pod(seen, lambda pod: changed.get(pod.uid, pod))
    for change in plan.changes:
        if change.step is Step.DETACH:
            seen = _with_successor(seen, change.pod)
    return seen


def at(seen: Observation, now: float) -> Observation:
    """Without the pods whose grace period is over. Those that had no successor get one now."""
    gone = [pod for pod in seen.pods if (pod.kill_at or math.inf) <= now]
    seen = replace(seen, pods=tuple(pod for pod in seen.pods if pod not in gone))
    for pod in gone:
        if not pod.detached:
            seen = _with_successor(seen, pod)
    return seen


def with_ways_in(seen: Observation) -> Observation:
    """Each Local Service has a ready pod on a node that stays."""
    other = Endpoint(ELSEWHERE, ELSEWHERE)
    services = (replace(one, ready=tuple({*one.ready, other})) for one in seen.services)
    return replace(seen, services=tuple(services))


def with_generous_budgets(seen: Observation) -> Observation:
    return _with_each(seen, lambda around: replace(around, budgets=()))


def _with_successor(seen: Observation, pod: Pod) -> Observation:
    uid = f"after {pod.uid}"
    successor = replace(pod, uid=uid, node=ELSEWHERE, addresses=(uid,), detached=None, kill_at=None)

    def register(group: IpGroup) -> IpGroup:
        targets = group.targets
        return replace(group, targets=targets and {**targets, uid: TargetHealth.HEALTHY})

    def add(around: Surroundings) -> Surroundings:
        workload = around.workload
        if workload is None or all(other.uid != pod.uid for other in workload.pods):
            return around
        workload = replace(workload, pods=(*workload.pods, successor))
        return replace(around, workload=workload, ip_groups=tuple(map(register, around.ip_groups)))

    services = tuple(
        replace(one, ready=(*one.ready, Endpoint(uid, ELSEWHERE))) if one.selects(pod) else one
        for one in seen.services
    )
    return _with_each(replace(seen, services=services), add)


def _with_each_pod(seen: Observation, change: Callable[[Pod], Pod]) -> Observation:
    pods = tuple(map(change, seen.pods))
    unlisted = {address for pod in pods if pod.is_unlisted for address in pod.addresses}

    def deregister(group: IpGroup) -> IpGroup:
        draining = dict.fromkeys(unlisted.intersection(group.targets or ()), TargetHealth.DRAINING)
        return replace(group, targets=group.targets and {**group.targets, **draining})

    def update(around: Surroundings) -> Surroundings:
        workload = around.workload
        workload = workload and replace(workload, pods=tuple(map(change, workload.pods)))
        return replace(
            around, workload=workload, ip_groups=tuple(map(deregister, around.ip_groups))
        )

    return _with_each(replace(seen, pods=pods), update)


def _with_each(seen: Observation, change: Callable[[Surroundings], Surroundings]) -> Observation:
    return replace(seen, surroundings={uid: change(one) for uid, one in seen.surroundings.items()})
