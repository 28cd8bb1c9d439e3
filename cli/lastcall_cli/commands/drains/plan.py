"""`lastcall plan`: shows what the drain of a node would do, or ranks a group's nodes by that.

The forecast runs a real drain's stages on an imagined copy of the cluster, so nothing is changed.
This module chooses whose drain to forecast, adds warnings, and prints the result.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from lastcall.clock import Clock
from lastcall.drain.forecast.forecast import Forecast, PodForecast
from lastcall.drain.forecast.forecast import forecast as make_forecast
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome.settling import describe
from lastcall.drain.pods.shinyproxy import missing_server_warning
from lastcall.drain.pods.verdicts import Action, Follows
from lastcall.durations import format_duration
from lastcall.errors import DeniedError, LastcallError
from lastcall.evictors import Evictor, Sign, evictor_for, profile_of
from lastcall.kube import gate
from lastcall.kube.pods import pods_matching, shinyproxy_apps
from lastcall.type_aliases import Json
from lastcall_cli.commands.drains.follow import show_disruptions
from lastcall_cli.commands.drains.locate import find_group, find_nodes
from lastcall_cli.commands.drains.naming import in_group, title
from lastcall_cli.connect import Connection
from lastcall_cli.options import Format
from lastcall_cli.output import say, show_json, show_table, warn
from lastcall_cli.preview import Owners, forecast_nodes, group_warnings, look_at
from lastcall_cli.roll.evicted import held_by_gate, with_node_claim


def show_plan(connection: Connection, name: str, output: Format) -> None:
    """Prints what a drain of the named node would do if it began now."""
    (forecast,) = _forecast_each(connection, find_nodes(connection, [name]))
    all_pods = pods_matching(connection.kube, "") if shinyproxy_apps(connection.kube) else []
    if missing := missing_server_warning(all_pods, connection.settings.shinyproxy_server_selector):
        forecast.warnings.append(f"{missing} Set ShinyproxyServerSelector.")
    forecast.warnings.extend(connection.teardown_notes())
    if output == "json":
        show_json(as_json(forecast))
    else:
        show_forecast(forecast)


def show_ranking(connection: Connection, name: str, output: Format) -> None:
    """Prints the nodes of the named group, with the node that is cheapest to remove first."""
    node_group = find_group(connection, name)
    warnings = connection.teardown_notes()
    if node_group.group:
        forecasts = forecast_nodes(connection, node_group.in_service, together=False)
    else:
        forecasts = _forecast_each(connection, node_group.in_service)
        if not has_gate(connection):
            warnings.append(
                "The cluster has no gate (lastcall's eviction webhook), so Karpenter would evict "
                "these pods without lastcall."
            )
    forecasts.sort(
        key=lambda forecast: (
            len(forecast.blockers),
            len(forecast.disruptions),
            forecast.hold,
            forecast.count(Action.EVICT),
            title(forecast.drain),
        ),
    )
    if output == "json":
        show_json({"group": name, "nodes": list(map(as_json, forecasts)), "warnings": warnings})
        return
    for warning in warnings:
        warn(warning)
    say(f"The nodes of {node_group.title}, cheapest to remove first.", stderr=True)
    show_table(
        ["NODE", "INSTANCE", "HOLD", "EVICTIONS", "SESSIONS", "DISRUPTIONS", "FIRST BLOCKER"],
        [
            [
                forecast.drain.node or "-",
                forecast.drain.instance_id,
                f"up to {format_duration(forecast.longest_hold)}",
                forecast.count(Action.EVICT),
                forecast.count(Action.WAIT),
                len(forecast.disruptions),
                next(iter(forecast.blockers), "-"),
            ]
            for forecast in forecasts
        ],
    )
    for forecast in forecasts:
        show_disruptions(f"Removing {title(forecast.drain)} would disrupt", forecast.disruptions)


def _forecast_each(connection: Connection, owners: Owners) -> list[Forecast]:
    """Forecasts the removal of each node alone, by its likely evictor or else by its group."""
    settings = connection.settings
    forecasts = []
    preview = look_at(connection, owners)
    for drain in preview.drains:
        owner = owners[drain.instance_id]
        seen = preview.seen(drain)
        now = Clock().now()
        evictor = _likely_evictor(drain, seen.node)
        is_gated = evictor is not None and has_gate(connection)
        if evictor and (is_gated or not drain.group):
            if profile_of(evictor).deletes_node:
                seen = with_node_claim(connection.kube, seen)
            hook = drain.group and connection.autoscaling.hook(drain.group, settings.hook_name)
            drain, seen = held_by_gate(drain, seen, evictor, now, hook_follows=bool(hook))
        forecast = make_forecast(drain, seen, preview.budgets, settings, now)
        forecast.warnings.extend(
            _node_warnings(owner, Policy.of(owner, settings), is_gated=is_gated)
            if isinstance(owner, Node)
            else group_warnings(connection, owner, needs_hook=not is_gated)
        )
        if drain.gate and any(pod.is_refused for pod in forecast.pods):
            forecast.warnings.append(
                "The gate never bypasses a PodDisruptionBudget, so the evictor would go on "
                "waiting past the deadline."
            )
        forecasts.append(forecast)
    return forecasts


def _likely_evictor(drain: Drain, node: Node | None) -> str | None:
    """Returns the tool that would evict the node's pods. None if only the lifecycle hook would act.

    That is the tool that has cordoned or tainted the Node. A node in no Auto Scaling group has no
    hook, so for an unmarked node it is Karpenter or kubectl.
    """
    if node is None:
        return None
    signs = marks.signs_on(node)
    if not marks.is_cordoned_by_others(node):
        signs.discard(Sign.CORDON)
    elif drain.instance.managed:
        signs.add(Sign.GROUP_UPDATE)  # The harsher of the two things that its cordon can mean.
    elif not node.unschedulable:
        signs.add(Sign.DELETED_CLAIM)  # Karpenter deletes the NodeClaim after it sets its taint.
    evictor = evictor_for(signs)
    if evictor or drain.group:
        return evictor
    return Evictor.KARPENTER if marks.NODE_POOL_LABEL in node.labels else Evictor.KUBECTL


def _node_warnings(node: Node, policy: Policy, *, is_gated: bool) -> Iterator[str]:
    """Yields the reasons why a node in no Auto Scaling group would not be drained as forecast."""
    yield from filter(None, (policy.bad_mode, policy.bad_max_hold))
    if not policy.enforces:
        yield f"The mode of node {node.name} is {policy.mode}, so lastcall would not drain it."
    if not is_gated:
        yield (
            "The node is in no Auto Scaling group, and the cluster has no gate (lastcall's "
            "eviction webhook), so none of this would happen. See `lastcall gate --help`."
        )


@cache
def has_gate(connection: Connection) -> bool:
    """Whether the cluster has the gate's webhook configuration. It asks the cluster only once.

    If the caller may not read webhook configurations, the stack's Gate parameter answers.
    """
    try:
        return gate.is_configured(connection.kube)
    except DeniedError:
        return connection.settings.gate


def locate(connection: Connection, names: Iterable[str]) -> Iterator[tuple[str, Group]]:
    """Yields the instance id and Auto Scaling group of each named node, for terminating it.

    For a node in no group, it raises an error that says how else to remove the node.
    """
    for instance_id, owner in find_nodes(connection, names).items():
        if isinstance(owner, Node):
            how = f"Run `kubectl drain {owner.name} --ignore-daemonsets`, then terminate it"
            if owner.claim:
                how = f"Karpenter removes it if you run `kubectl delete nodeclaim {owner.claim}`"
            raise LastcallError(
                f"{owner.name} is in no Auto Scaling group of cluster "
                f"{connection.settings.cluster_name}, so nothing was changed. {how}. Only the gate "
                "protects its pods then, so first see "
                f"`lastcall plan {owner.name}{connection.flag}`."
            )
        yield instance_id, owner


def as_json(forecast: Forecast) -> Json:
    """One node's forecast, as `lastcall plan -o json` prints it."""
    drain = forecast.drain
    return {
        "instance": drain.instance_id,
        "node": drain.node,
        "group": drain.group,
        "evictor": drain.evictor,
        "targets": [
            {
                "balancer": membership.name,
                "kind": membership.kind,
                "state": membership.state,
                "ports": [target["Port"] for target in membership.targets if "Port" in target],
                "delay_seconds": membership.delay,
            }
            for membership in drain.balancers.values()
        ],
        "pods": [
            {
                "namespace": entry.pod.namespace,
                "name": entry.pod.name,
                "rule": entry.verdict.action,
                "wave": _wave(entry),
                "reason": entry.verdict.reason,
                "after_balancers": entry.after_balancers,
                "grace_seconds": entry.pod.grace,
                "replaced": entry.replaced,
            }
            for entry in forecast.pods
        ],
        "blockers": forecast.blockers,
        "warnings": forecast.warnings,
        "disruptions": list(map(describe, forecast.disruptions)),
        "hold_seconds": round(forecast.longest_hold),
        "unblocked_hold_seconds": round(forecast.hold),
    }


def show_forecast(forecast: Forecast) -> None:
    """Prints one node's load balancers and pods, and what its drain would wait for and disrupt."""
    say(f"{title(forecast.drain)} {in_group(forecast.drain)}", "bold")
    say()
    show_table(
        ["BALANCER", "KIND", "PORT", "STATE", "DELAY"],
        [
            [
                membership.name,
                membership.kind,
                ", ".join(str(target.get("Port", "-")) for target in membership.targets),
                membership.state,
                "unknown" if membership.delay is None else format_duration(membership.delay),
            ]
            for membership in forecast.drain.balancers.values()
        ],
        if_empty="The node is in no load balancer.",
    )
    say()
    show_table(
        ["POD", "RULE", "WAVE", "GRACE", "REASON"],
        list(map(_pod_row, forecast.pods)),
        if_empty="The node has no pods.",
    )
    say()
    for blocker in forecast.blockers:
        say(f"Would block: {blocker}", "yellow")
    for warning in forecast.warnings:
        say(warning, "yellow")
    show_disruptions("Would disrupt", forecast.disruptions)
    hold = format_duration(forecast.hold)
    longest = f"The node would be held for up to {format_duration(forecast.longest_hold)}"
    if forecast.blockers:
        say(f"{longest} if those pods keep blocking, and otherwise for {hold}.")
    elif any(pod.verdict.is_work and pod.verdict.action is Action.WAIT for pod in forecast.pods):
        say(f"{longest}, and unfinished Jobs would then be stopped. Without them: {hold}.")
    else:
        say(f"The node would be held for {hold}, if each pod took its whole grace period.")


def _pod_row(entry: PodForecast) -> list[str]:
    reason = entry.verdict.reason
    if entry.replaced:
        reason += "; it would get a successor before it is stopped"
    if entry.after_balancers:
        reason += "; it would be stopped after the node has left its load balancers"
    grace = format_duration(entry.pod.grace)
    return [entry.pod.title, entry.verdict.action, _wave(entry) or "-", grace, reason]


def _wave(entry: PodForecast) -> str | None:
    """The name of the round of evictions that would stop the pod. None if the pod would stay."""
    if entry.verdict.action is Action.SKIP:
        return None
    if entry.verdict.follows is Follows.WORKLOADS:
        return "last"
    return entry.verdict.wave.name.lower().replace("_", "-")
