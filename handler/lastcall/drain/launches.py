"""When a new instance may go into service, and when its launch is abandoned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lastcall.drain.observed import Node, Pod
from lastcall.drain.reminders import Launch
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


def judge(
    launch: Launch, node: Node | None, pods: Sequence[Pod], settings: Settings, now: float
) -> Ending | None:
    """Takes a look that did not fail. None: the instance is held."""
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
    starting = [pod.title for pod in pods if pod.is_daemon and pod.is_live and not pod.ready]
    if not node.ready or starting:
        launch.ready_since = None
        launch.waiting_for = f"{min(starting) if node.ready else f'node {node.name}'} to be ready"
        return _give_up(launch, settings.launch_wait, now)
    launch.ready_since, launch.waiting_for = launch.ready_since or now, "its DaemonSets to settle"
    if now < launch.ready_since + _SETTLES_IN:
        return None
    return Ending("CONTINUE", f"node {node.name} is ready, and its DaemonSets run", warning=False)


def judge_failure(launch: Launch, cause: str, now: float) -> Ending | None:
    launch.failing_since, launch.waiting_for = launch.failing_since or now, f"an answer: {cause}"
    if now < launch.failing_since + _BLIND_FOR:
        return None
    return Ending("CONTINUE", f"lastcall cannot tell whether its Node came: {cause}")


def _give_up(launch: Launch, wait: float, now: float) -> Ending | None:
    if now < launch.started_at + wait:
        return None
    return Ending("CONTINUE", f"lastcall gave up waiting for {launch.waiting_for}")
