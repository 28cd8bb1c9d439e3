"""`lastcall plan --group NAME --roll`: shows the forecast of replacing all of a group's nodes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from lastcall.clock import Clock
from lastcall.drain.model.observed import MANAGED_TAG
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.verdicts import Action
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.evictors import Evictor, profile_of
from lastcall.text import counted, first_few, first_label
from lastcall.type_aliases import Json
from lastcall_cli.commands.drains import harms, plan, report
from lastcall_cli.commands.drains.locate import NodeGroup, find_group
from lastcall_cli.commands.drains.naming import short_name
from lastcall_cli.commands.drains.report import Section
from lastcall_cli.connect import Connection
from lastcall_cli.options import Format
from lastcall_cli.output import progress, show_json
from lastcall_cli.preview import group_warnings, look_at
from lastcall_cli.roll.evicted import GATE_HOLD, PATIENCE, PAUSE, RETRY, with_node_claim
from lastcall_cli.roll.roll import Assumptions, Roll, forecast_roll


@dataclass
class _BlockingWorkload:
    """A workload whose pods would hold their nodes, with why and what to do about it."""

    workload: str
    kind: BlockerKind
    text: str
    remedy: str
    pods: int = 0
    nodes: list[str] = field(default_factory=list)


def show_roll(connection: Connection, name: str, flags: Json, output: Format) -> None:
    """Forecasts the replacement of the group's nodes that are in service, and prints the result.

    `flags` has the fields of `Assumptions` that the user has given.
    """
    group = find_group(connection, name)
    if not group.in_service:
        raise LastcallError(
            f"A roll would replace nothing: {group.title} has no instance in service."
        )
    assumed = _assumptions(connection, group, flags)
    preview = look_at(connection, group.in_service)
    with progress() as tell:
        roll = forecast_roll(
            [
                (drain, with_node_claim(connection.kube, preview.seen(drain)))
                for drain in preview.drains
            ],
            preview.budgets,
            connection.settings,
            assumed,
            Clock().now(),
            lambda done: tell("Forecasting", f"{done} of {len(preview.drains)}"),
        )
    warnings = list(group_warnings(connection, group.group)) if group.group else []
    warnings += _warnings(connection, group, roll, assumed)
    harmed = harms.by_workload((node.drain, node.disruptions) for node in roll.nodes)
    if output != "json":
        report.show(_sections(group.title, roll, assumed, harmed, warnings), output)
        return
    show_json(
        {
            "group": name,
            "managed": assumed.is_managed,
            "assumptions": {
                "at_once": assumed.at_once,
                "node_start_seconds": assumed.node_start,
                "pod_start_seconds": assumed.pod_start,
                "pod_stop_seconds": assumed.pod_stop,
                "terminate_first": assumed.terminates_first,
                "gate": assumed.evictor and assumed.has_gate,
            },
            "unblocked_seconds": round(roll.seconds),
            "longest_seconds": round(roll.longest),
            "blockers": list(map(asdict, _blockers(roll))),
            "disruptions": harms.as_json(harmed),
            "cut_short": [{"node": node, **cut._asdict()} for node, cut in roll.cut_short],
            "warnings": warnings,
            "nodes": [
                plan.as_json(node) | {"batch": place // assumed.at_once + 1}
                for place, node in enumerate(roll.nodes)
            ],
        }
    )


def _assumptions(connection: Connection, group: NodeGroup, flags: Json) -> Assumptions:
    """The flags, completed with the defaults of whatever would replace the group's nodes."""
    tenth = len(group.in_service) / 10
    evictor = None
    usual_batch = int(tenth)
    if group.group is None:
        evictor = Evictor.KARPENTER
        usual_batch = math.ceil(tenth)  # A NodePool's default disruption budget.
    elif MANAGED_TAG in group.group.tags:
        evictor = Evictor.EKS
        usual_batch = 1
    if evictor and "terminates_first" in flags:
        raise LastcallError(
            f"{profile_of(evictor).title} manages {group.title}, so the forecast assumes that new "
            "nodes are launched first. Drop --terminate-first."
        )
    has_gate = bool(evictor) and (
        flags["has_gate"] if "has_gate" in flags else plan.has_gate(connection)
    )
    fields = {"at_once": usual_batch or 1, **flags, "evictor": evictor, "has_gate": has_gate}
    return Assumptions(**fields)


def _warnings(
    connection: Connection, group: NodeGroup, roll: Roll, assumed: Assumptions
) -> Iterator[str]:
    if assumed.evictor and not assumed.has_gate:
        yield (
            f"Without the gate, {profile_of(assumed.evictor).title} evicts the pods before "
            "lastcall is asked. To see what the gate would change, add --gate."
        )
    if not (assumed.evictor or connection.settings.steer_refresh):
        yield "SteerRefresh is false, so pods can move to old nodes, and be disrupted again there."
    if others := len(group.members) - len(roll.nodes):
        yield f"The forecast leaves out {counted(others, 'instance')} of the group, not in service."
    yield from dict.fromkeys(warning for node in roll.nodes for warning in node.warnings)
    yield from connection.teardown_notes()


def _blockers(roll: Roll) -> list[_BlockingWorkload]:
    """The workloads that would hold nodes, with those that hold the most nodes first."""
    blockers: dict[object, _BlockingWorkload] = {}
    for node in roll.nodes:
        name = short_name(node.drain)
        for entry in node.pods:
            if entry.blocker:
                kind = BlockerKind.REFUSAL if entry.is_refused else BlockerKind.SESSION
            elif entry.verdict.is_work and entry.verdict.action is Action.WAIT:
                kind = BlockerKind.WORK
            else:
                continue
            key = entry.pod.workload_title, kind
            text = entry.blocker or entry.verdict.reason
            blocker = blockers.setdefault(key, _BlockingWorkload(*key, text, harms.REMEDIES[kind]))
            blocker.pods += 1
            if name not in blocker.nodes:
                blocker.nodes.append(name)
    return sorted(blockers.values(), key=lambda blocker: (-len(blocker.nodes), blocker.workload))


def _sections(
    title: str, roll: Roll, assumed: Assumptions, harmed: list[harms.Harm], warnings: list[str]
) -> Iterator[Section]:
    """The parts of the report, for a terminal or for Markdown."""
    blockers = _blockers(roll)
    time = f"{counted(len(roll.nodes), 'node')}, in about {format_duration(roll.seconds)}"
    if roll.longest > roll.seconds:
        time += f" if nothing blocks, and in up to {format_duration(roll.longest)} otherwise"
    summary = [
        f"{time}.",
        f"Workloads that will block: {len({blocker.workload for blocker in blockers})}. "
        f"Workloads that will be disrupted: {len({harm.workload for harm in harmed})}.",
    ]
    if any(cut.fails_upgrade for _, cut in roll.cut_short):
        summary.append("Unless something is changed, the upgrade fails with PodEvictionFailure.")
    yield Section(f"Replacing {title}", summary)
    if warnings:
        yield Section("Warnings", warnings)
    yield Section(
        "What will block",
        [] if blockers else ["Nothing."],
        ["Workload", "Pods", "Nodes", "Why", "Remedy"],
        [
            [
                blocker.workload,
                blocker.pods,
                first_few(blocker.nodes),
                blocker.text[:1].upper() + blocker.text[1:],
                blocker.remedy,
            ]
            for blocker in blockers
        ],
        sentences=2,
    )
    yield harms.section("Disruptions", harmed)
    if assumed.is_managed:
        nodes = defaultdict(list)
        for node, cut in roll.cut_short:
            nodes[cut].append(first_label(node))
        yield Section(
            f"What EKS's {format_duration(PATIENCE)} for each node would cut short",
            [] if nodes else ["Nothing."],
            ["Workload", "Nodes", "What happens"],
            [
                [cut.workload or "The whole node", first_few(names), cut.text]
                for cut, names in nodes.items()
            ],
            sentences=1,
        )
    yield Section(
        "Nodes",
        columns=["Batch", "Node", "Time", "If blocked", "Disruptions"],
        rows=[
            [
                place // assumed.at_once + 1,
                short_name(node.drain),
                format_duration(node.hold),
                format_duration(node.longest_hold) if node.longest_hold > node.hold else "-",
                len(node.disruptions),
            ]
            for place, node in enumerate(roll.nodes)
        ],
    )
    yield Section("Assumptions", _describe(assumed))


def _describe(assumed: Assumptions) -> list[str]:
    """Each assumption as a sentence, with the flag that changes it."""
    batch = f"{counted(assumed.at_once, 'node')} at a time (--at-once)"
    gate = "No gate makes the evictions wait (--gate assumes one)."
    if assumed.has_gate:
        gate = "The gate makes the evictions wait (--no-gate assumes none)."
    if assumed.is_managed:
        order = [
            f"EKS launches the new nodes, and then drains {batch}.",
            f"EKS asks again for a refused eviction after {format_duration(RETRY)}.",
            f"EKS waits {format_duration(PAUSE)} before it terminates a node that it has emptied.",
            gate,
        ]
        if assumed.has_gate:
            order.append(f"The gate holds a node for {format_duration(GATE_HOLD)} at most.")
    elif assumed.evictor:
        order = [f"Karpenter launches the new nodes first, and drains {batch}.", gate]
    else:
        order = [
            f"An instance refresh replaces {batch}.",
            "It terminates a node while the new node starts (--terminate-first)."
            if assumed.terminates_first
            else "It launches the new node first (--terminate-first assumes the opposite).",
        ]
    return [
        *order,
        f"A new node takes {format_duration(assumed.node_start)} with its warm-up (--node-start).",
        f"A new pod is ready after {format_duration(assumed.pod_start)} (--pod-start).",
        f"A pod stops {format_duration(assumed.pod_stop)} after its preStop hook (--pod-stop).",
        "New nodes have room for every pod, and join the same load balancers.",
        "Volumes move to a new node without delay.",
    ]
