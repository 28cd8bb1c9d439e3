"""Departures that lastcall does not hold: observe mode, groups that are off, and late hooks.

Nothing here writes to Kubernetes or to a balancer.
"""

from dataclasses import replace

from lastcall.drain.departure import deadline, opening
from lastcall.drain.forecast import observe_record
from lastcall.drain.forecast.forecast import forecast
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.errors import LastcallError
from lastcall.kube.budgets import list_budgets
from lastcall.reconcile.observe import Observer
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import HOOK_MAY_COME_FOR, Records
from lastcall.reconcile.watch_balancers import BalancerReader
from lastcall.reconcile.write import lifecycle

_FIRST_LOOKS_FOR = 2.0  # Once the hook is completed, its pods and targets soon vanish.
_LATER_LOOKS_FOR = 4.0
_ROUNDS = 3  # Of balancer readings.


def pass_unheld(run: Invocation, records: Records) -> bool:
    """Lets the waiting ones go, and records the observed ones. False: try a hook again."""
    if not (records.to_observe or records.to_let_go):
        return True
    drains, records.to_observe = list(records.to_observe.values()), {}
    waiting, records.to_let_go = records.to_let_go, {}
    observer, seen = Observer(run, [*records.all(), *drains]), dict[str, Observation]()

    def look(drain: Drain) -> None:
        seen[drain.instance_id] = _look(run, observer, drain)

    def let_go(key: str) -> None:
        lifecycle.let_go(run, key, waiting[key])
        _note_hook(run, records, key)

    if drains:
        observer.look_at_instances(drains)
    limit, balancers = run.reading.at_most(_FIRST_LOOKS_FOR), BalancerReader(run, drains)
    unseen = limit.each(look, drains)
    if drains and not limit.spent:
        balancers.read()
    failures = run.answering.each(let_go, waiting)
    for key, error in failures:
        run.report("Instance not let go", error, instance=key)
    if drains:
        unseen = run.reading.at_most(_LATER_LOOKS_FOR).each(look, [drain for drain, _ in unseen])
        for drain, error in unseen:
            observe_record.record_blindness(drain, str(error), run.clock.now())
        _foresee(run, balancers, [drain for drain in drains if drain.outcome is None], seen)
        for drain, error in run.saving.each(lambda one: _file(run, records, one, waiting), drains):
            run.report("Observation not saved", error, drain)
    return not failures


def _look(run: Invocation, observer: Observer, drain: Drain) -> Observation:
    """A forecast with a hole in it would mislead, so any failure raises."""
    node = observer.find_node(drain)
    opening.record_node(drain, node, run.clock.now())
    seen = observer.observe(drain, node, with_volumes=False)
    causes = [*seen.unread.values(), *(around.unread for around in seen.surroundings.values())]
    if cause := next(filter(None, causes), None):
        raise LastcallError(cause)
    return replace(seen, still_open=frozenset(), queued=False, lacks_new_node=False)


def _foresee(
    run: Invocation, balancers: BalancerReader, drains: list[Drain], seen: dict[str, Observation]
) -> None:
    if not drains:
        return
    for _ in range(_ROUNDS):
        if not all(drain.scan.done for drain in drains):
            balancers.read()
    balancers.learn_all_delays(patience=1)

    def foresee(drain: Drain) -> None:
        now, certain = run.clock.now(), drain.model_copy(update={"causes": {}}, deep=True)
        if not drain.departure.has_deadline:
            deadline.begin_hold(certain, run.settings.max_hold, now)
        budgets = run.memo.get("budgets", lambda: list_budgets(run.kube))
        found = forecast(certain, seen[drain.instance_id], budgets, run.settings, now)
        observe_record.record_forecast(drain, found, now)

    for drain, error in run.writing.each(foresee, drains, workers=1):
        run.report("Drain not foreseen", error, drain)
        observe_record.record_blindness(drain, str(error), run.clock.now())


def _file(run: Invocation, records: Records, drain: Drain, waiting: dict[str, str]) -> None:
    drain.trim()
    run.call("dynamodb", lambda: run.runtime.journal.add_to_history(drain))
    run.log.released(drain, 0.0)
    records.finished.append(drain)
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
    """A warning and the hook that follows it are one record."""
    recorded, journal = records.reminders.get(Recorded, key), run.runtime.journal
    if recorded is None or recorded.hook_came:
        return
    if drain := run.call("dynamodb", lambda: journal.find_finished(key, recorded.started_at)):
        opening.record_late_hook(drain, run.clock.now())
        run.call("dynamodb", lambda: journal.add_to_history(drain))
    recorded.hook_came = True
    records.reminders.keep(recorded)
