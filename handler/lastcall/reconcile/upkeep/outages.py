"""Records when each Service that a drain took down is back, which is mostly after the release."""

from contextlib import suppress
from functools import partial

from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Outage
from lastcall.drain.outcome import disruptions
from lastcall.errors import ConflictError
from lastcall.kube.pods import pods_in
from lastcall.kube.services import selector_of
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_LOOK_FOR = 2.0


def follow_outages(run: Invocation, records: Records) -> None:
    """Once a minute is enough, as a pod shows when it became ready."""

    def in_open(drain: Drain) -> None:
        if _has_news(run, drain):
            with suppress(ConflictError):
                records.save(drain)

    def in_history(reminder: Outage) -> None:
        drain = run.runtime.journal.find_finished(reminder.key, reminder.started_at)
        if drain and _has_news(run, drain):
            run.runtime.journal.add_to_history(drain)
        if not (drain and disruptions.open_outages(drain)):
            records.reminders.drop(reminder)

    tasks = [partial(in_open, drain) for drain in records.all() if disruptions.open_outages(drain)]
    tasks += [partial(in_history, reminder) for reminder in records.reminders.of(Outage)]
    for _, error in run.reading.at_most(_LOOK_FOR).each(lambda task: task(), tasks):
        run.log.warning("End of an outage not recorded", error=str(error))


def _has_news(run: Invocation, drain: Drain) -> bool:
    outages = disruptions.open_outages(drain)
    for outage in outages:
        namespace, _, name = outage.service.partition("/")
        if selector := selector_of(run.kube, namespace, name):
            pods = pods_in(run.kube, namespace, selector)
            disruptions.record_recovery(drain, outage, pods, run.clock.now())
    return outages != disruptions.open_outages(drain)
