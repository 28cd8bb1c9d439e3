"""`lastcall plan --group NAME --roll`."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

from lastcall.drain.forecast.forecast import PodForecast
from lastcall.drain.model.observed import MANAGED_TAG, Observation
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.verdicts import Action
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.evictors import Evictor, profile_of
from lastcall.kube.node_claims import claim_of
from lastcall.reconcile.preview import Previewer
from lastcall.text import counted
from lastcall_cli.commands.drains import harms, plan, remedies, report
from lastcall_cli.commands.drains.locate import NodeGroup, find_group
from lastcall_cli.commands.drains.naming import short_name
from lastcall_cli.commands.drains.report import Section, some
from lastcall_cli.connect import Connection
from lastcall_cli.options import ReportFormat
from lastcall_cli.output import progress, show_json
from lastcall_cli.roll.managed_upgrade import GATE_HOLD, PATIENCE, PAUSE, RETRY, CutShort
from lastcall_cli.roll.roll import Assumptions, Roll, forecast_roll


@dataclass(frozen=True)
class RollFlags:
    """None is what the group or the installation suggests."""

    at_once: int | None
    node_start: float
    pod_start: float
    pod_stop: float
    terminate_first: bool
    gate: bool | None


@dataclass
class _Blocker:
    workload: str
    kind: BlockerKind
    text: str
    remedy: str
    pods: int = 0
    nodes: list[str] = field(default_factory=list)


def show_roll(connection: Connection, name: str, flags: RollFlags, output: ReportFormat) -> None:
    previewer = Previewer(connection.settings, connection.aws, connection.kube)
    group = find_group(connection, name)
    if not group.in_service:
        empty = _sentence(group.title)
        raise LastcallError(f"{empty} has no instance in service, so a roll replaces none.")
    assumed = _assumptions(connection, group, flags)
    with progress() as previewer.tell:
        preview = previewer.look_at(group.in_service, together=False)
        nodes = [(drain, _with_claim(connection, preview.seen(drain))) for drain in preview.drains]
        roll = forecast_roll(
            nodes,
            preview.budgets,
            connection.settings,
            assumed,
            previewer.clock.now(),
            lambda done: previewer.tell("Forecasting", f"{done} of {len(nodes)}"),
        )
    warnings = list(_warnings(connection, previewer, group, roll, assumed))
    found = harms.by_workload((node.drain, node.disruptions) for node in roll.nodes)
    if output is not ReportFormat.JSON:
        report.show(_sections(group, roll, assumed, found, warnings), output)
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
                "gate": assumed.has_gate if assumed.evictor else None,
            },
            "unblocked_seconds": round(roll.seconds),
            "longest_seconds": round(roll.longest),
            "blockers": [asdict(blocker) for blocker in _blockers(roll)],
            "disruptions": harms.as_json(found),
            "cut_short": [asdict(cut) for cut in dict.fromkeys(roll.cut_short)],
            "warnings": warnings,
            "nodes": [
                plan.as_json(node) | {"batch": number}
                for number, batch in enumerate(roll.batches, 1)
                for node in batch
            ],
        }
    )


def _with_claim(connection: Connection, seen: Observation) -> Observation:
    return replace(seen, claim=claim_of(connection.kube, seen.node)) if seen.node else seen


def _assumptions(connection: Connection, group: NodeGroup, flags: RollFlags) -> Assumptions:
    count = len(group.in_service)
    if group.group is None:
        evictor, usual = Evictor.KARPENTER, math.ceil(count / 10)  # A NodePool's default budget.
    elif MANAGED_TAG in group.group.tags:
        evictor, usual = Evictor.EKS, 1
    else:
        evictor, usual = None, max(1, count // 10)
    if evictor and flags.terminate_first:
        raise LastcallError(
            f"{profile_of(evictor).title} manages {group.title}, and the forecast of its upgrade "
            "launches first. Drop --terminate-first."
        )
    has_gate = bool(evictor) and (plan.has_gate(connection) if flags.gate is None else flags.gate)
    return Assumptions(
        flags.at_once or usual,
        flags.node_start,
        flags.pod_start,
        flags.pod_stop,
        flags.terminate_first,
        evictor,
        has_gate,
    )


def _warnings(
    connection: Connection, previewer: Previewer, group: NodeGroup, roll: Roll, assumed: Assumptions
) -> Iterator[str]:
    if group.group:
        yield from plan.group_warnings(previewer, group.group)
    if assumed.evictor and not assumed.has_gate:
        yield (
            f"Without the gate, {profile_of(assumed.evictor).title} evicts the pods before "
            "lastcall is asked. To see what the gate would change, add --gate."
        )
    if not (assumed.evictor or connection.settings.steer_refresh):
        yield "SteerRefresh is false, so pods can move to old nodes, and be disrupted again there."
    if others := len(group.members) - len(roll.nodes):
        yield f"Left out, as not in service: {counted(others, 'instance')}."
    yield from dict.fromkeys(warning for node in roll.nodes for warning in node.warnings)
    yield from connection.teardown_notes()


def _blockers(roll: Roll) -> list[_Blocker]:
    found: dict[tuple[str, BlockerKind], _Blocker] = {}
    for node in roll.nodes:
        for entry in node.pods:
            if kind := _kind(entry):
                key, text = (entry.pod.workload_title, kind), entry.blocker or entry.verdict.reason
                blocker = found.setdefault(key, _Blocker(*key, text, remedies.FOR_BLOCKER[kind]))
                blocker.pods += 1
                if short_name(node.drain) not in blocker.nodes:
                    blocker.nodes.append(short_name(node.drain))
    return sorted(found.values(), key=lambda blocker: (-len(blocker.nodes), blocker.workload))


def _kind(entry: PodForecast) -> BlockerKind | None:
    if entry.blocker:
        return BlockerKind.REFUSAL if entry.is_refused else BlockerKind.SESSION
    is_work = entry.verdict.is_work and entry.verdict.action is Action.WAIT
    return BlockerKind.WORK if is_work else None


def _sections(
    group: NodeGroup, roll: Roll, assumed: Assumptions, found: list[harms.Harm], warnings: list[str]
) -> Iterator[Section]:
    blockers = _blockers(roll)
    yield Section(f"Replacing {group.title}", list(_verdict(roll, blockers, found)))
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
                some(blocker.nodes),
                _sentence(blocker.text),
                blocker.remedy,
            ]
            for blocker in blockers
        ],
        sentences=2,
    )
    yield harms.section("Disruptions", found)
    if assumed.is_managed:
        yield _cut_short(roll.cut_short)
    yield Section(
        "Nodes",
        columns=["Batch", "Node", "Time", "If blocked", "Disruptions"],
        rows=[
            [
                number,
                short_name(node.drain),
                format_duration(node.hold),
                format_duration(node.longest_hold) if node.longest_hold > node.hold else "-",
                len(node.disruptions),
            ]
            for number, batch in enumerate(roll.batches, 1)
            for node in batch
        ],
    )
    yield Section("Assumptions", list(_assumed(assumed)))


def _verdict(roll: Roll, blockers: list[_Blocker], found: list[harms.Harm]) -> Iterator[str]:
    time = f"{counted(len(roll.nodes), 'node')}, in about {format_duration(roll.seconds)}"
    if roll.longest > roll.seconds:
        time += f" if nothing blocks, and in up to {format_duration(roll.longest)} otherwise"
    yield f"{time}."
    blocking, harmed = ({entry.workload for entry in each} for each in (blockers, found))
    yield f"Workloads that will block: {len(blocking)}. That will be disrupted: {len(harmed)}."
    if any(cut.fails_upgrade for cut in roll.cut_short):
        yield "As things stand, the upgrade fails with PodEvictionFailure."


def _cut_short(cut_short: list[CutShort]) -> Section:
    nodes: dict[tuple[str, str], list[str]] = {}
    for cut in dict.fromkeys(cut_short):
        key = cut.workload or "The whole node", cut.text
        nodes.setdefault(key, []).append(cut.node.partition(".")[0])
    return Section(
        f"What EKS's {format_duration(PATIENCE)} for each node would cut short",
        [] if nodes else ["Nothing."],
        ["Workload", "Nodes", "What happens"],
        [[workload, some(names), text] for (workload, text), names in nodes.items()],
        sentences=1,
    )


def _assumed(assumed: Assumptions) -> Iterator[str]:
    nodes = f"{counted(assumed.at_once, 'node')} at a time (--at-once)"
    if assumed.is_managed:
        yield f"EKS launches the new nodes, and then drains {nodes}."
        yield f"It asks again for a refused eviction after {format_duration(RETRY)}."
        yield f"It waits {format_duration(PAUSE)} before it terminates a node that it has emptied."
        yield (
            f"The gate holds a node for {format_duration(GATE_HOLD)} at most (or --no-gate)."
            if assumed.has_gate
            else "No gate makes its evictions wait (or --gate)."
        )
    elif assumed.evictor:
        yield f"Karpenter launches the new nodes first, and drains {nodes}."
        yield (
            "The gate holds it (or --no-gate)."
            if assumed.has_gate
            else "No gate holds it (or --gate)."
        )
    else:
        yield f"A refresh replaces {nodes}."
        yield (
            "It terminates a node while the new one starts (--terminate-first)."
            if assumed.terminates_first
            else "It launches a new node before it terminates one (or --terminate-first)."
        )
    yield f"A new node takes {format_duration(assumed.node_start)}, warm-up and all (--node-start)."
    yield f"A new pod is ready after {format_duration(assumed.pod_start)} (--pod-start)."
    yield f"A pod stops {format_duration(assumed.pod_stop)} after its preStop hook (--pod-stop)."
    yield "New nodes have room for every pod, and join the same load balancers."
    yield "Volumes move in no time."


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
