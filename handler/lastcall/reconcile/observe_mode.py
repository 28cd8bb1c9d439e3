"""Departures that lastcall does not hold: observe mode, groups that are off, and late hooks.

Nothing here writes to Kubernetes or to a load balancer.
"""

from collections.abc import Mapping
from functools import partial

from lastcall.drain.departure import opening
from lastcall.drain.forecast.forecast import record_blindness, record_forecast
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.reconcile.look.other_nodes import look_at_instances
from lastcall.reconcile.preview import Preview
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import HOOK_MAY_COME_FOR, Records
from lastcall.reconcile.write import lifecycle

_FIRST_LOOKS_FOR = 2.0  # Once the hook is completed, the node's pods and targets soon vanish.
_LATER_LOOKS_FOR = 4.0


def release_and_observe(run: Invocation, records: Records) -> None:
    """Completes the hooks of nodes that are not to be held, and records observed drains."""
    drains = list(run.to_observe.values())
    waiting = run.to_let_go
    run.to_observe = {}
    run.to_let_go = {}
    preview = Preview(run, drains, records.all()) if drains else None
    if preview:
        look_at_instances(run, drains)
        limit = run.reading.at_most(_FIRST_LOOKS_FOR)
        preview.look(limit)
        if not limit.spent:
            preview.balancers.read()
    if run.each(Work.HOOKS_WITHOUT_DRAIN, partial(_let_go, run, records, waiting), waiting):
        run.owes_sweep = True
    if preview:
        _forecast(run, preview)
        run.each(Work.OBSERVATIONS, partial(_file, run, records, waiting), drains)


def add_observation(run: Invocation, drain: Drain, *, is_new: bool = True) -> None:
    """Stores an observed drain in the history. A new observation is also announced."""
    drain.trim()
    run.journal.add_to_history(drain)
    if is_new:
        run.log.released(drain, 0.0)
        run.news.finished.append(drain)


def _let_go(run: Invocation, records: Records, groups: Mapping[str, str], key: str) -> None:
    """Completes the instance's hook, and notes the hook in the record of an earlier warning."""
    lifecycle.let_go(run, key, groups[key])
    recorded = records.reminders.get(Recorded, key)
    if recorded and not recorded.hook_came:
        if drain := run.journal.find_finished(key, recorded.started_at):
            opening.record_late_hook(drain, run.now)
            run.journal.add_to_history(drain)
        recorded.hook_came = True
        records.reminders.keep(recorded)


def _forecast(run: Invocation, preview: Preview) -> None:
    def record(drain: Drain) -> None:
        record_forecast(drain, preview.forecast(drain), run.now)

    failures = preview.look(run.reading.at_most(_LATER_LOOKS_FOR))
    if seen := preview.seen_drains():
        preview.read_balancers()
        failures += run.each(Work.FORECASTS, record, seen, workers=1)
    for drain, error in failures:
        record_blindness(drain, str(error), run.now)


def _file(run: Invocation, records: Records, waiting: Mapping[str, str], drain: Drain) -> None:
    add_observation(run, drain)
    records.reminders.keep(
        Recorded(
            key=drain.instance_id,
            expires_at=run.now + HOOK_MAY_COME_FOR,
            started_at=drain.started_at,
            observed=True,
            by_autoscaler=drain.departure.is_by_autoscaler,
            hook_came=drain.instance_id in waiting,
        )
    )
