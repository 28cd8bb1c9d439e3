"""What cluster-autoscaler may have evicted before lastcall saw it. No record can vouch for that."""

from collections.abc import Sequence

from lastcall.drain import disruptions, marks
from lastcall.drain.observed import Node, Pod
from lastcall.drain.record import Drain

EARLIER = "the pods that it evicted before lastcall looked"
_HOOK_FOLLOWS_WITHIN = 30.0  # Of its last eviction.
_MOST = 20


def notice_pods(drain: Drain, node: Node | None, pods: Sequence[Pod], now: float) -> None:
    """Is called before the pods are tracked, while the record is still as the last pass left it."""
    if node is None or not marks.is_autoscalers(node):
        return
    if drain.autoscaler_seen_at is None:
        drain.autoscaler_seen_at = now
        was_followed = drain.residents is not None
        has_begun = any(pod.evicted and pod.uid not in drain.stopping for pod in pods)
        if not was_followed and (has_begun or drain.hook is not None):
            _record(drain, EARLIER, now)
    listed = {pod.uid for pod in pods}
    for uid, exposure in drain.exposures.items():
        if uid not in listed and not exposure.stopping and any(disruptions.harms_of(exposure)):
            _record(drain, exposure.pod, now)


def notice_hook(drain: Drain, now: float) -> None:
    """One that comes on the heels of the first look shows that the autoscaler was done by then."""
    seen_at = drain.autoscaler_seen_at
    if seen_at is None or now > seen_at + _HOOK_FOLLOWS_WITHIN:
        return
    if drain.workloads_gone_at is not None and drain.workloads_gone_at <= seen_at:
        _record(drain, EARLIER, now)


def summary(drain: Drain) -> str:
    what = ", ".join(drain.unvouched)
    return f"cluster-autoscaler got there first, so lastcall cannot vouch for {what}"


def _record(drain: Drain, what: str, now: float) -> None:
    if what not in drain.unvouched and len(drain.unvouched) < _MOST:
        drain.unvouched.append(what)
        text = (
            f"cluster-autoscaler got there first, so lastcall cannot vouch for {what}. "
            "Raise its --node-delete-delay-after-taint: `lastcall doctor` names a value"
        )
        drain.note(now, text, "AutoscalerWasFirst", warning=True)
