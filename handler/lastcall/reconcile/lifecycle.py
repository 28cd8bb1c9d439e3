"""Our lifecycle actions: keeps them open, notices when one has closed, and completes them."""

from lastcall.drain import pacing
from lastcall.drain.decide import settle
from lastcall.drain.opening import WAITING_STATES
from lastcall.drain.record import Drain, Outcome
from lastcall.errors import ApiError, OutOfTimeError
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger


def send_heartbeats(run: Invocation, ledger: Ledger) -> None:
    """Those that are due, most urgent first."""
    now = run.clock.now()
    hooks = [(drain.hook, drain) for drain in ledger.all() if drain.hook]
    due = [
        drain
        for hook, drain in sorted(hooks, key=lambda each: pacing.heartbeat_needed_by(each[0]))
        # Should completing fail for good, the hook's own timeout still ends the hold.
        if pacing.heartbeat_wanted(hook, now) and not (drain.outcome and now > drain.deadline)
    ]
    _beat(run, ledger, due)


def notice_closed_actions(run: Invocation, ledger: Ledger) -> None:
    """Finds actions that were completed by hand or timed out, between two heartbeats."""
    hooked = [drain for drain in ledger.all() if drain.hook and not drain.outcome]
    try:
        states = run.runtime.autoscaling.states([drain.instance_id for drain in hooked])
    except ApiError as error:
        run.log.failure("Lifecycle states not read", error)
        return
    _beat(
        run, ledger, [each for each in hooked if states.get(each.instance_id) not in WAITING_STATES]
    )


def release(run: Invocation, ledger: Ledger, drain: Drain) -> None:
    """The outcome is saved first. Of two passes that race, only one can save it."""
    ledger.save(drain)
    if drain.hook and drain.outcome is not Outcome.RELEASED_ELSEWHERE:
        run.runtime.autoscaling.complete(
            drain.group, drain.hook.name, drain.instance_id, drain.result
        )
    ledger.finish(drain)


def _beat(run: Invocation, ledger: Ledger, drains: list[Drain]) -> None:
    def beat(drain: Drain) -> None:
        assert drain.hook is not None
        now = run.clock.now()
        if run.runtime.autoscaling.heartbeat(drain.group, drain.hook.name, drain.instance_id):
            drain.hook.heartbeat_at = now
            return
        if drain.outcome is None:
            reason = "the action was completed by someone else, or timed out"
            settle(drain, Outcome.RELEASED_ELSEWHERE, reason, now)
        ledger.save(drain)
        ledger.finish(drain)

    for drain, error in run.budget.each(beat, drains):
        if not isinstance(error, OutOfTimeError):
            run.log.failure("Heartbeat failed", error, drain)
