"""Records where a drain stands, and tells the people whom that concerns.

That is its stage and its blockers, how long each blocker has held it, and Kubernetes Events on the
workloads that block the drain or are being moved.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from lastcall.clock import format_time
from lastcall.drain.model.departure import Holder, Phase
from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.pod_state import Owner
from lastcall.drain.model.record import MAX_TEXT, Blocker, Drain, TimeSpent
from lastcall.drain.model.words import BlockerKind, Outcome, Stage
from lastcall.durations import format_duration
from lastcall.text import first_few

MAX_BLOCKERS = 100
BLOCKED = "Blocked"  # The reason of a timeline's entry.
BLOCKED_AFTER = 15 * 60.0

_MOST_TEXT = 160
_MOST_OF_A_KIND = 5
_MOST_BREAKS = 3
_OTHERS = "others"
_STUCK = (BlockerKind.REFUSAL, BlockerKind.ERROR)
# Each pod has one of these for some seconds, and they would crowd out what matters.
_ROUTINE = {
    BlockerKind.POD: "pods to stop",
    BlockerKind.LAG: "traffic to leave pods that have been replaced",
}
_Key = tuple[Stage, BlockerKind | None, str]
_ROUTINE_REFUSAL = 30.0  # A budget holds most pods for a moment, until the last one's successor.
_MOST_TOLD = 40  # On each topic.


def record_blockers(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    """Stores this pass's blockers, and warns once they have held the drain for long."""
    drain.blockers = _worst_first(blockers)[:MAX_BLOCKERS]
    record_waits(drain, blockers, now)
    errors = [blocker.cause for blocker in blockers if blocker.kind is BlockerKind.ERROR]
    if not errors:
        drain.timing.failing_since = None
    elif drain.timing.failing_since is None:
        drain.timing.failing_since = now
        drain.note(now, f"Holding and trying again: {errors[0]}", warning=True)
    if since := blocked_since(drain, now):
        stuck = describe_blockers(what_blocks(drain))
        text = f"Blocked for {format_duration(now - since)}, waiting for {stuck}"
        drain.warn_once(now, "blocked", text, BLOCKED)


def record_stage(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    """Records the first blocker's stage as the drain's stage."""
    if blockers[0].stage != drain.stage:
        drain.stage = blockers[0].stage
        drain.note(now, f"Stage {drain.stage}: waiting for {describe_blockers(blockers)}")


def record_end(drain: Drain, now: float) -> None:
    """Ends the drain's waits. A drain that timed out keeps its blockers, to show what was unmet."""
    drain.stage = Stage.RELEASE
    record_waits(drain, [], now)
    if drain.outcome is not Outcome.TIMED_OUT:
        drain.blockers = []
    for workload in list(drain.progress.handovers):
        _end_handover(drain, workload, f"the drain is over, as {drain.outcome}", now)


def and_more(text: str, others: int) -> str:
    """Returns the text, with the number of the others that it stands for, if there are any."""
    return f"{text}, and {others} more" if others > 0 else text


def _worst_first(blockers: Sequence[Blocker]) -> list[Blocker]:
    """Sorts blockers: first the ones that may last long, and last the pods that await others."""
    return sorted(
        blockers,
        key=lambda blocker: (
            not (blocker.can_be_forced or blocker.kind is BlockerKind.ERROR),
            blocker.kind is BlockerKind.TURN,
        ),
    )


def status(drain: Drain) -> str:
    """Says in a sentence or two whether lastcall holds the node, for what, and until when."""
    holds = {
        Holder.HOOK: "holds this node's instance",
        Holder.GATE: "holds the evictions on this node",
    }.get(drain.departure.holder, "is draining this node")
    if drain.timing.emptied_at:
        holds = "has emptied this node"
    elif drain.gate and drain.gate.released_by and not drain.departure.is_held:
        holds = "lets the evictions on this node through"
    elif not drain.timing.open_ended:
        holds += f", with the deadline {format_time(drain.deadline)}"
    return f"lastcall {holds}. It waits for {describe_blockers(drain.blockers)}"[:MAX_TEXT]


def describe_blockers(blockers: Sequence[Blocker]) -> str:
    """Names the worst blocker, and counts the others."""
    if not blockers:
        return "its first reading of the node's state"
    blockers = grouped(blockers)
    first = _worst_first(blockers)[0]
    others = sum(
        blocker.kind is not BlockerKind.TURN for blocker in blockers if blocker is not first
    )
    return and_more(first.text, others)


def grouped(blockers: Iterable[Blocker]) -> list[Blocker]:
    """Merges the blockers of all pods that the same PodDisruptionBudget or webhook refuses.

    A budget that holds sixty pods is one problem, not sixty.
    """
    groups = defaultdict[object, list[Blocker]](list)
    for place, blocker in enumerate(blockers):
        groups[blocker.refuser or place].append(blocker)
    return list(map(_merged, groups.values()))


def _merged(group: list[Blocker]) -> Blocker:
    first = group[0]
    if len(group) == 1:
        return first
    names = first_few((blocker.subject for blocker in group), 2)
    until = min((blocker.until for blocker in group if blocker.until), default=None)
    return first.model_copy(
        update={
            "subject": first.refuser,
            "text": f"{len(group)} pods ({names}): {first.cause}",
            "until": until,
        }
    )


def record_waits(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    """Adds the time for which each blocker and each stage has held the drain.

    The record changes only when a blocker does, so that a long wait costs no write to the journal.
    """
    now = round(now, 1)
    known = {(wait.stage, wait.kind, wait.subject): wait for wait in drain.waits}
    current = _current(blockers, known)
    workloads = {blocker.refuser or blocker.subject: blocker.workload for blocker in blockers}
    for key, wait in known.items():
        has_changed = key[2] != _OTHERS and current.get(key) != wait.saying
        if wait.since is not None and (key not in current or has_changed):
            lasted = round(max(0.0, now - wait.since), 1)
            if lasted > wait.text_stood:
                wait.text = wait.saying
                wait.text_stood = lasted
            wait.seconds = round(wait.seconds + lasted, 1)
            wait.since = None
            wait.saying = ""
            wait.ended_at = now
    for (stage, kind, subject), text in current.items():
        spent = known.get((stage, kind, subject))
        if not spent:
            spent = TimeSpent(stage=stage, kind=kind, subject=subject, text=text, began_at=now)
            spent.workload = workloads.get(subject, "") if subject else ""
            drain.waits.append(spent)
        if spent.since is None:
            spent.since = now
            spent.saying = text
            if spent.ended_at is not None and now >= spent.ended_at + 1:
                breaks = [*spent.breaks, (spent.ended_at, now)]
                spent.breaks = sorted(breaks, key=lambda span: span[0] - span[1])[:_MOST_BREAKS]


def longest_wait(drain: Drain) -> TimeSpent | None:
    """The blocker that held the drain longest, or the stage if an older record has no blockers."""
    candidates = [wait for wait in drain.waits if wait.kind is not None] or drain.waits
    return max(candidates, key=lambda wait: wait.seconds, default=None)


def blocked_since(drain: Drain, now: float) -> float | None:
    """Since when a refused eviction or an error has held the drain, if long enough for an alarm."""
    if drain.outcome or not any(blocker.kind in _STUCK for blocker in drain.blockers):
        return None
    since = min(
        [now, *(refusal.since for refusal in drain.refusals), drain.timing.failing_since or now]
    )
    return since if now - since >= BLOCKED_AFTER else None


def what_blocks(drain: Drain) -> list[Blocker]:
    """The refused evictions and the errors that hold the drain, grouped by who refuses."""
    return grouped(blocker for blocker in drain.blockers if blocker.kind in _STUCK)


def _current(blockers: Sequence[Blocker], known: Collection[_Key]) -> dict[_Key, str]:
    """The text of each wait behind these blockers. Routine waits, and any surplus, are merged."""
    current: dict[_Key, str] = {}
    counts = Counter(kind for _, kind, _ in known)
    # What a pod's turn waits for mostly has a blocker of its own.
    for blocker in [
        blocker for blocker in blockers if blocker.kind is not BlockerKind.TURN
    ] or blockers:
        stage = blocker.stage
        kind = blocker.kind
        subject = blocker.subject
        text = blocker.text
        if kind in _ROUTINE:
            subject = ""
            text = _ROUTINE[kind]
        elif blocker.refuser:
            subject = blocker.refuser
            text = f"{blocker.refuser}: {blocker.cause}"
        key = stage, kind, subject
        if subject and key not in known and key not in current:
            counts[kind] += 1
            if counts[kind] > _MOST_OF_A_KIND:
                subject = _OTHERS
                text = f"others, such as {text}"
        current.setdefault((stage, None, ""), "")
        current.setdefault((stage, kind, subject), text[:_MOST_TEXT])
    return current


def tell_owners(drain: Drain, seen: Observation, blockers: Sequence[Blocker], now: float) -> None:
    """Records each pod's owner while the pod exists, and warns workloads that block the drain."""
    pods = {pod.title: pod for pod in seen.pods}
    for blocker in blockers:
        if pod := pods.get(blocker.subject):
            blocker.workload = pod.workload_title
    blocking = {
        blocker.subject: blocker
        for blocker in blockers
        if blocker.can_be_forced and blocker.workload
    }
    for title, pod in pods.items():
        state = drain.state_of(pod)
        if pod.is_live and (title in blocking or state.exposure or state.is_to_be_forced):
            drain.watch(pod).owner = _owner_of(pod, seen)
    for title, blocker in blocking.items():
        is_lasting = drain.state_of(pods[title]).refused_for(now) >= _ROUTINE_REFUSAL
        if is_lasting if blocker.kind is BlockerKind.REFUSAL else drain.departure.is_due(now):
            end = f" It will be stopped at {format_time(blocker.until)}." if blocker.until else ""
            warn_workload(
                drain,
                blocker.workload,
                "waits",
                "BlockingDrain",
                f"it waits for {blocker.text}.{end}",
                now,
            )
    _notice_handovers(drain, seen, now)


def _notice_handovers(drain: Drain, seen: Observation, now: float) -> None:
    """Posts an Event when a workload's first pod is detached, and when no pod is left to move."""
    live = [pod for pod in seen.pods if pod.is_live]
    handovers = drain.progress.handovers
    for pod in live:
        if pod.detached and pod.workload_title not in handovers and len(handovers) < _MOST_TOLD:
            owner = handovers[pod.workload_title] = _owner_of(pod, seen)
            text = (
                f"Node {drain.node} is leaving, so lastcall has detached pod {pod.name} from its "
                "ReplicaSet. An extra pod runs until the successor has taken over"
            )
            drain.note(now, text, "HandoverStarted", owner=owner)
    is_emptying = drain.departure.phase is Phase.EMPTYING
    moving = {pod.workload_title for pod in live if pod.detached or is_emptying}
    staying = {pod.workload_title for pod in live}
    for workload in sorted(handovers.keys() - moving):
        how = (
            "its pod on that node keeps running"
            if workload in staying
            else "its pods on that node were stopped"
        )
        _end_handover(drain, workload, how, now)


def _end_handover(drain: Drain, workload: str, how: str, now: float) -> None:
    text = f"The handover of {workload} from node {drain.node} has ended: {how}"
    drain.note(now, text, "HandoverEnded", owner=drain.progress.handovers.pop(workload))


def warn_workload(
    drain: Drain, workload: str, topic: str, reason: str, text: str, now: float
) -> None:
    """Has a warning Event posted on the workload, once for each topic."""
    owners = [
        state.owner
        for state in list(drain.pods.values())
        if state.owner and state.workload == workload
    ]
    key = f"{topic} {workload}"
    told = sum(other.startswith(f"{topic} ") for other in drain.told)
    if owners and key not in drain.told and told < _MOST_TOLD:
        drain.told.append(key)
        drain.note(
            now, f"Node {drain.node} is leaving, and {text}", reason, warning=True, owner=owners[0]
        )


def _owner_of(pod: Pod, seen: Observation) -> Owner:
    """The pod's Deployment or Rollout if that was read, or else its controller, or else the pod."""
    workload = seen.surroundings_of(pod).workload
    controllers = (owner for owner in pod.owners if owner.get("controller"))
    itself = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    reference = (workload.reference if workload else None) or next(controllers, itself)
    return Owner(
        api_version=reference.get("apiVersion", ""),
        kind=reference.get("kind", ""),
        namespace=pod.namespace,
        name=reference.get("name", ""),
        uid=reference.get("uid", ""),
    )
