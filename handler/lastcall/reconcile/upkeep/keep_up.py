"""The work that comes after the pass, as no held instance is waiting for it."""

from contextlib import suppress

from lastcall.drain.model.reminders import Launch
from lastcall.drain.model.words import BlockerKind
from lastcall.errors import ApiError
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.upkeep.gate_watch import watch_gate
from lastcall.reconcile.upkeep.hook_watch import watch_hooks
from lastcall.reconcile.upkeep.launch_hook import follow_launches
from lastcall.reconcile.upkeep.leftovers import reattach_leftovers
from lastcall.reconcile.upkeep.outages import follow_outages
from lastcall.reconcile.upkeep.warm_pool import reopen_returned_nodes


def keep_up(run: Invocation, records: Records, batch: Batch) -> None:
    blockers = (blocker.kind for drain in records.all() for blocker in drain.blockers)
    if batch.is_tick or records.reminders.of(Launch) or BlockerKind.NEW_NODE in blockers:
        reopen_returned_nodes(run, records)
    follow_launches(run, records)
    if batch.is_tick:
        watch_gate(run, records)
        reattach_leftovers(run, records)
        follow_outages(run, records)
        with suppress(ApiError):  # The sweep has reported it.
            watch_hooks(run, records)
