"""Checks the cluster's Auto Scaling groups and their lifecycle hooks.

lastcall drains only the instances of a group that has the cluster's tag and lastcall's termination
hook. `GroupHooks` decides whether a hook's settings fit, both for doctor and for `lastcall hooks`.
"""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from lastcall.aws.autoscaling import AutoScaling, hook_named
from lastcall.drain.departure.opening import time_allowed
from lastcall.drain.groups.fleet import MAX_HOLD_TAG, MODE_TAG, Policy, ownership_tags
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import MANAGED_TAG, Group, LifecycleHook
from lastcall.durations import LONGEST_HOOK_HOLD, format_duration
from lastcall.errors import LastcallError
from lastcall.probes.findings import CheckOutput, error, sentence, warning
from lastcall.settings import Settings
from lastcall.text import first_few
from lastcall_cli.doctor.facts import ClusterFacts

# As in infra/. This timeout is enough for the longest hold that AWS allows.
DEFAULT_HOOK = LifecycleHook(1800)
# If lastcall does not answer, each launch waits this long, and then continues.
DEFAULT_LAUNCH_HOOK = LifecycleHook(180, on_termination=False)
NAME_TAKEN = "A launch hook has the name of lastcall's termination hook, which cannot be added."
RENAME_HOOK = "Deploy lastcall with another HookName."
ADD_GATE = (
    "Deploy with Gate=private, as `lastcall doctor --before-install` shows, then run "
    "`lastcall setup`."
)

# If an event is lost, the next tick finds the instance. One more tick allows for a failed pass.
_SHORTEST_TIMEOUT = 2 * pacing.TICK


@dataclass
class GroupHooks:
    """An Auto Scaling group with its lifecycle hooks, judged against lastcall's settings."""

    group: Group
    settings: Settings
    hooks: dict[str, LifecycleHook]

    def __post_init__(self) -> None:
        self.policy = Policy.of(self.group, self.settings)
        self.termination = hook_named(self.hooks, self.settings.hook_name)
        self.launch = hook_named(self.hooks, self.settings.launch_hook_name, on_termination=False)
        self.is_name_taken = self.settings.hook_name in self.hooks and not self.termination

    def faults(self, hook: LifecycleHook) -> list[str]:
        """Returns each reason why a termination hook's settings do not suit this group."""
        return list(filter(None, (self._timeout_fault(hook), self._result_fault(hook))))

    def fitted(self) -> LifecycleHook:
        """Returns the termination hook that the group should have.

        Settings that already fit are kept, to avoid fighting the tool that created the hook.
        """
        hook = self.termination or DEFAULT_HOOK
        return LifecycleHook(
            (DEFAULT_HOOK if self._timeout_fault(hook) else hook).heartbeat_timeout,
            (DEFAULT_HOOK if self._result_fault(hook) else hook).default_result,
        )

    def _timeout_fault(self, hook: LifecycleHook) -> str | None:
        timeout = format_duration(hook.heartbeat_timeout)
        allowed = time_allowed(hook)
        # Once 100 timeouts reach AWS's limit of 48 hours, a longer timeout gains nothing.
        if allowed < self.policy.max_hold and hook.global_timeout < LONGEST_HOOK_HOLD:
            return (
                f"its heartbeat timeout of {timeout} allows a hold of {format_duration(allowed)}, "
                f"but the maximum hold is {format_duration(self.policy.max_hold)}"
            )
        if hook.heartbeat_timeout < _SHORTEST_TIMEOUT:
            return f"its heartbeat timeout of {timeout} can run out before a lost event is noticed"
        return None

    def _result_fault(self, hook: LifecycleHook) -> str | None:
        if hook.default_result == "CONTINUE" or self.settings.at_deadline == "abandon":
            return None
        return (
            "its default result is ABANDON, so a timeout cuts the group's other hooks short and "
            "can leave the instance retained instead of terminated"
        )


def launch_fault(hook: LifecycleHook) -> str | None:
    """Returns why a launch hook's settings do not suit lastcall, or None if they do."""
    if hook.default_result != "CONTINUE":
        return "its default result is ABANDON, so no new node can join while lastcall is failing"
    if hook.heartbeat_timeout < _SHORTEST_TIMEOUT:
        timeout = format_duration(hook.heartbeat_timeout)
        return f"its timeout of {timeout} can run out between two of lastcall's heartbeats"
    return None


def is_managed(group: Group) -> bool:
    """Whether an Auto Scaling group belongs to an EKS managed node group."""
    return MANAGED_TAG in group.tags


def no_groups(cluster: str) -> tuple[str, str]:
    """Returns the problem and the fix to show for a cluster that has no Auto Scaling group."""
    return (
        f"No Auto Scaling group is tagged as part of cluster {cluster}.",
        f"Give the cluster's Auto Scaling groups the tag {ownership_tags(cluster)[0]}.",
    )


def enforced(facts: ClusterFacts) -> list[Group]:
    """Returns the Auto Scaling groups in enforce mode, whose nodes lastcall really drains."""
    return [group for group in facts.groups if Policy.of(group, facts.settings).enforces]


def has_groups(facts: ClusterFacts) -> CheckOutput:
    """Reports a cluster with no Auto Scaling group, unless Karpenter or Auto Mode has its nodes."""
    if facts.groups:
        return
    problem, fix = no_groups(facts.cluster)
    try:
        has_karpenter = facts.has_karpenter
    except LastcallError:
        yield f"{problem} That is correct only if Karpenter or Auto Mode provides its nodes."
        raise
    if has_karpenter:
        yield "The cluster has no Auto Scaling group. Karpenter and Auto Mode need no hook."
    else:
        yield error(facts.cluster, problem, fix)


def hooks(facts: ClusterFacts) -> CheckOutput:
    """Checks that each Auto Scaling group has a suitable lifecycle hook and valid lastcall tags."""
    yield from has_groups(facts)
    for group in facts.groups:
        hooked = GroupHooks(group, facts.settings, facts.hooks(group))
        yield from _check_termination_hook(hooked)
        yield from _check_tags(group.name, hooked.policy)
        if hooked.launch and (fault := launch_fault(hooked.launch)):
            yield warning(
                group.name,
                f"lastcall's launch hook on group {group.name} is misconfigured: {fault}.",
                f"Run `lastcall hooks add --launch {shlex.quote(group.name)}`.",
            )


def _check_termination_hook(hooked: GroupHooks) -> CheckOutput:
    name = hooked.group.name
    fix = f"Run `lastcall hooks add {shlex.quote(name)}`."
    if not hooked.policy.enforces:
        yield f"The mode of group {name} is {hooked.policy.mode}, so its nodes are not drained."
        has_hook = any(hook.on_termination for hook in hooked.hooks.values())
        if hooked.policy.observes and not (has_hook or hooked.is_name_taken):
            yield warning(
                name,
                f"Auto Scaling group {name} has no termination hook, so lastcall cannot observe "
                "its scale-ins.",
                fix,
            )
    elif hooked.termination:
        for fault in hooked.faults(hooked.termination):
            yield warning(name, f"lastcall's hook on group {name} is misconfigured: {fault}.", fix)
    elif hooked.is_name_taken:
        yield error(name, f"Group {name}: {NAME_TAKEN}", RENAME_HOOK)
    else:
        yield error(
            name,
            f"Auto Scaling group {name} has no lifecycle hook named {hooked.settings.hook_name}, "
            "so its nodes are not drained.",
            fix,
        )


def _check_tags(name: str, policy: Policy) -> CheckOutput:
    for tag, problem in (MAX_HOLD_TAG, policy.bad_max_hold), (MODE_TAG, policy.bad_mode):
        if problem:
            yield warning(name, sentence(problem), f"Correct the group's tag {tag}, or remove it.")
    if policy.max_hold > LONGEST_HOOK_HOLD:
        yield warning(
            name,
            f"Group {name} has a maximum hold of {format_duration(policy.max_hold)}, but AWS lets "
            "a lifecycle hook hold an instance for 48h at most.",
            f"Lower the stack's MaxHold, or the group's tag {MAX_HOLD_TAG}.",
        )


def group_tags(facts: ClusterFacts) -> CheckOutput:
    """Finds nodes whose Auto Scaling group lacks the cluster's tag, and nodes that have no group.

    This check starts from the Nodes, because every other check finds groups by that tag.
    """
    instances = [node.instance_id for node in facts.nodes if node.instance_id]
    group_of: dict[str | None, str] = {
        member["InstanceId"]: member["AutoScalingGroupName"]
        for member in AutoScaling(facts.aws).members(instances)
    }
    nodes = defaultdict(list)
    for node in facts.nodes:
        nodes[group_of.get(node.instance_id, "")].append(node.name)
    ungrouped = first_few(nodes.pop("", []))
    for name in sorted(nodes.keys() - {group.name for group in facts.groups}):
        yield error(
            name,
            f"Auto Scaling group {name} lacks the cluster's tag, so lastcall does not drain its "
            f"nodes ({first_few(nodes[name])}).",
            f"Tag the group {ownership_tags(facts.cluster)[0]}=owned, then run "
            f"`lastcall hooks add {shlex.quote(name)}`.",
        )
    if ungrouped:
        effect = "only the gate can hold them" if facts.is_gated else "lastcall does not drain them"
        yield f"These nodes are in no Auto Scaling group, so {effect}: {ungrouped}."


def other_hooks(facts: ClusterFacts) -> CheckOutput:
    """Finds termination hooks that are not lastcall's, and so may belong to another drainer."""
    for group in enforced(facts):
        for name, hook in sorted(facts.hooks(group).items()):
            is_from_eks = is_managed(group) and name == "Terminate-LC-Hook"
            if hook.on_termination and name != facts.settings.hook_name and not is_from_eks:
                yield warning(
                    group.name,
                    f"Auto Scaling group {group.name} has another termination hook, {name}. If a "
                    "drainer answers that hook, it evicts pods before lastcall is ready. If "
                    "nothing answers it, each scale-in is delayed.",
                    "Unless that hook does other work than draining, run `lastcall hooks remove "
                    f"--name {shlex.join([name, group.name])}`.",
                )


def managed_groups(facts: ClusterFacts) -> CheckOutput:
    """Finds EKS managed node groups, where only the gate can make EKS's evictions wait."""
    for group in filter(is_managed, facts.groups):
        if facts.is_gated:
            yield (
                f"When EKS drains a node of managed group {group.name}, the gate makes its "
                "evictions wait, for up to 12 minutes a node."
            )
        else:
            yield warning(
                group.name,
                f"Auto Scaling group {group.name} belongs to a managed node group. EKS evicts its "
                "pods without waiting for load balancers or user sessions.",
                f"{ADD_GATE} Or run sessions, and Services with externalTrafficPolicy: Local, on a "
                "self-managed group.",
            )
