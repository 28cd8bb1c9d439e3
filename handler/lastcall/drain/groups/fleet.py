"""Questions about the cluster's other nodes: which go next, whether one is coming, if any stays."""

from collections.abc import Collection, Iterable, Mapping, Set

from lastcall.drain.model.observed import Group, Instance, Member, Node, Refresh

IN_SERVICE = "InService"
STAYING = (IN_SERVICE, "Standby")
RETURNING_TO_POOL = "Warmed:Pending:Wait"
LEAVING_POOL = "Warmed:Terminating:Wait"
NEW_ROOT_VOLUME = "ReplacingRootVolume:Wait"
PAST_ITS_HOOKS = ("Terminating:Proceed", "Terminated")
WAITING_STATES = ("Terminating:Wait", RETURNING_TO_POOL, LEAVING_POOL, NEW_ROOT_VOLUME)


def ownership_tags(cluster: str) -> tuple[str, str]:
    return f"kubernetes.io/cluster/{cluster}", "eks:cluster-name"


def owns(cluster: str, group: Group) -> bool:
    by_key, by_value = ownership_tags(cluster)
    return by_key in group.tags or group.tags.get(by_value) == cluster


def may_be_refreshing(group: Group) -> bool:
    """Whether asking AWS is worth a call."""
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


def lacks_new_node(group: Group, members: Iterable[Member], own_id: str) -> bool:
    """Whether a node that could take pods for good is still on its way."""
    if group.states.get(own_id, "").startswith("ReplacingRootVolume"):
        # No instance is launched, but the one before this may not be back yet.
        return any(
            group.states.get(member.instance_id or "") == IN_SERVICE and not member.is_usable_or_old
            for member in members
        )
    known = {member.instance_id for member in members if member.is_usable_or_old}
    in_service = {key for key, state in group.states.items() if state == IN_SERVICE}
    return group.is_short or not in_service <= known


def are_all_leaving(groups: Collection[Group]) -> bool:
    return not any(
        group.desired or group.is_growing or IN_SERVICE in group.states.values() for group in groups
    )


def has_node_that_stays(groups: Collection[Group], members: Iterable[Member]) -> bool:
    """Whether a node outside the groups, or in standby, takes pods while all others leave."""
    states = {key: state for group in groups for key, state in group.states.items()}
    return any(
        member.takes_pods and "Standby" in states.get(member.instance_id or "", "Standby")
        for member in members
    )


def is_last_node(node: Node, members: Iterable[Member], drained: Set[str]) -> bool:
    """Whether no Node takes its pods, other than those of the `drained` instances.

    One with a taint that this one lacks, as for GPUs or on Fargate, does not count.
    """
    repels = node.repels
    return not any(
        member.takes_pods and member.repels <= repels and member.instance_id not in drained
        for member in members
        if member.name != node.name
    )
