"""What may have been harmed unseen. No record can vouch for that, so it is never `clean`."""

from collections.abc import Sequence

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node, Observation, Pod
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.pods.verdicts import Judged

EARLIER = "the pods that were stopped before lastcall looked"
BLIND = "the node, which it could not look at"
_HOOK_FOLLOWS_WITHIN = 30.0  # Of cluster-autoscaler's last eviction.
_MOST = 20


def notice_pods(drain: Drain, seen: Observation, pods: Sequence[Judged], now: float) -> None:
    """Records what others may have done to the pods before the first look."""
    node = seen.node
    is_autoscalers = node is not None and marks.is_autoscalers(node)
    is_new_to_autoscaler = is_autoscalers and drain.progress.autoscaler_seen_at is None
    if is_new_to_autoscaler:
        drain.progress.autoscaler_seen_at = now
    if drain.closing.residents is None and node is not None and not drain.departure.gate:
        has_begun = any(
            judged.blocks
            and judged.pod.evicted
            and judged.pod.kill_at
            and not drain.state_of(judged.pod).is_stopping
            for judged in pods
        )
        if is_autoscalers:
            has_begun |= is_new_to_autoscaler and drain.departure.is_held
            has_begun |= bool(seen.stopped_earlier)
        else:
            has_begun |= _may_have_been_drained(node, seen, pods)
        if has_begun:
            record(drain, EARLIER, now)


def record_pod(drain: Drain, title: str, now: float, why: str) -> None:
    """Records a doubt about a pod, unless a disruption tells of that pod already."""
    if all(disruption.subject != title for disruption in drain.disruptions):
        record(drain, title, now, why)


def notice_change_of_peers(drain: Drain, pod: Pod, now: float) -> None:
    why = "the other pods of its Service were all replaced while it was unlisted"
    record(drain, f"the Service of {pod.title}", now, why)


def notice_hook(drain: Drain, now: float) -> None:
    """One that comes on the heels of the first look shows that the autoscaler was done by then."""
    seen_at = drain.progress.autoscaler_seen_at
    if seen_at is None or drain.departure.gate or now > seen_at + _HOOK_FOLLOWS_WITHIN:
        return
    if drain.progress.workloads_gone_at is not None and drain.progress.workloads_gone_at <= seen_at:
        record(drain, EARLIER, now)


def withdraw(drain: Drain, pod: str, now: float) -> None:
    if pod in drain.unvouched:
        drain.unvouched.remove(pod)
        drain.note(now, f"{pod} had ended by itself, as its evictor was still asking for it")


def record_blindness(drain: Drain) -> None:
    drain.unvouched.append(BLIND)


def summary(drain: Drain) -> str:
    first = "cluster-autoscaler got there first, so " if _was_autoscaler_first(drain) else ""
    return f"{first}lastcall cannot vouch for {', '.join(drain.unvouched)}"


def saw_everything(drain: Drain) -> bool:
    """Whether its disruptions are all that there were."""
    if drain.unvouched or drain.outcome is Outcome.OBSERVED:
        return False
    if drain.outcome is Outcome.CALLED_OFF or not drain.departure.was_in_service:
        return True
    if drain.node is None:
        return drain.instance.node_absent and not drain.instance.dead
    return drain.outcome is not Outcome.NO_NODE and drain.closing.residents is not None


def _was_autoscaler_first(drain: Drain) -> bool:
    return drain.progress.autoscaler_seen_at is not None and not drain.departure.gate


def _may_have_been_drained(node: Node, seen: Observation, pods: Sequence[Judged]) -> bool:
    """Whether someone else has cordoned it, and no pod is left that a drain would have taken."""

    def would_have_gone(judged: Judged) -> bool:
        pod, around = judged.pod, seen.around(judged.pod)
        is_unprotected = pod.owner_kind is None or (around.workload and not around.budgets)
        return judged.is_workload and pod.is_live and bool(is_unprotected)

    return marks.is_cordoned_by_others(node) and not any(map(would_have_gone, pods))


def record(drain: Drain, what: str, now: float, why: str = "") -> None:
    if what in drain.unvouched or len(drain.unvouched) >= _MOST:
        return
    drain.unvouched.append(what)
    if _was_autoscaler_first(drain) and not why:
        text = (
            f"cluster-autoscaler got there first, so lastcall cannot vouch for {what}. "
            "Turn the gate on, or raise its --node-delete-delay-after-taint: see `lastcall doctor`"
        )
        drain.note(now, text, "AutoscalerWasFirst", warning=True)
    else:
        text = f"lastcall cannot vouch for {what}, as {why or 'someone else got there first'}"
        drain.note(now, text, "Unverified", warning=True)
