"""The record of how far a pod has left its Services, and the lag that is still open."""

from collections.abc import Sequence
from enum import StrEnum

from lastcall.drain.context import Context
from lastcall.drain.model.observed import IpGroup, Pod, Service, Surroundings, TargetHealth
from lastcall.drain.model.plan import Change
from lastcall.drain.model.record import MAX_TEXT, Drain, Target, Unlisting
from lastcall.drain.pods import callers
from lastcall.drain.pods.peers import WayIn

_FEW = 3


class Means(StrEnum):
    READINESS = "readiness"  # For kube-proxy, and for proxies in the cluster.
    LABEL = "label"  # For `ip` targets, whose controller keeps an unready pod.
    DEREGISTRATION = "deregistration"  # The same, where no label is free. It may not last.
    ANY = "any means"
    EARLY = "any means that covers all its lags"  # That matters only until the node must go.


def why_refused(drain: Drain, pod: Pod, means: Means) -> str:
    return drain.refused_means.get(pod.uid, {}).get(means, "")


def service_of(group: IpGroup, around: Surroundings) -> Service:
    return next(service for service in around.services if service.title == group.service)


def open_lag(context: Context, pod: Pod, around: Surroundings) -> callers.Lag:
    """A Service that could still send the pod requests after it has stopped, and its lag."""
    settings, stops_at = context.settings, context.now + pod.pre_stop
    unlisting = context.drain.unlisted.get(pod.uid) or Unlisting(seen_at=context.now)
    is_out = pod.set_unready or pod.is_relabelled
    out_since = min(unlisting.out_since or context.now, context.now) if is_out else context.now
    lags = [
        (service.title, settings.endpoint_lag)
        for service in callers.proxied(pod, around)
        if stops_at
        < settings.endpoint_lag + (out_since if _has_left(pod, service) else context.now)
    ]
    for group in around.ip_groups:
        lag = callers.group_lag(group, settings)
        if is_in(pod, group, around) and callers.states_of(pod, group) != [TargetHealth.INITIAL]:
            left_at = context.now
        elif unlisting.lag or callers.states_of(pod, group):
            left_at = unlisting.left_at or context.now
        else:
            continue
        if stops_at < left_at + lag:
            lags.append((group.service, lag))
    return callers.longest(lags)


def is_in(pod: Pod, group: IpGroup, around: Surroundings) -> bool:
    """Whether the group has yet to drop the pod. One that we cannot see goes by the label."""
    if group.targets is None:
        return not pod.has_left(service_of(group, around).selector)
    return callers.is_target(pod, group)


def begin(drain: Drain, pod: Pod, lag: float, now: float) -> Unlisting:
    """The record of a pod that is being unlisted. It is made if there is none."""
    if pod.uid not in drain.unlisted:
        drain.unlisted[pod.uid] = Unlisting(seen_at=now)
        drain.note(now, f"Taking {pod.title} out of its Services")
    unlisting = drain.unlisted[pod.uid]
    unlisting.lag = max(unlisting.lag, lag)
    return unlisting


def begin_again(unlisting: Unlisting, now: float) -> None:
    unlisting.seen_at = now


def record_change(drain: Drain, change: Change, now: float) -> Unlisting:
    """Records a step that the pod's budget has allowed."""
    unlisting = begin(drain, change.pod, change.lag, now)
    unlisting.relies_on = unlisting.relies_on or list(change.relies_on)
    unlisting.only_groups |= change.only_groups
    return unlisting


def record_withdrawal(unlisting: Unlisting, successor: Pod, pod: Pod) -> None:
    unlisting.pod = successor.title
    unlisting.in_place_of = pod.uid


def record_node_out(
    drain: Drain, change: Change, targets: dict[str, list[Target]], now: float
) -> None:
    """Records that a successor's node has left the balancers of a Local Service."""
    unlisting = begin(drain, change.pod, change.lag, now)
    if not unlisting.node_taken_out:
        unlisting.left_at = now
    unlisting.node_taken_out = targets


def record_out(unlisting: Unlisting, now: float) -> None:
    """Records a write that took the pod out."""
    unlisting.out_since = now


def look(unlisting: Unlisting, pod: Pod, around: Surroundings, now: float) -> None:
    """Starts a lag anew for a pod that its kubelet or a controller has put back."""
    services = [service for service in callers.proxied(pod, around) if _has_left(pod, service)]
    if not services:
        unlisting.out_since = None
    elif unlisting.out_since is None or any(service.lists(pod) for service in services):
        unlisting.out_since = now
    states = {state for group in around.ip_groups for state in callers.states_of(pod, group)}
    if states - {TargetHealth.INITIAL, TargetHealth.DRAINING}:
        unlisting.left_at = None


def few_peers(pod: Pod, ways: Sequence[WayIn]) -> tuple[str, ...]:
    """The other endpoints of its smallest Service, if all might be lost between two looks."""
    others = min((way.nodes.keys() - {pod.uid} for way in ways), key=len, default=set())
    return tuple(sorted(others)) if len(others) <= _FEW else ()


def has_kept_a_peer(unlisting: Unlisting, ways: Sequence[WayIn]) -> bool:
    """Whether one that it relied on still serves. If not, there may have been a gap."""
    relied_on = unlisting.relies_on
    return not relied_on or any(uid in way.nodes for way in ways for uid in relied_on)


def record_left(unlisting: Unlisting, now: float) -> None:
    unlisting.left_at = unlisting.left_at or now


def expect_deregistration(unlisting: Unlisting, pod: Pod, group: IpGroup) -> None:
    """Records the targets before they are deregistered, so that the pod can be put back."""
    listed = [target for address in pod.addresses for target in group.as_listed.get(address, ())]
    unlisting.taken_out[group.id] = listed


def end(drain: Drain, pod: Pod, now: float) -> None:
    if drain.unlisted.pop(pod.uid, None):
        drain.note(now, f"Put {pod.title} back into its Services")


def record_refusal(drain: Drain, pod: Pod, means: Means, cause: str, now: float) -> None:
    drain.refused_means.setdefault(pod.uid, {})[means] = cause[: MAX_TEXT // 2]
    text = f"Cannot take {pod.title} out of its Services by {means}: {cause}"
    drain.warn_once(now, f"no {means}", text, "NotUnlisted")


def forget_ended(context: Context) -> None:
    drain, live = context.drain, {pod.uid for pod in context.seen.pods if pod.is_live}
    # A withdrawn successor is removed by its ReplicaSet once that has the other pod back.
    given_back = {pod.uid for pod in context.seen.pods if pod.is_live and not pod.detached}
    live |= {
        uid
        for uid, unlisting in drain.unlisted.items()
        if unlisting.in_place_of and unlisting.in_place_of not in given_back
    }
    drain.unlisted = {uid: unlisting for uid, unlisting in drain.unlisted.items() if uid in live}
    drain.refused_means = {
        uid: causes for uid, causes in drain.refused_means.items() if uid in live
    }


def _has_left(pod: Pod, service: Service) -> bool:
    return pod.has_left(service.selector) or (pod.set_unready and not service.lists_unready)
