"""One at a time: no more replicas are down at once than their owner or their budget allows.

This module also times every wait for a new pod, whether that is a successor or the replacement of
the replica that went before. Any sign of progress starts such a wait anew.
"""

from lastcall.drain.handover.step import Handover
from lastcall.drain.model.observed import Pod, Workload
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.record import MAX_TEXT, Drain, Replacement
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import disruptions

_LEAST_QUORUM = 3  # With fewer members, the second one that stops is the last.
_AUTOSCALER_REACTS_IN = 30.0


def await_turn(handover: Handover) -> Wait | None:
    """Holds the pod until the other replicas are back, or gives it its turn and returns None."""
    context = handover.context
    drain = handover.drain
    pod = handover.pod
    workload = handover.workload
    if not (workload and handover.can_wait) or handover.has_successor:
        return None
    if drain.closing.labelled_at and context.seen.has_cut_off_service(pod):
        return None  # Only a new pod brings the Service back.
    wanted = workload.replicas
    if workload.kind == "Service":  # No owner says how many replicas there should be.
        turns = _replacement(drain, _turn_key(pod), handover.now)
        wanted = turns.size = max(turns.size, wanted)
    room = _room(handover, wanted, workload.max_unavailable)
    shared = f"turns of {workload.title}"
    if room is None:
        return None
    if room > context.taken[shared]:
        # A pod that is refused must not keep the others from being asked.
        if not handover.state.refusal:
            context.taken[shared] += 1
            context.plan.limit(pod, shared, room)
            record_progress(drain, pod, handover.now)
        return None
    tried = drain.progress.replacements.get(pod.workload_title)
    has_waited = (
        tried and tried.is_last_try and tried.given_up and not handover.replicas.is_stopping
    )
    if not has_waited and (until := _wait(handover, _turn_key(pod), "")):
        return handover.wait(
            BlockerKind.SUCCESSOR,
            f"the other replicas of {workload.title} to be available, before {pod.title} stops",
            until,
        )
    if workload.kind == "StatefulSet" and workload.replicas >= _LEAST_QUORUM:
        why = f"{pod.title} is stopped while another member of its StatefulSet is still down"
        disruptions.record_unverified(drain, f"the quorum of {workload.title}", handover.now, why)
    return None


def _room(handover: Handover, wanted: int, max_unavailable: int) -> int | None:
    """How many replicas of the pod may stop now, or None if a PodDisruptionBudget decides."""
    replicas = handover.replicas
    down = max(0, wanted - len(replicas.standing | {handover.pod.uid}) - replicas.hopeless)
    if (replicas.serving <= 1 or handover.last_in) and (down or handover.has_other_starting_target):
        return 0
    if handover.surroundings.has_pacing_budget and not handover.drain.orders.forcing_budgets:
        return None
    return min(max_unavailable - down, max(1, replicas.serving - 1))


def is_in_turn(handover: Handover) -> bool:
    """Whether other replicas stay up while this pod stops, counting other leaving nodes too."""
    if not handover.workload:
        return False
    return (
        f"turns of {handover.workload.title}"
        in handover.context.plan.limits.get(handover.pod.uid, ())
        or handover.surroundings.has_pacing_budget
        or handover.has_successor
    )


def share_budgets(handover: Handover) -> None:
    """Keeps the drains of one pass from together taking more pods than a budget allows.

    An eviction in a dry run takes nothing from a budget, so the API server cannot do that sum.
    """
    for budget in handover.surroundings.budgets:
        if (room := handover.room_in(budget)) >= 1:
            handover.context.plan.limit(handover.pod, f"budget {budget.title}", room)


def share_endpoints(handover: Handover) -> None:
    """Keeps the drains of one pass from together taking all the pods of a Service."""
    if is_in_turn(handover) and not handover.surroundings.has_spent_budget:
        for way in handover.stranded:
            handover.context.plan.limit(handover.pod, way.name, max(1, len(way.nodes) - 1))


def await_budget(handover: Handover) -> Wait | None:
    """Holds the pod back if its PodDisruptionBudget counts a pod that has left its Services.

    The budget shows that false room for a moment, each time the kubelet reports the other pod
    ready.
    """
    for budget in handover.surroundings.budgets:
        if handover.spare_in(budget) < 1:
            return handover.wait(
                BlockerKind.TURN,
                f"{handover.pod.title}, which must wait for another pod of budget {budget.title}",
                handover.stop_at,
            )
    return None


def wait_ends(handover: Handover) -> float | None:
    """Until when to wait for the pod's successor, or None once that wait is over."""
    return _wait(
        handover,
        handover.pod.workload_title,
        handover.workload.failure if handover.workload else "",
    )


def latest_end(handover: Handover) -> float:
    """The latest end of any wait for another pod.

    It leaves time for the pod's traffic to stop, or else half of the time that is left.
    """
    stop_at = min(handover.stop_at, handover.overruled_at)
    lag = handover.lag.seconds - handover.pod.pre_stop
    return stop_at - max(0.0, min(lag, (stop_at - handover.context.departure.due_from) / 2))


def give_last_try(handover: Handover) -> None:
    """Restarts, once, a wait for a new pod that was given up.

    That is done for a workload's last pod, or when the new pod has come late.
    """
    pod = handover.pod
    workload = handover.workload
    replacement = handover.drain.progress.replacements.get(pod.workload_title)
    if (
        not (replacement and replacement.given_up and workload)
        or replacement.is_last_try
        or handover.surroundings.unread
        or handover.reason_against_successor
    ):
        return
    replicas = handover.replicas
    is_last = replicas.serving == 1 < workload.replicas and not replicas.detached
    has_come_late = pod.detached and replicas.attached >= workload.replicas
    if pod.ready and (is_last or has_come_late):
        replacement.given_up = ""
        replacement.since = handover.now
        replacement.is_last_try = True


def record_progress(drain: Drain, pod: Pod, now: float) -> None:
    """Restarts the clock of each wait for a new pod of this pod's workload."""
    for key in (pod.workload_title, _turn_key(pod)):
        if replacement := drain.progress.replacements.get(key):
            replacement.since = now


def forget_waits(drain: Drain, pod: Pod) -> None:
    """Forgets the waits for a new pod of this pod's workload, so that later waits begin afresh."""
    for key in (pod.workload_title, _turn_key(pod)):
        drain.progress.replacements.pop(key, None)


def give_up(drain: Drain, key: str, cause: str, now: float) -> None:
    """Ends the wait for a workload's new pod.

    That is no disruption in itself. Only the harm that the old pod's stop then does is recorded.
    """
    _replacement(drain, key, now).given_up = cause[: MAX_TEXT // 2]
    drain.note(now, f"Gave up waiting for a new pod of {key}: {cause}", "NoSuccessor", warning=True)


def _turn_key(pod: Pod) -> str:
    return f"{pod.workload_title} (one at a time)"


def _replacement(drain: Drain, key: str, now: float) -> Replacement:
    return drain.progress.replacements.setdefault(key, Replacement(since=now))


def _wait(handover: Handover, key: str, failure: str) -> float | None:
    """Starts, prolongs or gives up a wait for a new pod. Returns its end, or None if it is over."""
    context = handover.context
    replacement = _replacement(handover.drain, key, handover.now)
    if replacement.given_up:
        return None
    if handover.workload and key not in context.reviewed:
        context.reviewed.add(key)
        _notice_progress(handover, replacement, handover.workload)
        failure = failure or _notice_failure(handover, replacement)
    until = min(
        context.wait_ends(replacement.since, handover.settings.replacement_wait),
        latest_end(handover),
    )
    if not context.is_due or (not failure and handover.now < until):
        return until
    give_up(
        handover.drain,
        key,
        failure or handover.surroundings.unread or "no new pod was ready in time",
        handover.now,
    )
    return None


def _notice_progress(handover: Handover, replacement: Replacement, workload: Workload) -> None:
    """Restarts the wait if there is any sign that a new pod is coming."""
    replicas = handover.replicas
    detached = (
        handover.of_replica(other)
        for other in workload.pods
        if other.uid in replicas.later and other.uid != handover.pod.uid
    )
    if (
        replicas.staying > replacement.ready_elsewhere
        or replicas.available_at
        or replicas.is_stopping
        or handover.has_other_starting_target
        or (handover.context.seen.launching and replicas.without_node)
        # A pod that has its successor will make room for the next.
        or any(not other.stranded and other.has_successor for other in detached)
    ):
        replacement.since = handover.now
    replacement.ready_elsewhere = replicas.staying
    handover.expect(replicas.available_at or 0.0)


def _notice_failure(handover: Handover, replacement: Replacement) -> str:
    """Times a new pod that fits on no node. Returns why no pod will come, once that is plain."""
    now = handover.now
    replicas = handover.replicas
    if any(
        judged.came_back and judged.pod.uid in replicas.uids for judged in handover.context.pods
    ):
        return "its successor was scheduled on the same node"
    # An autoscaler answers a lack of room, and not every autoscaler's launches can be seen.
    stuck = [
        other.unschedulable
        for other in replicas.without_node
        if other.unschedulable
        and not other.lacks_room
        and other.owner_uid == handover.pod.owner_uid
    ]
    # A node that was launched needs minutes to join.
    is_joining = (
        now < (handover.drain.progress.launch_seen_at or 0) + handover.settings.replacement_wait
    )
    if not stuck or is_joining or replicas.is_stopping:
        replacement.unschedulable_since = None
        return ""
    replacement.unschedulable_since = replacement.unschedulable_since or now
    if now < replacement.unschedulable_since + _AUTOSCALER_REACTS_IN:
        return ""
    return f"its successor fits on no node, and no node is being launched ({stuck[0]})"
