"""Writes down for the gate what each of its drains holds. It reads nothing else of a drain."""

from lastcall.drain.model.record import Drain, Gate
from lastcall.drain.model.reminders import Asked, Terms
from lastcall.drain.model.words import BlockerKind, Outcome
from lastcall.drain.outcome import progress
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

LEASE = 105.0  # A tick comes each minute, and an evictor asks again within 10 s.
KEPT_FOR = 600.0
_OPEN_AFTER_THE_END = 3600.0
_MOST_TEXT = 200


def tell_gate(run: Invocation, records: Records) -> None:
    now, reminders = run.clock.now(), records.reminders
    expires_at = now - now % (KEPT_FOR / 2) + KEPT_FOR  # So that it seldom changes.

    def tell(drain: Drain) -> None:
        key, gate = drain.instance_id, drain.departure.gate
        if gate is not None and drain.outcome is None:
            reminders.keep(_terms(drain, gate, expires_at))
        elif drain.outcome in (None, Outcome.CALLED_OFF) or drain.departure.comes_back:
            reminders.drop(reminders.get(Terms, key))
        else:
            reminders.keep(Terms(key=key, expires_at=now + _OPEN_AFTER_THE_END, until=now))

    finished = [drain for drain in run.news.finished if drain.instance_id not in records.drains]
    gated = [drain for drain in (*records.all(), *finished) if drain.gate]
    for drain, error in run.saving.each(tell, gated):
        run.report("Gate not told", error, drain)

    emptying = {drain.instance_id for drain in records.all() if drain.emptied_at is None}
    renewed = [
        asked.model_copy(update={"expires_at": expires_at})
        for asked in reminders.of(Asked)
        if asked.instance_id in emptying and asked.expires_at < expires_at
    ]
    for _, error in run.saving.each(reminders.keep, renewed):
        run.report("Gate not told", error)


def _terms(drain: Drain, gate: Gate, expires_at: float) -> Terms:
    awaited = {
        blocker.subject: blocker.text[:_MOST_TEXT]
        for blocker in drain.blockers
        if blocker.workload and blocker.kind is not BlockerKind.TURN
    }
    return Terms(
        key=drain.instance_id,
        expires_at=expires_at,
        until=min(gate.seen_at + LEASE, drain.deadline),
        is_lease=gate.seen_at + LEASE < drain.deadline,
        asked=gate.asked,
        let_through=gate.let_through,
        holds_node=gate.holds_node,
        awaited=awaited | {"": progress.summary(drain.blockers)[:_MOST_TEXT]},
    )
