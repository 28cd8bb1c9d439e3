"""When a new instance may go into service, and when its launch is abandoned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lastcall.drain.model.observed import Group, Node, Pod
from lastcall.drain.model.reminders import Launch
from lastcall.durations import format_duration
from lastcall.settings import Settings

WAITING = "Pending:Wait"
_SETTLES_IN = 3.0  # Most DaemonSets make their pods only once the Node is ready.
_BLIND_FOR = 120.0  # An outage of ours must not hold up a scale-out for longer.
_LONGEST_GAP = 180.0  # Between two looks. The API server may have been down for that long.


@dataclass(frozen=True)
class Ending:
    result: Literal["CONTINUE", "ABANDON"]
    reason: str
    warning: bool = True


@dataclass(frozen=True)
class Rollout:
    """A group that is replacing its nodes, and how those that it has in service fare."""

    lacks_capacity: bool  # The launch may be a scale-out.
    has_ready_node: bool
    ready_daemons: frozenset[str | None]  # By their owners' UIDs.


def lacks_capacity(group: Group) -> bool:
    """Whether the group is short of instances, or AWS does not tell."""
    return group.is_short or group.weights is None


def rolls_out_without_refresh(group: Group) -> bool:
    """Whether it launches another image with no need to grow, as at a maximum lifetime."""
    return group.versions > 1 and not lacks_capacity(group)


def is_overdue(launch: Launch, settings: Settings, now: float) -> bool:
    return now >= launch.started_at + settings.launch_wait


def judge(
    launch: Launch,
    node: Node | None,
    pods: Sequence[Pod],
    settings: Settings,
    now: float,
    rollout: Rollout | None,
) -> Ending | None:
    """Judges a look that did not fail. None: the instance is held.

    `rollout` matters only once the launch is overdue.
    """
    is_unbroken = launch.failing_since is None and now <= (launch.looked_at or now) + _LONGEST_GAP
    launch.looked_at, launch.failing_since = now, None
    # An instance from a warm pool, or with a new root volume, has a Node from its last life.
    if node is None or (node.silent_since or now) < launch.started_at:
        launch.ready_since, launch.waiting_for = None, "its Node to join"
        launch.absent_since = (is_unbroken and launch.absent_since) or now
        if now >= launch.absent_since + settings.launch_wait:
            waited = format_duration(settings.launch_wait)
            return Ending("ABANDON", f"no Node came in {waited}, while the API server answered")
        return _give_up(launch, 2 * settings.launch_wait, now)

    launch.absent_since = None
    starting = [pod for pod in pods if pod.is_daemon and pod.is_live and not pod.ready]
    if not node.ready or starting:
        launch.ready_since = None
        late = min(pod.title for pod in starting) if node.ready else f"node {node.name}"
        launch.waiting_for = f"{late} to be ready"
        fault = rollout and _fault_that_stops(rollout, node, starting)
        if fault and is_overdue(launch, settings, now):
            waited = format_duration(settings.launch_wait)
            return Ending("ABANDON", f"{fault} after {waited}, and would replace a node in service")
        return _give_up(launch, settings.launch_wait, now)
    launch.ready_since, launch.waiting_for = launch.ready_since or now, "its DaemonSets to settle"
    if now < launch.ready_since + _SETTLES_IN:
        return None
    return Ending("CONTINUE", f"node {node.name} is ready, and its DaemonSets run", warning=False)


def judge_failure(launch: Launch, cause: str, now: float) -> Ending | None:
    launch.failing_since, launch.waiting_for = launch.failing_since or now, f"an answer: {cause}"
    if now < launch.failing_since + _BLIND_FOR:
        return None
    return Ending("CONTINUE", f"lastcall cannot tell whether its Node works: {cause}")


def _fault_that_stops(rollout: Rollout, node: Node, starting: Sequence[Pod]) -> str | None:
    """What makes the new node unfit to replace an old one.

    A fault that the old nodes share is the cluster's, and must not block a scale-out. Nor may a
    DaemonSet's: a registry that is down looks like a bad image, and the node can run other pods.
    """
    if not node.ready:
        is_the_clusters = rollout.lacks_capacity and not rollout.has_ready_node
        return None if is_the_clusters else f"node {node.name} is not ready"
    broken = [pod.title for pod in starting if pod.owner_uid in rollout.ready_daemons]
    if not broken or rollout.lacks_capacity:
        return None
    return f"node {node.name} has no ready {min(broken)}"


def _give_up(launch: Launch, wait: float, now: float) -> Ending | None:
    if now < launch.started_at + wait:
        return None
    return Ending("CONTINUE", f"lastcall gave up waiting for {launch.waiting_for}")
