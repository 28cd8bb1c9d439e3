"""Names the workload behind each pod that matters, and tells its team with Events."""

from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.pod_state import Owner
from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.words import BlockerKind

_ROUTINE_REFUSAL = 30.0  # A budget holds most pods for a moment, until the last one's successor.
_MOST_TOLD = 40  # On each topic.


def notice(drain: Drain, seen: Observation, blockers: Sequence[Blocker], now: float) -> None:
    """Records the owners before their pods can go, and tells those that block the drain."""
    pods = {pod.title: pod for pod in seen.pods}
    blocking = {blocker.subject: blocker for blocker in blockers if blocker.can_be_forced}
    for blocker in blockers:
        if pod := pods.get(blocker.subject):
            blocker.workload = pod.workload_title
    for title, pod in pods.items():
        state = drain.state_of(pod)
        if pod.is_live and (title in blocking or state.exposure or state.is_to_be_forced):
            drain.watch(pod).owner = _owner_of(pod, seen)
    for title, blocker in blocking.items():
        if title in pods and _is_worth_telling(drain, blocker, pods[title], now):
            end = f" It will be stopped at {format_time(blocker.until)}." if blocker.until else ""
            text = f"it waits for {blocker.text}.{end}"
            _warn(drain, blocker.workload, "waits", "BlockingDrain", text, now)
    _notice_handovers(drain, seen, now)


def _notice_handovers(drain: Drain, seen: Observation, now: float) -> None:
    """A workload's handover lasts from its first detached pod until none is left to move."""
    live, handovers = [pod for pod in seen.pods if pod.is_live], drain.progress.handovers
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
        how = "its pod there runs on" if workload in staying else "its pods there were stopped"
        end_handover(drain, workload, how, now)


def end_handover(drain: Drain, workload: str, how: str, now: float) -> None:
    text = f"The handover of {workload} from node {drain.node} has ended: {how}"
    drain.note(now, text, "HandoverEnded", owner=drain.progress.handovers.pop(workload))


def workload_of(drain: Drain, subject: str) -> str:
    """The workload that a disruption's subject is, or belongs to. Empty if there is none."""
    states = list(drain.pods.values())
    return next((state.workload for state in states if subject in (state.pod, state.workload)), "")


def tell_of_harm(drain: Drain, workload: str, kind: str, text: str, now: float) -> None:
    _warn(drain, workload, kind, "DisruptedByDrain", text, now)


def _warn(drain: Drain, workload: str, topic: str, reason: str, text: str, now: float) -> None:
    """Has an Event posted on the workload, once for each topic, so that none hides another."""
    states = list(drain.pods.values())
    owner = next(
        (state.owner for state in states if state.owner and state.workload == workload), None
    )
    told = [key for key in drain.told if key.startswith(f"{topic} ")]
    if owner is not None and f"{topic} {workload}" not in told and len(told) < _MOST_TOLD:
        drain.told.append(f"{topic} {workload}")
        text = f"Node {drain.node} is leaving, and {text}"
        drain.note(now, text, reason, warning=True, owner=owner)


def _is_worth_telling(drain: Drain, blocker: Blocker, pod: Pod, now: float) -> bool:
    if blocker.kind is not BlockerKind.REFUSAL:
        return drain.departure.is_due(now)
    return drain.state_of(pod).refused_for(now) >= _ROUTINE_REFUSAL


def _owner_of(pod: Pod, seen: Observation) -> Owner:
    """Its Deployment or Rollout if that was read, or else its controller, or else the pod."""
    workload = seen.around(pod).workload
    controllers = (owner for owner in pod.owners if owner.get("controller"))
    itself = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    found = (workload.reference if workload else None) or next(controllers, itself)
    return Owner(
        api_version=found.get("apiVersion", ""),
        kind=found.get("kind", ""),
        namespace=pod.namespace,
        name=found.get("name", ""),
        uid=found.get("uid", ""),
    )
