"""Takes in an operator's commands."""

from lastcall.drain.departure.commands import apply_command, is_stale
from lastcall.errors import ApiError
from lastcall.events import Command, Verb
from lastcall.reconcile.intake.admission import admit, group_of, save_unless_observed
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records


def take_in_command(run: Invocation, records: Records, command: Command) -> None:
    """Applies it to its drain. The pass saves the receipt, for which the operator waits."""
    key, now = command.instance_id, run.clock.now()
    drain = records.drains.get(key)
    if command.verb == Verb.KEEP and not is_stale(command, now):
        _take_in_keep(run, records, command)
    elif drain is None:
        run.log.ignored(f"there is no open drain to {command.verb}", key)
    else:
        apply_command(drain, command, now)
        records.look_now(drain, at_instance=True)


def _take_in_keep(run: Invocation, records: Records, command: Command) -> None:
    key = command.instance_id
    try:
        group = group_of(run, key)
        if group is None or not run.policy(group).enforces:
            run.log.ignored("the instance is in no group that lastcall enforces", key)
        elif drain := admit(run, records, key, group):
            hold = run.policy(group).max_hold
            apply_command(drain, command, run.clock.now(), hold)
            save_unless_observed(run, records, drain)
    except ApiError as error:
        run.log.failure("Command not taken in", error, instance=key)
