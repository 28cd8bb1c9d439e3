"""`lastcall plan`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from lastcall.cli.connect import Connection
from lastcall.cli.drains.naming import title
from lastcall.cli.options import Format
from lastcall.cli.output import console, say, show_json, show_table, table
from lastcall.drain.forecast.forecast import Forecast, PodForecast
from lastcall.drain.model.observed import Group
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Disruption
from lastcall.drain.outcome.summary import describe
from lastcall.drain.pods.shinyproxy import missing_server_warning
from lastcall.drain.pods.verdicts import Action, Follows
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube
from lastcall.kube.nodes import get_node, names_by_instance
from lastcall.kube.pods import pods_matching, shinyproxy_apps
from lastcall.reconcile.preview import Previewer


def show_plan(connection: Connection, name: str, output: Format) -> None:
    settings = connection.settings
    previewer = Previewer(settings, connection.aws, connection.kube)
    ((instance_id, group),) = locate(connection, previewer, [name])
    (found,) = previewer.forecasts({instance_id: group}, together=False)
    if (mode := Policy.of(group, settings).mode) is not Mode.ENFORCE:
        found.warnings.append(f"The mode of group {group.name} is {mode}, so nothing is drained.")
    if previewer.autoscaling.termination_hook(group.name, settings.hook_name) is None:
        found.warnings.append(
            f"Group {group.name} has no hook {settings.hook_name}, so none of this would happen. "
            "Run `lastcall hooks add`."
        )
    everyone = pods_matching(connection.kube, "") if shinyproxy_apps(connection.kube) else []
    if missing := missing_server_warning(everyone, settings.shinyproxy_server_selector):
        found.warnings.append(f"{missing} Set ShinyproxyServerSelector.")
    found.warnings.extend(connection.teardown_notes())
    if output is Format.JSON:
        show_json(as_json(found))
    else:
        show_forecast(found)


def locate(
    connection: Connection, previewer: Previewer, names: Sequence[str]
) -> Iterator[tuple[str, Group]]:
    """Each one's instance id and group."""
    cluster = connection.settings.cluster_name
    groups = previewer.autoscaling.groups_of(cluster).values()
    for name in names:
        instance_id = _instance_id(connection.kube, name)
        group = next((group for group in groups if instance_id in group.states), None)
        if group is None:
            raise LastcallError(
                f"{name!r} is in no Auto Scaling group of cluster {cluster}, so lastcall "
                "would never drain it. See the groups with `lastcall hooks list`."
            )
        yield instance_id, group


def show_ranking(connection: Connection, name: str, output: Format) -> None:
    cluster = connection.settings.cluster_name
    previewer = Previewer(connection.settings, connection.aws, connection.kube)
    groups = previewer.autoscaling.groups_of(cluster)
    if name not in groups:
        raise LastcallError(
            f"Cluster {cluster} has no group {name!r}. Name one of: {', '.join(groups) or 'none'}."
        )
    in_service = [key for key, state in groups[name].states.items() if state == "InService"]
    ranked = sorted(
        previewer.forecasts(dict.fromkeys(in_service, groups[name]), together=False),
        key=lambda forecast: (
            len(forecast.blockers),
            len(forecast.disruptions),
            forecast.hold,
            forecast.count(Action.EVICT),
            title(forecast.drain),
        ),
    )
    notes = connection.teardown_notes()
    if output is Format.JSON:
        show_json(
            {"group": name, "nodes": [as_json(forecast) for forecast in ranked], "warnings": notes}
        )
        return
    for note in notes:
        say(note, "yellow", stderr=True)
    say(f"The nodes of group {name}, cheapest to remove first.", stderr=True)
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


def _instance_id(kube: Kube, given: str) -> str:
    name = given.strip().lower().removeprefix("node/")
    if re.fullmatch(r"i-[0-9a-f]+", name):
        return name
    node = get_node(kube, name) if name.strip(".") else None
    if node is not None:
        return node.instance_id or name
    short = [key for key, full in names_by_instance(kube).items() if full.partition(".")[0] == name]
    if len(short) != 1:
        raise LastcallError(f"There is no node {given!r}. List them with `kubectl get nodes`.")
    return short[0]


def _wave(forecast: PodForecast) -> str | None:
    wave = forecast.verdict.wave.name.lower().replace("_", "-")
    wave = "last" if forecast.verdict.follows is Follows.WORKLOADS else wave
    return None if forecast.verdict.action is Action.SKIP else wave


def as_json(found: Forecast) -> dict[str, object]:
    return {
        "instance": found.drain.instance_id,
        "node": found.drain.node,
        "group": found.drain.group,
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
    tell(f"{title(found.drain)} in group {found.drain.group}", "bold")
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
