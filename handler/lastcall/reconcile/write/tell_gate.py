"""Writes into the journal which evictions the gate is to hold.

The gate never reads a drain's record.
"""

from functools import partial

from lastcall.drain.model.pacing import LEASE
from lastcall.drain.model.record import UID_PREFIX, Drain, Gate
from lastcall.drain.model.reminders import NodeHolds, RefusedAsk
from lastcall.drain.model.words import BlockerKind, Outcome
from lastcall.drain.outcome import progress
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records

_KEPT_FOR = 600.0
_OPEN_AFTER_THE_END = 3600.0
_MOST_TEXT = 200
_TAKEN_OVER = {"at": 0.0, "passes_from": None, "passes": False}


def tell_gate(run: Invocation, records: Records) -> None:
    """Updates the gate's journal item for each node whose drain is open or has just ended."""
    now = run.now
    reminders = records.reminders
    expires_at = now - now % (_KEPT_FOR / 2) + _KEPT_FOR  # So that it seldom changes.
    held = {
        drain.instance_id: _hold_of(drain, gate, expires_at)
        for drain in records.all()
        if (gate := drain.departure.gate) and drain.outcome is None
    }
    ended = {
        drain.instance_id: NodeHolds(
            key=drain.instance_id, expires_at=now + _OPEN_AFTER_THE_END, until=now
        )
        for drain in (*run.news.finished, *records.all())
        if drain.gate and drain.outcome not in (None, Outcome.CALLED_OFF)
        if not drain.departure.comes_back
    }
    current = ended | held
    # Only an open drain awaits something. If its item stayed, the gate would think passes stopped.
    outdated = [old for old in reminders.of(NodeHolds) if old.awaited and old.key not in current]
    run.each(Work.GATE, reminders.keep, current.values())
    run.each(Work.GATE, reminders.drop, outdated)
    run.each(Work.GATE, partial(_review, run, records), reminders.of(RefusedAsk))


def _review(run: Invocation, records: Records, asked: RefusedAsk) -> None:
    """Decides on an eviction that was refused once under a cordon.

    If the evictor has not retried in time and no drain holds the pod, the gate will allow the
    evictor's next try.
    """
    drain = records.drains.get(asked.instance_id)
    gate = drain.departure.gate if drain else None
    ask = gate.asks.get(asked.uid[:UID_PREFIX]) if gate else None
    is_taken_over = (gate and gate.profile.removes_node and not gate.gave_up) or (
        ask and ask.user == asked.user
    )
    if is_taken_over or (drain and not drain.departure.can_be_called_off):
        records.reminders.keep(asked.model_copy(update=_TAKEN_OVER))
    elif asked.passes_from is not None and not asked.passes:
        # A retry may still be waiting in a full queue.
        if run.started_at >= asked.passes_from and not run.is_behind:
            records.reminders.keep(asked.model_copy(update={"passes": True}))
        else:
            run.come_back_by(asked.passes_from)


def _hold_of(drain: Drain, gate: Gate, expires_at: float) -> NodeHolds:
    awaited = {
        blocker.subject: blocker.text[:_MOST_TEXT]
        for blocker in drain.blockers
        if blocker.workload and blocker.kind is not BlockerKind.TURN
    }
    until = gate.seen_at + LEASE
    # Under a cordon, a pod that is asked for later has a deadline of its own.
    is_lease = until < drain.deadline or (drain.departure.only_prepares and not gate.released_by)
    return NodeHolds(
        key=drain.instance_id,
        expires_at=expires_at,
        until=until if is_lease else drain.deadline,
        is_lease=is_lease,
        asks=gate.asks,
        let_through=gate.let_through,
        holds_node=gate.holds_node,
        node_until=gate.node_until,
        awaited=awaited | {"": progress.describe_blockers(drain.blockers)[:_MOST_TEXT]},
    )
