"""Plays one scenario, judges it, and reports on it."""

from dataclasses import replace

from tests.drawn.judge import checks, gate
from tests.drawn.play import play
from tests.drawn.scenarios import (
    FAILS_AFTER,
    PLENTY,
    CallsFail,
    GateIsDown,
    NewVersion,
    PassesStop,
    PassIsKilled,
    SecondNodeLeaves,
    SuccessorFails,
)
from tests.drawn.stages.in_memory import InMemory

IN_AN_OUTAGE = "worse off: requests, as lastcall was down"

_OUTAGES = (CallsFail, GateIsDown, PassesStop, PassIsKilled)
_SHORT = 40  # Lines of a timeline.


class Trial:
    """A scenario's history, the harms in it, and lastcall's faults."""

    def __init__(self, scenario, make_stage=InMemory):
        self.scenario = scenario
        self.history = history = play(make_stage(gate=bool(scenario.evictor)), scenario)
        tolls = checks.tolls_of(scenario, history)
        self.harms = [harm for toll in tolls for harm in toll.harms]
        self.faults = [
            *checks.untold_harms(tolls, history),
            *checks.false_alarms(tolls, history),
            *checks.broken_promises(tolls, history),
        ]
        if scenario.evictor:
            self.faults += gate.broken_promises(scenario, history)
        # Otherwise nobody can be worse off.
        if self.harms or history.idle_nodes or gate.may_be_hindered(history):
            worse_off = _worse_off(tolls, history, scenario, make_stage)
            self.faults += _blaming_outages(worse_off, scenario, make_stage)

    def report(self, *, whole=False):
        lines = [f"FAULT {fault.kind} ({fault.text})" for fault in self.faults]
        lines += [repr(self.scenario), *(f"harm: {harm}" for harm in self.harms)]
        for departure in self.history.departures:
            lines.append(f"{departure.node}: {departure.outcome or 'no record'}")
            lines += [f"  unseen: {what}" for what in departure.unseen]
            lines += [f"  {told.kind}: {told.text}" for told in departure.disruptions]
        story = timeline(
            self.history, set() if whole else {fault.workload for fault in self.faults}
        )
        if not whole and len(story) > _SHORT:
            story[_SHORT // 2 : -_SHORT // 2] = ["    ..."]
        return "\n".join(lines + story)


def _worse_off(tolls, history, scenario, make_stage):
    """Returns the ways in which a plain drain does better, however the mishaps' timing falls."""

    def than_plain(variant):
        plain = play(make_stage(), variant, plain=True)
        worse = checks.worse_off(tolls, checks.tolls_of(variant, plain))
        if gate.removes_more(history, plain):
            # Such a pod dies with its instance, once someone has unblocked the plain drain.
            doomed = {
                workload.name
                for workload in variant.workloads
                if workload.tolerates_karpenter or workload.owner == "DaemonSet"
            }
            worse = [fault for fault in worse if fault.workload not in doomed]
        return [*worse, *gate.hindrances(history, plain), *checks.needless_nodes(history, plain)]

    faults = than_plain(scenario)
    for unlucky in {_without_luck(scenario, after) for after in FAILS_AFTER} - {scenario}:
        if not faults:
            break
        still = {(fault.kind, fault.workload) for fault in than_plain(unlucky)}
        faults = [fault for fault in faults if (fault.kind, fault.workload) in still]
    return faults


def _blaming_outages(faults, scenario, make_stage):
    """Renames the losses of requests that a drain has only because lastcall itself was down."""
    others = tuple(mishap for mishap in scenario.mishaps if not isinstance(mishap, _OUTAGES))
    if not (faults and scenario.evictor) or others == scenario.mishaps:
        return faults
    anyway = Trial(replace(scenario, mishaps=others), make_stage).faults
    known = {(fault.kind, fault.workload) for fault in anyway}
    return [
        fault._replace(kind=IN_AN_OUTAGE)
        if fault.kind == "worse off: requests" and (fault.kind, fault.workload) not in known
        else fault
        for fault in faults
    ]


def _without_luck(scenario, fails_after):
    """Returns the scenario with its mishaps timed so that a plain drain cannot be lucky.

    A plain drain may by chance precede a new version, or win the last room. Its new pod may also
    fail just when another is there, or be evicted from a second leaving node just before it runs,
    while no PodDisruptionBudget covers it.
    """

    def mistimed(mishap):
        if isinstance(mishap, SuccessorFails) and mishap.after:
            return replace(mishap, after=fails_after)
        if isinstance(mishap, SecondNodeLeaves):
            return replace(mishap, at=mishap.at + 1)
        return replace(mishap, at=min(mishap.at, -2)) if isinstance(mishap, NewVersion) else mishap

    mishaps = tuple(map(mistimed, scenario.mishaps))
    has_rivals = len(scenario.workloads) > 1 or any(
        isinstance(mishap, SecondNodeLeaves) for mishap in mishaps
    )
    is_contested = has_rivals and scenario.spare < PLENTY
    return replace(scenario, mishaps=mishaps, spare=-PLENTY if is_contested else scenario.spare)


def timeline(history, workloads=frozenset()):
    """Returns the history's notes as lines: those about the named workloads, or all of them."""
    return [
        f"{at:7.1f}  {text}"
        for at, workload, text in sorted(history.notes, key=lambda note: note[0])
        if at > history.began_at and (not workload or not any(workloads) or workload in workloads)
    ]
