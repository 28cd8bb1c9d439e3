"""Finds the cluster's groups that have no hook. Their nodes would die undrained, and unseen."""

import math

from lastcall.drain.model.reminders import Caution
from lastcall.errors import OutOfTimeError
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_TOPIC = "no hook "
_CHECK_EVERY = 300.0
_CHECK_FOR = 1.0


def watch_hooks(run: Invocation, records: Records) -> None:
    """Warns of each group that lacks the hook. Those are read at each tick, the others seldom."""
    runtime, reminders, hook = run.runtime, records.reminders, run.settings.hook_name
    enforced = {name for name, group in run.groups.items() if run.policy(group).enforces}
    seen_at = runtime.hooks_seen_at = {
        name: runtime.hooks_seen_at.get(name, -math.inf) for name in enforced
    }

    def check(group: str) -> None:
        found = runtime.autoscaling.termination_hook(group, hook)
        if found is not None:
            seen_at[group] = run.clock.now()
            reminders.drop(reminders.get(Caution, _TOPIC + group))
            return
        run.log.count("GroupsWithoutHook")
        text = f"Group {group} has no hook {hook}, so it is not drained. Run `lastcall hooks add`"
        if reminders.warn(_TOPIC + group, text):
            run.log.warning("Group has no hook", group=group)

    due = [name for name in enforced if run.clock.now() >= seen_at[name] + _CHECK_EVERY]
    due.sort(key=seen_at.__getitem__)
    for group, error in run.reading.at_most(_CHECK_FOR).each(check, due, workers=2):
        if not isinstance(error, OutOfTimeError):  # Those go first at the next tick.
            run.report("Hook not read", error, group=group)
    for caution in reminders.of(Caution):
        if caution.key.startswith(_TOPIC) and caution.key.removeprefix(_TOPIC) not in enforced:
            reminders.drop(caution)
