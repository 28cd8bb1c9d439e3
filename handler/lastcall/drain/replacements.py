"""Which pods get a successor, and for how long it is waited for. Keeps the record of that."""

import math

from lastcall.drain import disruptions, twins, urgency
from lastcall.drain.context import Context
from lastcall.drain.observed import Pod, Surroundings, TargetHealth
from lastcall.drain.record import MAX_TEXT, Drain, Replacement, Unlisting
from lastcall.drain.residents import CAME_BACK, Judged
from lastcall.drain.verdicts import Action

_AUTOSCALER_REACTS_IN = 30.0
_LACK_OF_ROOM = ("Insufficient", "Too many pods")  # In the scheduler's words.
_REMEDY = "See why with `kubectl describe` on the workload's newest pod, or raise ReplacementWait"


def key_of(pod: Pod) -> str:
    """Names the pod's Deployment, whether or not that could be read."""
    name = (pod.owner_name or pod.name).removesuffix(f"-{pod.labels.get('pod-template-hash')}")
    return f"Deployment {pod.namespace}/{name}"


def will_replace(context: Context, judged: Judged) -> bool:
    """Whether the pod is to get a successor first, as far as can be told."""
    drain, pod, around = context.drain, judged.pod, context.seen.around(judged.pod)
    if judged.verdict.action is not Action.EVICT or is_given_up(drain, pod):
        return False
    if drain.is_forcing(pod.title) or drain.node_absent or context.expects_no_successor:
        return False
    if not pod.is_live:
        return False
    if pod.detached:
        return True
    if around.unread:
        return (
            pod.ready and twins.reason_against_twin(pod, around, context.settings) == around.unread
        )
    is_needed = twins.reason_to_replace(pod, around, context.seen.leaving, context.settings) or (
        # Evicted, it might find no room, and be missing for hours.
        urgency.may_stand_by(drain, context.now) and pod.is_serving and around.workload
    )
    return bool(is_needed) and not twins.reason_against_twin(pod, around, context.settings)


def is_given_up(drain: Drain, pod: Pod) -> bool:
    replacement = drain.replacements.get(key_of(pod))
    return replacement is not None and bool(replacement.given_up)


def is_refused(drain: Drain, pod: Pod) -> bool:
    replacement = drain.replacements.get(key_of(pod))
    return replacement is not None and replacement.refused


def wait_for_successor(context: Context, pod: Pod, latest: float) -> float | None:
    """Until when to wait, or None once the wait is over. Each sign of progress starts it anew."""
    drain, now, around = context.drain, context.now, context.seen.around(pod)
    replacement = drain.replacements.setdefault(key_of(pod), Replacement(since=now))
    if replacement.given_up:
        return None
    _notice_progress(context, replacement, around)
    until = min(context.wait_ends(replacement.since, context.settings.replacement_wait), latest)
    if not context.is_due:
        return until
    cause = _evident_failure(context, replacement, pod)
    if cause is None and now >= until:
        cause = around.unread or "none was ready in time"
    if cause is None:
        return until
    give_up(drain, key_of(pod), cause, now)
    return None


def give_up(drain: Drain, workload: str, cause: str, now: float, *, refused: bool = False) -> None:
    replacement = drain.replacements.setdefault(workload, Replacement(since=now))
    replacement.given_up, replacement.refused = cause[: MAX_TEXT // 2], refused
    text = f"Gave up replacing the pods of {workload}: {cause}"
    if drain.is_due(now):
        disruptions.record_given_up(drain, workload, text, _REMEDY, now, "NoSuccessor")
    else:
        drain.note(now, text, "NoSuccessor", warning=True)


def expect_detachment(drain: Drain, pod: Pod) -> None:
    """Is saved before the write, so that no detached pod is ever forgotten."""
    if pod.uid not in drain.detached:
        drain.detached.append(pod.uid)


def record_detached(drain: Drain, workload: str, now: float) -> None:
    if replacement := drain.replacements.get(workload):
        replacement.since = now


def unlisting_of(drain: Drain, pod: Pod, now: float) -> Unlisting:
    return drain.unlisted.setdefault(pod.uid, Unlisting(seen_at=now))


def record_left(unlisting: Unlisting, now: float) -> None:
    unlisting.left_at = now


def record_recount(drain: Drain, pod: Pod, now: float) -> None:
    unlisting_of(drain, pod, now).recounted = True


def quiet_at(drain: Drain, pod: Pod) -> float:
    """From when an unlisted pod can be told to stop. Its preStop hook covers a part of the lag."""
    unlisting = drain.unlisted.get(pod.uid)
    if unlisting is None or unlisting.left_at is None or pod.detached is None:
        return math.inf
    return unlisting.left_at + (pod.detached.lag or 0.0) - pod.pre_stop


def forget_ended(context: Context) -> None:
    drain, live = context.drain, {pod.uid: pod for pod in context.seen.pods if pod.is_live}
    drain.detached = [uid for uid in drain.detached if uid in live]
    drain.unlisted = {
        uid: known for uid, known in drain.unlisted.items() if uid in live and live[uid].is_unlisted
    }


def record_launch(context: Context) -> None:
    if context.seen.launching:
        context.drain.launch_seen_at = context.now


def record_kept_open(drain: Drain, now: float, *, kept_open: bool) -> None:
    if drain.kept_open and not kept_open:
        drain.label_due_at = now
    drain.kept_open = kept_open


def _notice_progress(context: Context, replacement: Replacement, around: Surroundings) -> None:
    if around.workload is None:
        return
    pods, ready = around.workload.pods, len(twins.ready_elsewhere(around, context.seen.leaving))
    states = {state for group in around.ip_groups for state in (group.targets or {}).values()}
    is_coming = (
        ready > replacement.ready_elsewhere
        or TargetHealth.INITIAL in states
        or (context.seen.launching and any(pod.is_live and not pod.node for pod in pods))
        # A pod that has its successor will make room for the next.
        or any(
            pod.is_live and pod.detached and _is_done_waiting(context, pod, around) for pod in pods
        )
    )
    replacement.ready_elsewhere = ready
    if is_coming:
        replacement.since = context.now


def _is_done_waiting(context: Context, pod: Pod, around: Surroundings) -> bool:
    return pod.is_unlisted or (
        twins.has_successor(pod, around, doomed(context))
        and not twins.only_way_in(pod, around, context.seen.leaving)
    )


def doomed(context: Context) -> set[str]:
    """The pods that will die with this node."""
    return {judged.pod.uid for judged in context.pods if not judged.blocks}


def _evident_failure(context: Context, replacement: Replacement, pod: Pod) -> str | None:
    workload, now = context.seen.around(pod).workload, context.now
    if workload is None:
        return None
    if workload.failure:
        return workload.failure
    returned = {judged.pod.uid for judged in context.pods if judged.verdict.reason == CAME_BACK}
    if any(other.uid in returned for other in workload.pods):
        return "its successor came to the same node"
    # An autoscaler answers a lack of room, and not every autoscaler's launches can be seen.
    stuck = [
        other.unschedulable
        for other in workload.pods
        if other.unschedulable and not any(word in other.unschedulable for word in _LACK_OF_ROOM)
    ]
    # A node that was launched needs minutes to join.
    is_joining = now < (context.drain.launch_seen_at or 0) + context.settings.replacement_wait
    if not stuck or is_joining:
        replacement.unschedulable_since = None
        return None
    replacement.unschedulable_since = replacement.unschedulable_since or now
    if now < replacement.unschedulable_since + _AUTOSCALER_REACTS_IN:
        return None
    return f"its successor fits on no node, and none is being launched ({stuck[0]})"
