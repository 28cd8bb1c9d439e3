"""Departures that lastcall does not hold: observe mode, groups that are off, and late hooks.

Nothing here writes to Kubernetes or to a balancer.
"""

from collections.abc import Mapping
from functools import partial

from lastcall.drain.departure import opening
from lastcall.drain.forecast import observe_record
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.reconcile.look.instances import look_at_instances
from lastcall.reconcile.preview import Preview
from lastcall.reconcile.runtime.invocation import Invocation, Unheld
from lastcall.reconcile.runtime.records import HOOK_MAY_COME_FOR, Records
from lastcall.reconcile.write import lifecycle

_FIRST_LOOKS_FOR = 2.0  # Once the hook is completed, its pods and targets soon vanish.
_LATER_LOOKS_FOR = 4.0


def pass_unheld(run: Invocation, records: Records) -> None:
    """Lets the waiting instances go, and records what a drain of the observed ones would do."""
    drains, waiting = list(run.unheld.to_observe.values()), run.unheld.to_let_go
    run.unheld = Unheld()
    if not drains:
        _let_go(run, records, waiting)
        return
    preview = Preview(run, drains, records.all())
    look_at_instances(run, drains)
    limit = run.reading.at_most(_FIRST_LOOKS_FOR)
    preview.look(limit)
    if not limit.spent:
        preview.balancers.read()
    _let_go(run, records, waiting)
    for drain, error in preview.look(run.reading.at_most(_LATER_LOOKS_FOR)):
        observe_record.record_blindness(drain, str(error), run.clock.now())
    _foresee(run, preview, [drain for drain in drains if drain.outcome is None])
    for drain, error in run.saving.each(partial(_file, run, records, waiting), drains):
        run.report("Observation not saved", error, drain)


def _let_go(run: Invocation, records: Records, waiting: Mapping[str, str]) -> None:
    def let_go(key: str) -> None:
        lifecycle.let_go(run, key, waiting[key])
        _note_hook(run, records, key)

    for key, error in run.answering.each(let_go, waiting):
        run.report("Instance not let go", error, instance=key)
        run.owes_sweep = True


def _foresee(run: Invocation, preview: Preview, drains: list[Drain]) -> None:
    if not drains:
        return
    preview.read_balancers()

    def foresee(drain: Drain) -> None:
        observe_record.record_forecast(drain, preview.forecast(drain), run.clock.now())

    for drain, error in run.writing.each(foresee, drains, workers=1):
        run.report("Drain not foreseen", error, drain)
        observe_record.record_blindness(drain, str(error), run.clock.now())


def _file(run: Invocation, records: Records, waiting: Mapping[str, str], drain: Drain) -> None:
    drain.trim()
    run.runtime.journal.add_to_history(drain)
    run.log.released(drain, 0.0)
    run.news.finished.append(drain)
    records.reminders.keep(
        Recorded(
            key=drain.instance_id,
            expires_at=run.clock.now() + HOOK_MAY_COME_FOR,
            started_at=drain.started_at,
            observed=True,
            by_autoscaler=drain.departure.is_by_autoscaler,
            hook_came=drain.instance_id in waiting,
        )
    )


def _note_hook(run: Invocation, records: Records, key: str) -> None:
    """Adds the hook to the record of the warning that came before it."""
    recorded, journal = records.reminders.get(Recorded, key), run.runtime.journal
    if recorded is None or recorded.hook_came:
        return
    if drain := journal.find_finished(key, recorded.started_at):
        opening.record_late_hook(drain, run.clock.now())
        journal.add_to_history(drain)
    recorded.hook_came = True
    records.reminders.keep(recorded)
