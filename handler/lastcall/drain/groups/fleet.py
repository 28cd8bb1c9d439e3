"""Rules about the cluster's Auto Scaling groups, and about the instances that are not leaving.

They say which groups are the cluster's and what their tags ask for, whether another node stays or
is coming, and when a new instance may go into service.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, Instance, Node, Pod, Refresh
from lastcall.drain.model.reminders import Launch
from lastcall.durations import format_duration
from lastcall.settings import Settings, parse_hold

IN_SERVICE = "InService"
STAYING = (IN_SERVICE, "Standby")
RETURNING_TO_POOL = "Warmed:Pending:Wait"
LEAVING_POOL = "Warmed:Terminating:Wait"
NEW_ROOT_VOLUME = "ReplacingRootVolume:Wait"
PAST_ITS_HOOKS = ("Terminating:Proceed", "Terminated")
WAITING_STATES = ("Terminating:Wait", RETURNING_TO_POOL, LEAVING_POOL, NEW_ROOT_VOLUME)
MODE_TAG = "lastcall/mode"
MAX_HOLD_TAG = "lastcall/max-hold"
LAUNCH_WAITING = "Pending:Wait"

_SETTLES_IN = 3.0  # Most DaemonSets make their pods only once the Node is ready.
_BLIND_FOR = 120.0  # An outage of ours must not hold up a scale-out for longer.
_LONGEST_GAP = 180.0  # Between two looks. The API server may have been down for that long.


def ownership_tags(cluster: str) -> tuple[str, str]:
    """The two tags that show a group to be the cluster's: one by its key, one by its value."""
    return f"kubernetes.io/cluster/{cluster}", "eks:cluster-name"


def owns(cluster: str, group: Group) -> bool:
    """Whether the Auto Scaling group's tags show that it belongs to the cluster."""
    by_key, by_value = ownership_tags(cluster)
    return by_key in group.tags or group.tags.get(by_value) == cluster


def may_be_refreshing(group: Group) -> bool:
    """Whether the group shows a sign of an instance refresh, so that asking AWS is worth a call."""
    has_new_volume = any("RootVolume" in state for state in group.states.values())
    return has_new_volume or group.is_growing or group.versions > 1


def going_next(
    group: Group, refresh: Refresh, instances: Mapping[str, Instance], renewed: Set[str]
) -> set[str]:
    """The instances that the refresh has yet to replace, or is replacing."""
    spared = renewed | (group.protected if refresh.skips_protected else frozenset())
    return {
        key
        for key in group.states.keys() - spared
        if key in instances
        and refresh.launched_after <= (instances[key].launched_at or 0) < refresh.launched_before
    }


def lacks_new_node(group: Group, members: Iterable[Node], own_id: str) -> bool:
    """Whether the group still waits for a ready Node that will outlast its instance refresh."""
    if group.states.get(own_id, "").startswith("ReplacingRootVolume"):
        # No instance is launched, but the one before this may not be back yet.
        return any(
            group.states.get(member.instance_id or "") == IN_SERVICE
            and not _is_usable_or_old(member)
            for member in members
        )
    known = {member.instance_id for member in members if _is_usable_or_old(member)}
    in_service = {key for key, state in group.states.items() if state == IN_SERVICE}
    return group.is_short or not in_service <= known


def _is_usable_or_old(node: Node) -> bool:
    """Whether the Node takes pods, or is one that an instance refresh has yet to replace."""
    return node.takes_pods or marks.is_steered(node)


def are_all_leaving(groups: Collection[Group]) -> bool:
    """Whether every one of these groups is scaling to zero."""
    return not any(
        group.desired or group.is_growing or IN_SERVICE in group.states.values() for group in groups
    )


def has_node_that_stays(groups: Collection[Group], members: Iterable[Node]) -> bool:
    """Whether a Node outside the groups, or in standby, can take pods while all others leave."""
    states = {key: state for group in groups for key, state in group.states.items()}
    return any(
        member.takes_pods and "Standby" in states.get(member.instance_id or "", "Standby")
        for member in members
    )


def is_last_node(node: Node, members: Iterable[Node], drained: Set[str]) -> bool:
    """Whether no other Node could take this Node's pods, leaving out the `drained` instances.

    A Node with a taint that this Node lacks, as for GPUs or on Fargate, does not count.
    """
    return not any(
        member.takes_pods and member.repels <= node.repels and member.instance_id not in drained
        for member in members
        if member.name != node.name
    )


class Mode(StrEnum):
    """Whether lastcall drains a node, only records what it would do, or ignores the node."""

    ENFORCE = "enforce"
    OBSERVE = "observe"
    OFF = "off"


@dataclass(frozen=True)
class Policy:
    """What a group's tags or a Node's labels ask for: whether to drain, and the longest hold."""

    mode: Mode
    max_hold: float
    # What is wrong with each tag. The stack's setting then applies.
    bad_mode: str = ""
    bad_max_hold: str = ""

    @classmethod
    def of(cls, source: Group | Node, settings: Settings) -> Self:
        """Reads a group's tags, or the labels of a Node that is in no group."""
        if isinstance(source, Group):
            tags = source.tags
            word = "tag"
            owner = f"group {source.name}"
        else:
            tags = source.labels
            word = "label"
            owner = f"node {source.name}"
        mode = tags.get(MODE_TAG, settings.mode).strip().lower()
        hold = settings.max_hold
        bad_mode = bad_hold = ""
        if mode not in tuple(Mode):
            mode = settings.mode
            bad_mode = (
                f"The {word} {MODE_TAG} of {owner} cannot be {tags[MODE_TAG][:60]!r}: it must be "
                f"enforce, observe or off. The stack's mode, {mode}, applies instead"
            )
        try:
            hold = parse_hold(tags[MAX_HOLD_TAG]) if MAX_HOLD_TAG in tags else hold
        except ValueError as error:
            bad_hold = (
                f"The {word} {MAX_HOLD_TAG} of {owner} cannot be {tags[MAX_HOLD_TAG]!r}: {error}. "
                "Example: 1h30m. LASTCALL_MAX_HOLD applies instead."
            )
        return cls(Mode(mode), hold, bad_mode, bad_hold)

    @property
    def enforces(self) -> bool:
        return self.mode is Mode.ENFORCE

    @property
    def observes(self) -> bool:
        return self.mode is Mode.OBSERVE


@dataclass(frozen=True)
class LaunchResult:
    """The result with which to complete a launch lifecycle action, and why."""

    result: Literal["CONTINUE", "ABANDON"]
    reason: str
    warning: bool = True


@dataclass(frozen=True)
class Rollout:
    """The health of the old nodes of a group that is replacing its instances."""

    lacks_capacity: bool  # The launch may be a scale-out.
    has_ready_node: bool
    ready_daemons: frozenset[str | None]  # By their owners' UIDs.


def lacks_capacity(group: Group) -> bool:
    """Whether the group is short of instances, or may be because its weights are not known."""
    return group.is_short or group.weights is None


def rolls_out_without_refresh(group: Group) -> bool:
    """Whether the group seems to replace its instances although it has no instance refresh.

    The sign is that it launches another image with no need to grow, as at a maximum lifetime.
    """
    return group.versions > 1 and not lacks_capacity(group)


def is_launch_overdue(launch: Launch, settings: Settings, now: float) -> bool:
    """Whether the new instance has been held for the whole of LASTCALL_LAUNCH_WAIT."""
    return now >= launch.started_at + settings.launch_wait


def judge_launch(
    launch: Launch,
    node: Node | None,
    pods: Sequence[Pod],
    settings: Settings,
    now: float,
    rollout: Rollout | None,
) -> LaunchResult | None:
    """Decides on a new instance from its Node and pods. Returns None to go on holding it.

    `rollout` matters only once the launch is overdue.
    """
    waited = format_duration(settings.launch_wait)
    is_unbroken = launch.failing_since is None and now <= (launch.looked_at or now) + _LONGEST_GAP
    launch.looked_at = now
    launch.failing_since = None
    # An instance from a warm pool, or with a new root volume, has a Node from its last life.
    if not node or (node.silent_since or now) < launch.started_at:
        launch.ready_since = None
        launch.waiting_for = "its Node to join"
        launch.absent_since = (is_unbroken and launch.absent_since) or now
        if now >= launch.absent_since + settings.launch_wait:
            return LaunchResult(
                "ABANDON", f"no Node came in {waited}, while the API server answered"
            )
        return _give_up(launch, 2 * settings.launch_wait, now)

    launch.absent_since = None
    starting = [pod for pod in pods if pod.is_daemon and pod.is_live and not pod.ready]
    if not node.ready or starting:
        launch.ready_since = None
        late = min(pod.title for pod in starting) if node.ready else f"node {node.name}"
        launch.waiting_for = f"{late} to be ready"
        fault = rollout and _fault_that_stops(rollout, node, starting)
        if fault and is_launch_overdue(launch, settings, now):
            return LaunchResult(
                "ABANDON", f"{fault} after {waited}, and would replace a node in service"
            )
        return _give_up(launch, settings.launch_wait, now)
    launch.ready_since = launch.ready_since or now
    launch.waiting_for = "its DaemonSets to settle"
    if now < launch.ready_since + _SETTLES_IN:
        return None
    return LaunchResult(
        "CONTINUE", f"node {node.name} is ready, and its DaemonSets run", warning=False
    )


def judge_failed_look(launch: Launch, cause: str, now: float) -> LaunchResult | None:
    """Decides on a new instance whose Node could not be read. Returns None to go on holding it."""
    launch.failing_since = launch.failing_since or now
    launch.waiting_for = f"an answer: {cause}"
    if now < launch.failing_since + _BLIND_FOR:
        return None
    return LaunchResult("CONTINUE", f"lastcall cannot tell whether its Node works: {cause}")


def _fault_that_stops(rollout: Rollout, node: Node, starting: Sequence[Pod]) -> str | None:
    """Says what makes the new node unfit to replace an old node, or returns None.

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


def _give_up(launch: Launch, wait: float, now: float) -> LaunchResult | None:
    if now < launch.started_at + wait:
        return None
    return LaunchResult("CONTINUE", f"lastcall gave up waiting for {launch.waiting_for}")
