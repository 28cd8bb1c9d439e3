"""`lastcall plan`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from lastcall.drain.forecast.forecast import Forecast, PodForecast
from lastcall.drain.forecast.forecast import forecast as make_forecast
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Disruption, Drain
from lastcall.drain.outcome.summary import describe
from lastcall.drain.pods.shinyproxy import missing_server_warning
from lastcall.drain.pods.verdicts import Action, Follows
from lastcall.durations import format_duration
from lastcall.errors import DeniedError, LastcallError
from lastcall.evictors import Evictor, Sign, evictor_for, profile_of
from lastcall.kube import gate
from lastcall.kube.node_claims import claim_of
from lastcall.kube.pods import pods_matching, shinyproxy_apps
from lastcall.reconcile.preview import Preview, Previewer
from lastcall_cli.commands.drains.locate import NodeGroup, find_group, find_nodes
from lastcall_cli.commands.drains.naming import evictor_of, setting_of, title
from lastcall_cli.connect import Connection
from lastcall_cli.options import Format
from lastcall_cli.output import console, progress, say, show_json, show_table, table
from lastcall_cli.roll.evicted import held_by_gate


def show_plan(connection: Connection, name: str, output: Format) -> None:
    settings = connection.settings
    previewer = Previewer(settings, connection.aws, connection.kube)
    (target,) = find_nodes(previewer, [name])
    with progress() as previewer.tell:
        preview = previewer.look_at({target.instance_id: target.owner}, together=False)
        found = _forecast(connection, previewer, preview, preview.drains[0], target.owner)
    everyone = pods_matching(connection.kube, "") if shinyproxy_apps(connection.kube) else []
    if missing := missing_server_warning(everyone, settings.shinyproxy_server_selector):
        found.warnings.append(f"{missing} Set ShinyproxyServerSelector.")
    found.warnings.extend(connection.teardown_notes())
    if output is Format.JSON:
        show_json(as_json(found))
    else:
        show_forecast(found)


def _forecast(
    connection: Connection,
    previewer: Previewer,
    preview: Preview,
    drain: Drain,
    owner: Group | Node,
) -> Forecast:
    """Forecasts the node's removal by the evictor that has it, or else by its group."""
    settings = previewer.settings
    seen, now = preview.seen(drain), previewer.clock.now()
    evictor = _likely_evictor(drain, seen.node)
    is_gated = evictor is not None and has_gate(connection)
    if isinstance(owner, Node):
        warnings = list(_node_warnings(previewer, owner, is_gated=is_gated))
        has_hook = False
    else:
        warnings = list(group_warnings(previewer, owner, needs_hook=not is_gated))
        has_hook = bool(previewer.autoscaling.termination_hook(owner.name, settings.hook_name))
    if evictor is not None and (is_gated or isinstance(owner, Node)):
        if profile_of(evictor).deletes_node and seen.node is not None:
            seen = replace(seen, claim=claim_of(connection.kube, seen.node))
        drain, seen = held_by_gate(drain, seen, evictor, now, hook_follows=has_hook)
    found = make_forecast(drain, seen, preview.budgets, settings, now)
    if drain.gate and any(entry.is_refused for entry in found.pods):
        warnings.append("The gate overrules no budget, so the evictor waits past the deadline.")
    found.warnings.extend(warnings)
    return found


def _likely_evictor(drain: Drain, node: Node | None) -> str | None:
    """Whoever has marked the node. Outside a group, someone must evict for lastcall to act."""
    if node is None:
        return None
    signs = marks.signs_on(node)
    if not marks.is_cordoned_by_others(node):
        signs.discard(Sign.CORDON)
    elif drain.instance.managed:
        signs.add(Sign.GROUP_UPDATE)  # The harsher of the two things that its cordon can mean.
    elif not node.unschedulable:
        signs.add(Sign.DELETED_CLAIM)  # Which follows Karpenter's taint.
    if marked := evictor_for(signs):
        return marked
    if drain.group:
        return None
    return Evictor.KARPENTER if marks.NODE_POOL_LABEL in node.labels else Evictor.KUBECTL


def _node_warnings(previewer: Previewer, node: Node, *, is_gated: bool) -> Iterator[str]:
    policy = Policy.of(node, previewer.settings)
    yield from filter(None, (policy.bad_mode, policy.bad_max_hold))
    if not policy.enforces:
        yield f"The mode of node {node.name} is {policy.mode}, so nothing is drained."
    if not is_gated:
        yield (
            "The node is in no Auto Scaling group, and the cluster has no gate, so none of this "
            "would happen. See `lastcall gate --help`."
        )


def group_warnings(previewer: Previewer, group: Group, *, needs_hook: bool = True) -> Iterator[str]:
    settings = previewer.settings
    if (mode := Policy.of(group, settings).mode) is not Mode.ENFORCE:
        yield f"The mode of group {group.name} is {mode}, so nothing is drained."
    if needs_hook and not previewer.autoscaling.termination_hook(group.name, settings.hook_name):
        yield (
            f"Group {group.name} has no hook {settings.hook_name}, so none of this would happen. "
            "Run `lastcall hooks add`."
        )


def pool_warnings(connection: Connection, found: NodeGroup) -> Iterator[str]:
    if found.group is None and not has_gate(connection):
        yield "The cluster has no gate, so Karpenter would evict these pods without lastcall."


def has_gate(connection: Connection) -> bool:
    """Whether the cluster calls the gate. A caller who may not look goes by the stack."""
    try:
        return gate.is_configured(connection.kube)
    except DeniedError:
        return connection.settings.gate


def locate(
    connection: Connection, previewer: Previewer, names: Sequence[str]
) -> Iterator[tuple[str, Group]]:
    """Each one's instance id and group, for a command that terminates it through that."""
    for found in find_nodes(previewer, list(names)):
        if isinstance(found.owner, Node):
            raise LastcallError(_how_to_remove(connection, found.owner))
        yield found.instance_id, found.owner


def _how_to_remove(connection: Connection, node: Node) -> str:
    if node.claim:
        how = f"Karpenter removes it if you run `kubectl delete nodeclaim {node.claim}`"
    else:
        how = f"Empty it with `kubectl drain {node.name} --ignore-daemonsets`, then terminate it"
    return (
        f"{node.name} is in no Auto Scaling group of cluster {connection.settings.cluster_name}, "
        f"so nothing was changed. {how}. Only the gate protects its pods then: see first "
        f"`lastcall plan {node.name}{connection.flag}`."
    )


def show_ranking(connection: Connection, name: str, output: Format) -> None:
    previewer = Previewer(connection.settings, connection.aws, connection.kube)
    found_group = find_group(connection, name)
    members = found_group.in_service
    with progress() as previewer.tell:
        if found_group.group:
            forecasts = previewer.forecasts(members, together=False)
        else:
            preview = previewer.look_at(members, together=False)
            forecasts = [
                _forecast(connection, previewer, preview, drain, members[drain.instance_id])
                for drain in preview.drains
            ]
    ranked = sorted(
        forecasts,
        key=lambda forecast: (
            len(forecast.blockers),
            len(forecast.disruptions),
            forecast.hold,
            forecast.count(Action.EVICT),
            title(forecast.drain),
        ),
    )
    notes = [*pool_warnings(connection, found_group), *connection.teardown_notes()]
    if output is Format.JSON:
        show_json(
            {"group": name, "nodes": [as_json(forecast) for forecast in ranked], "warnings": notes}
        )
        return
    for note in notes:
        say(note, "yellow", stderr=True)
    say(f"The nodes of {found_group.title}, cheapest to remove first.", stderr=True)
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
            for forecast in ranked
        ],
    )
    for found in ranked:
        for disruption in found.disruptions:
            say(
                f"{title(found.drain)}: {_foretold(disruption)}",
                "" if disruption.accepted else "red",
            )


def _foretold(disruption: Disruption) -> str:
    then = "Its owner accepts that" if disruption.accepted else disruption.remedy
    return f"{disruption.text}. {then}."


def _wave(forecast: PodForecast) -> str | None:
    wave = forecast.verdict.wave.name.lower().replace("_", "-")
    wave = "last" if forecast.verdict.follows is Follows.WORKLOADS else wave
    return None if forecast.verdict.action is Action.SKIP else wave


def as_json(found: Forecast) -> dict[str, object]:
    return {
        "instance": found.drain.instance_id,
        "node": found.drain.node,
        "group": found.drain.group,
        "evictor": evictor_of(found.drain),
        "targets": [
            {
                "balancer": membership.name,
                "kind": membership.kind,
                "state": membership.state,
                "ports": [target["Port"] for target in membership.targets if "Port" in target],
                "delay_seconds": membership.delay,
            }
            for membership in found.drain.balancers.values()
        ],
        "pods": [
            {
                "namespace": forecast.pod.namespace,
                "name": forecast.pod.name,
                "rule": forecast.verdict.action,
                "wave": _wave(forecast),
                "reason": forecast.verdict.reason,
                "after_balancers": forecast.after_balancers,
                "grace_seconds": forecast.pod.grace,
                "replaced": forecast.replaced,
            }
            for forecast in found.pods
        ],
        "blockers": found.blockers,
        "warnings": found.warnings,
        "disruptions": [describe(disruption) for disruption in found.disruptions],
        "hold_seconds": round(found.longest_hold),
        "unblocked_hold_seconds": round(found.hold),
    }


def show_forecast(found: Forecast, *, stderr: bool = False) -> None:
    tell = partial(say, stderr=stderr)
    tell(f"{title(found.drain)} {setting_of(found.drain)}", "bold")
    tell()
    targets = [
        [
            membership.name,
            membership.kind,
            ", ".join(str(target.get("Port", "-")) for target in membership.targets),
            membership.state,
            "unknown" if membership.delay is None else format_duration(membership.delay),
        ]
        for membership in found.drain.balancers.values()
    ]
    pods = [
        [
            forecast.pod.title,
            forecast.verdict.action,
            _wave(forecast) or "-",
            format_duration(forecast.pod.grace),
            forecast.verdict.reason
            + "; it gets a successor first" * forecast.replaced
            + "; it goes after the balancers" * forecast.after_balancers,
        ]
        for forecast in found.pods
    ]
    for columns, rows, otherwise in (
        (["BALANCER", "KIND", "PORT", "STATE", "DELAY"], targets, "It is in no load balancer."),
        (["POD", "RULE", "WAVE", "GRACE", "REASON"], pods, "It has no pods."),
    ):
        if rows:
            console(stderr=stderr).print(table(columns, rows))
        else:
            tell(otherwise)
        tell()
    for line in [f"Would block: {blocker}" for blocker in found.blockers] + found.warnings:
        tell(line, "yellow")
    for disruption in found.disruptions:
        tell(f"Would disrupt: {_foretold(disruption)}", "" if disruption.accepted else "red")
    hold = format_duration(found.hold)
    if found.blockers:
        tell(f"Hold: up to {format_duration(found.longest_hold)}, if blocked. Unblocked: {hold}.")
    elif any(
        forecast.verdict.is_work and forecast.verdict.action is Action.WAIT
        for forecast in found.pods
    ):
        longest = format_duration(found.longest_hold)
        tell(
            f"Hold: up to {longest}, after which unfinished work is cut short. Without it: {hold}."
        )
    else:
        tell(f"Hold: up to {hold}, if each pod takes its whole grace period.")
