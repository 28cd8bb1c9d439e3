"""Takes in two-minute warnings: of Spot, and of a capacity reservation."""

from collections.abc import Sequence
from functools import partial

from lastcall.drain.departure import opening
from lastcall.drain.departure.opening import spot_deadline
from lastcall.drain.groups.fleet import PAST_ITS_HOOKS
from lastcall.drain.model.reminders import Interruption, Pulse
from lastcall.events import SpotWarning
from lastcall.notices import SPOT_NOTICE
from lastcall.reconcile.intake.admission import admit, group_of, not_ours, save_unless_observed
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records


def take_in_warnings(
    run: Invocation, records: Records, warnings: Sequence[SpotWarning]
) -> tuple[SpotWarning, ...]:
    """Opens or shortens their drains, and returns the ones to try again."""
    unique = {warning.instance_id: warning for warning in reversed(warnings)}.values()
    failures = run.writing.each(partial(_take_in, run, records), unique)
    for warning, error in failures:
        run.log.failure("Spot warning not taken in", error, instance=warning.instance_id)
    return still_in_time(run, [warning for warning, _ in failures])


def still_in_time(run: Invocation, warnings: Sequence[SpotWarning]) -> tuple[SpotWarning, ...]:
    """The warnings that have not expired, each with a fixed time so that a retry cannot move it."""
    now = run.clock.now()
    return tuple(
        SpotWarning(warning.instance_id, deadline - SPOT_NOTICE)
        for warning in warnings
        if (deadline := spot_deadline(warning.issued_at, now)) > now
    )


def _take_in(run: Invocation, records: Records, warning: SpotWarning) -> None:
    now, instance_id = run.clock.now(), warning.instance_id
    deadline = opening.spot_deadline(warning.issued_at, now)
    if deadline <= now:
        run.log.ignored("the Spot warning's two minutes are over", instance_id)
        return
    drain = records.drains.get(instance_id)
    if drain is None:
        group = group_of(run, instance_id)
        if group is None:
            run.log.ignored(not_ours(run), instance_id)
            if run.settings.gate or records.reminders.get(Pulse, Pulse.KEY):
                records.reminders.keep(Interruption(key=instance_id, expires_at=deadline))
            return
        if group.states[instance_id] in PAST_ITS_HOOKS:
            run.log.ignored("the instance's hooks are over already", instance_id)
            return
        drain = admit(run, records, instance_id, group)
    if drain is not None:
        opening.end_early_phase(drain, None, run.settings, now)
        opening.add_spot_warning(drain, deadline, now)
        save_unless_observed(run, records, drain)
