"""Checks of the cluster's Auto Scaling groups and their hooks."""

import shlex
from collections import defaultdict

from lastcall.drain.groups.fleet import ownership_tags
from lastcall.drain.model.observed import MANAGED_TAG, Group
from lastcall.drain.model.policy import MAX_HOLD_TAG, MODE_TAG, Mode, Policy
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.probes.findings import CheckOutput, error, some, warning
from lastcall.settings import Settings, parse_hold
from lastcall_cli.aws.hooks import groups_by_instance
from lastcall_cli.doctor import hook_fit
from lastcall_cli.doctor.facts import ClusterFacts

NAME_TAKEN = "A launch hook has our hook's name, so ours cannot be added."
TAKEN_FIX = "Deploy with another HookName."
ADD_GATE = "Deploy with Gate=private, as `doctor --before-install` shows, then run `lastcall setup`"
_EKS_HOOK = "Terminate-LC-Hook"


def is_managed(group: Group) -> bool:
    return MANAGED_TAG in group.tags


def no_groups(cluster: str) -> tuple[str, str]:
    """The problem of a cluster that has no group, and its fix."""
    return (
        f"No Auto Scaling group is tagged as part of cluster {cluster}.",
        f"Give its groups the tag {ownership_tags(cluster)[0]}.",
    )


def without_groups(seen: ClusterFacts) -> CheckOutput:
    cluster = seen.settings.cluster_name
    try:
        needs_none = seen.has_karpenter
    except LastcallError:
        yield f"{no_groups(cluster)[0]} That is right only with Karpenter or Auto Mode."
        raise
    if needs_none:
        yield "The cluster has no Auto Scaling group. Karpenter and Auto Mode need no hook."
    else:
        yield error(cluster, *no_groups(cluster))


def hooks(seen: ClusterFacts) -> CheckOutput:
    settings = seen.settings
    if not seen.groups:
        yield from without_groups(seen)
    for group in seen.groups:
        hook = seen.hooks(group).get(settings.hook_name)
        quoted = shlex.quote(group.name)
        fix = f"Run `lastcall hooks add {quoted}`."
        if (mode := Policy.of(group, settings).mode) is not Mode.ENFORCE:
            yield f"The mode of group {group.name} is {mode}, so it is not drained."
            if hook is None and mode is Mode.OBSERVE and not _has_termination_hook(seen, group):
                problem = f"Group {group.name} has no termination hook, so no scale-in is observed."
                yield warning(group.name, problem, fix)
        elif hook is None:
            problem = f"Group {group.name} has no hook {settings.hook_name}, so it is not drained."
            yield error(group.name, problem, fix)
        elif not hook.on_termination:
            yield error(group.name, f"Group {group.name}: {NAME_TAKEN}", TAKEN_FIX)
        else:
            for fault in hook_fit.faults(hook, group, settings):
                yield warning(group.name, f"The hook on {group.name} does not fit: {fault}.", fix)
        yield from _maximum_hold(group, settings)
        if bad_tag := Policy.of(group, settings).bad_mode:
            yield warning(group.name, f"{bad_tag}.", f"Correct {MODE_TAG}, or remove it.")
        launch = seen.hooks(group).get(settings.launch_hook_name)
        if launch and not launch.on_termination and (flaw := hook_fit.launch_fault(launch)):
            problem = f"The launch hook on {group.name} does not fit: {flaw}."
            yield warning(group.name, problem, f"Run `lastcall hooks add --launch {quoted}`.")


def enforced(seen: ClusterFacts) -> list[Group]:
    return [group for group in seen.groups if Policy.of(group, seen.settings).enforces]


def _has_termination_hook(seen: ClusterFacts, group: Group) -> bool:
    return any(hook.on_termination for hook in seen.hooks(group).values())


def _maximum_hold(group: Group, settings: Settings) -> CheckOutput:
    if (text := group.tags.get(MAX_HOLD_TAG)) is not None:
        try:
            parse_hold(text)
        except ValueError as why:
            problem = f"The tag {MAX_HOLD_TAG}={text} of group {group.name} is ignored: {why}."
            yield warning(group.name, problem, "Set it to a duration such as 1h30m, or remove it.")
    wanted = hook_fit.wanted_hold(group, settings)
    if wanted > 48 * 3600:
        problem = f"Group {group.name} has a maximum hold of {format_duration(wanted)}."
        fix = f"Lower MaxHold, or the group's tag {MAX_HOLD_TAG}."
        yield warning(group.name, f"{problem} AWS allows no more than 48h.", fix)


def group_tags(seen: ClusterFacts) -> CheckOutput:
    """Finds groups from their nodes, since a group without the tag is invisible to the rest."""
    instances = {
        kubelet.instance_id: kubelet.node for kubelet in seen.kubelets if kubelet.instance_id
    }
    homes = groups_by_instance(seen.aws, list(instances))
    nodes = defaultdict(list)
    for instance_id, group in homes.items():
        nodes[group].append(instances[instance_id])
    tag = ownership_tags(seen.settings.cluster_name)[0]
    for name in sorted(nodes.keys() - {group.name for group in seen.groups}):
        yield error(
            name,
            f"Group {name} lacks the cluster's tag, so its nodes ({some(nodes[name])}) are not "
            "drained.",
            f"Tag it {tag}=owned, then run `lastcall hooks add {shlex.quote(name)}`.",
        )
    outside = {kubelet.node for kubelet in seen.kubelets if kubelet.instance_id not in homes}
    if outside and seen.is_gated:
        yield f"In no Auto Scaling group, so held only by the gate: {some(outside)}."
    elif outside:
        yield f"In no Auto Scaling group, so not drained by lastcall: {some(outside)}."


def other_hooks(seen: ClusterFacts) -> CheckOutput:
    """Finds other termination hooks, as only those show a drainer outside the cluster."""
    for group in enforced(seen):
        expected = {seen.settings.hook_name, _EKS_HOOK if is_managed(group) else None}
        for name, hook in sorted(seen.hooks(group).items()):
            if hook.on_termination and name not in expected:
                removal = shlex.join(["lastcall", "hooks", "remove", "--name", name, group.name])
                yield warning(
                    group.name,
                    f"Group {group.name} has another termination hook, {name}. A drainer behind "
                    "it would evict pods out of turn, and an unanswered hook delays each scale-in.",
                    f"Unless that hook does other work than draining, run `{removal}`.",
                )


def managed_groups(seen: ClusterFacts) -> CheckOutput:
    for group in filter(is_managed, seen.groups):
        if seen.is_gated:
            yield f"The gate holds EKS's evictions in group {group.name}, for 12 minutes a node."
            continue
        yield warning(
            group.name,
            f"Group {group.name} belongs to a managed node group. EKS evicts its pods without "
            "waiting for load balancers or sessions.",
            f"{ADD_GATE}. Or run sessions and Local Services on a self-managed group.",
        )
