"""Which pods get a successor, and for how long one is waited for. Keeps the record of that."""

from lastcall.drain.context import Context
from lastcall.drain.model.observed import Pod, Surroundings, Workload
from lastcall.drain.model.record import MAX_TEXT, Drain, Replacement
from lastcall.drain.pods import callers, judging, successors
from lastcall.drain.pods.verdicts import Action, Judged

_AUTOSCALER_REACTS_IN = 30.0
_BUDGET_RECOVERS_IN = 60.0


def can_wait(context: Context, pod: Pod) -> bool:
    """Whether another pod is worth waiting for."""
    drain = context.drain
    return not (
        drain.is_forcing(pod.title) or drain.instance.node_absent or context.expects_no_successor
    )


def will_replace(context: Context, judged: Judged) -> bool:
    """Whether the pod is to get a successor first, as far as can be told."""
    drain, pod, around = context.drain, judged.pod, context.seen.around(judged.pod)
    if judged.verdict.action is not Action.EVICT or drain.why_no_successor(pod):
        return False
    if not (pod.is_live and can_wait(context, pod)):
        return False
    if pod.detached:
        return True
    if not pod.ready or drain.state_of(pod).unlisting is not None:
        return False
    if successors.reason_against_successor(pod, around, context.settings):
        return False
    return bool(around.unread and not around.workload) or _needs_successor(context, pod, around)


def _needs_successor(context: Context, pod: Pod, around: Surroundings) -> bool:
    drain, peers, now = context.drain, context.peers, context.now
    if around.workload is None or not around.workload.replicas:
        return False
    if not around.services_calling(pod) and (pod.priority < 0 or judging.came_late(drain, pod)):
        return False  # Nobody calls it, and it is meant to give way or has only just begun.
    if now >= last_call_at(context, pod):
        return True
    if successors.blocking_budget(around):
        return False
    is_held = drain.state_of(pod).refused_for(now) >= _BUDGET_RECOVERS_IN
    return (
        successors.is_indispensable(pod, around, peers)
        or successors.is_wanted(pod, around, peers, context.settings)
        or (is_held and any(budget.allowed < 1 for budget in around.budgets))
        # Evicted, it might find no room, and be missing for hours.
        or context.departure.may_stand_by(now)
    )


def last_call_at(context: Context, pod: Pod) -> float:
    """When a pod whose eviction is refused needs its successor, to have it before it is deleted."""
    if context.drain.orders.forcing_budgets and context.drain.state_of(pod).refusal:
        return 0.0
    lag = callers.lag(pod, context.seen.around(pod), context.settings)[1]
    return context.order.overruled_at(pod) - lag - context.settings.replacement_wait


def latest_end(context: Context, pod: Pod) -> float:
    """When a wait for another pod ends. It leaves the lag its time, or half of what there is."""
    stop_at = min(context.order.stop_times[pod.uid], context.order.overruled_at(pod))
    lag = callers.lag(pod, context.seen.around(pod), context.settings)[1] - pod.pre_stop
    return stop_at - max(0.0, min(lag, (stop_at - context.departure.due_from) / 2))


def wait_for_successor(context: Context, pod: Pod) -> float | None:
    """Until when to wait, or None once the wait is over."""
    around = context.seen.around(pod)
    failure = around.workload.failure if around.workload else ""
    return _wait(context, pod, pod.workload_title, failure)


def wait_for_turn(context: Context, pod: Pod) -> float | None:
    """Waits likewise for the replicas that went before it, whose stop may make room for them."""
    tried = context.drain.progress.replacements.get(pod.workload_title)
    has_waited = tried and tried.is_last_try and tried.given_up
    if has_waited and not context.peers.replicas(pod, context.seen.around(pod)).is_stopping:
        return None
    return _wait(context, pod, _turn_key(pod), "")


def give_last_try(context: Context, pod: Pod) -> None:
    """Waits once more, for the successor of a workload's last pod, or for one that came late."""
    drain, around = context.drain, context.seen.around(pod)
    replacement = drain.progress.replacements.get(pod.workload_title)
    if not (replacement and replacement.given_up and around.workload) or replacement.is_last_try:
        return
    if around.unread or successors.reason_against_successor(pod, around, context.settings):
        return
    replicas = context.peers.replicas(pod, around)
    is_last = replicas.serving == 1 < around.workload.replicas and not replicas.detached
    has_come_late = pod.detached is not None and replicas.attached >= around.workload.replicas
    if pod.ready and (is_last or has_come_late):
        replacement.given_up, replacement.since, replacement.is_last_try = "", context.now, True


def record_size(context: Context, pod: Pod) -> None:
    """Records the most replicas that were seen, where no owner says how many there should be."""
    workload = context.seen.around(pod).workload
    if workload is not None and workload.kind == "Service":
        new = Replacement(since=context.now)
        turns = context.drain.progress.replacements.setdefault(_turn_key(pod), new)
        turns.size = max(turns.size, workload.replicas)


def wanted_replicas(drain: Drain, pod: Pod, workload: Workload) -> int:
    turns = drain.progress.replacements.get(_turn_key(pod))
    return turns.size if turns and workload.kind == "Service" else workload.replicas


def record_progress(drain: Drain, pod: Pod, now: float) -> None:
    """Starts the waits of the pod's workload anew."""
    for key in (pod.workload_title, _turn_key(pod)):
        if replacement := drain.progress.replacements.get(key):
            replacement.since = now


def forget_waits(drain: Drain, pod: Pod) -> None:
    """Has the waits of the pod's workload begin afresh, once the pod no longer stays."""
    for key in (pod.workload_title, _turn_key(pod)):
        drain.progress.replacements.pop(key, None)


def give_up(drain: Drain, key: str, cause: str, now: float) -> None:
    """Ends the wait. That is no disruption: what the pod's stop then harms is one."""
    drain.progress.replacements.setdefault(key, Replacement(since=now)).given_up = cause[
        : MAX_TEXT // 2
    ]
    text = f"Gave up waiting for a new pod of {key}: {cause}"
    drain.note(now, text, "NoSuccessor", warning=True)


def record_launch(context: Context) -> None:
    if context.seen.launching:
        context.drain.progress.launch_seen_at = context.now


def _turn_key(pod: Pod) -> str:
    return f"{pod.workload_title} (one at a time)"


def _wait(context: Context, pod: Pod, key: str, failure: str) -> float | None:
    """Starts, prolongs or gives up a wait, and returns its end. Progress starts it anew."""
    drain, now, around = context.drain, context.now, context.seen.around(pod)
    replacement = drain.progress.replacements.setdefault(key, Replacement(since=now))
    if replacement.given_up:
        return None
    if around.workload and key not in context.reviewed:
        context.reviewed.add(key)
        _notice_progress(context, replacement, pod, around)
        failure = failure or _notice_failure(context, replacement, pod, around)
    until = context.wait_ends(replacement.since, context.settings.replacement_wait)
    until = min(until, latest_end(context, pod))
    if not context.is_due or (not failure and now < until):
        return until
    give_up(drain, key, failure or around.unread or "none was ready in time", now)
    return None


def _notice_progress(
    context: Context, replacement: Replacement, pod: Pod, around: Surroundings
) -> None:
    peers, replicas = context.peers, context.peers.replicas(pod, around)
    assert around.workload is not None
    is_coming = (
        replicas.staying > replacement.ready_elsewhere
        or replicas.available_at is not None
        or replicas.is_stopping
        or callers.has_other_starting_target(pod, around)
        or (context.seen.launching and bool(replicas.without_node))
        # A pod that has its successor will make room for the next.
        or any(
            other.uid != pod.uid and peers.has_successor(other, around)
            for other in around.workload.pods
            if other.uid in replicas.later and not peers.stranded(other, around)
        )
    )
    replacement.ready_elsewhere = replicas.staying
    if is_coming:
        replacement.since = context.now
    if replicas.available_at is not None:
        context.plan.expect(replicas.available_at)


def _notice_failure(
    context: Context, replacement: Replacement, pod: Pod, around: Surroundings
) -> str:
    """Times a successor that fits on no node. Returns why none will come, once that is plain."""
    now, replicas = context.now, context.peers.replicas(pod, around)
    if any(judged.came_back and judged.pod.uid in replicas.uids for judged in context.pods):
        return "its successor came to the same node"
    # An autoscaler answers a lack of room, and not every autoscaler's launches can be seen.
    stuck = [
        other.unschedulable
        for other in replicas.without_node
        if other.unschedulable and not other.lacks_room and other.owner_uid == pod.owner_uid
    ]
    # A node that was launched needs minutes to join.
    is_joining = (
        now < (context.drain.progress.launch_seen_at or 0) + context.settings.replacement_wait
    )
    if not stuck or is_joining or replicas.is_stopping:
        replacement.unschedulable_since = None
        return ""
    replacement.unschedulable_since = replacement.unschedulable_since or now
    if now < replacement.unschedulable_since + _AUTOSCALER_REACTS_IN:
        return ""
    return f"its successor fits on no node, and none is being launched ({stuck[0]})"
