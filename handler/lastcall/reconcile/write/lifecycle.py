"""The lifecycle actions of lastcall's hook: keeps them open, and notices when one has closed."""

import random
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from lastcall.drain.departure import opening
from lastcall.drain.groups import fleet
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Group, LifecycleHook
from lastcall.drain.model.record import Drain, Hook
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.settling import record_release, settle
from lastcall.events import Batch, Heartbeats, WakeUp
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records


class Waiting(NamedTuple):
    """An instance that may be waiting on lastcall's hook."""

    instance_id: str
    group: Group
    state: str


def send_heartbeats(run: Invocation, records: Records) -> None:
    """Sends the heartbeats that are due for the open drains, most urgent first."""
    due = [
        (pacing.heartbeat_needed_by(hook), drain)
        for drain in records.all()
        if (hook := hook_to_keep_open(drain, run.now)) and pacing.heartbeat_wanted(hook, run.now)
    ]
    _beat(run, [drain for _, drain in sorted(due, key=itemgetter(0))])


def hook_to_keep_open(drain: Drain, now: float) -> Hook | None:
    """The drain's hook, if that hook still gets heartbeats.

    They stop at a settled drain's deadline. So if completing the action fails for good, the hook's
    own timeout ends the hold.
    """
    return None if drain.outcome and now > drain.deadline else drain.hook


def notice_closed_actions(run: Invocation, drains: Sequence[Drain]) -> None:
    """Records the actions that timed out, or were completed by hand or by a pass that crashed."""
    # A heartbeat of this invocation has proved its action open already.
    hooked = [drain for drain in drains if drain.hook and drain.hook.heartbeat_at < run.started_at]
    with run.reporting("Lifecycle states not read"):
        states = run.autoscaling.states([drain.instance_id for drain in hooked])
        _beat(
            run,
            [
                drain
                for drain in hooked
                if states.get(drain.instance_id) not in fleet.WAITING_STATES
            ],
        )


def heartbeat_unrecorded(run: Invocation, waiting: Sequence[Waiting]) -> None:
    """Sends heartbeats for instances that cannot get a journal record, in `enforce` mode."""

    def beat(instance: Waiting) -> None:
        key, group, _ = instance
        if not run.policy(group).enforces:
            let_go(run, key, group.name)
        elif hook := our_hook(run, group.name):
            sent = run.unrecorded.get(key)
            # The next chance may be a tick away, so these come twice as often as other heartbeats.
            if not sent or run.now >= sent.last_at + hook.heartbeat_timeout / 6:
                prove_open(run, instance)

    run.each(Work.HEARTBEATS, beat, longest_unheard_first(run, waiting))


def recall_heartbeats(run: Invocation, batch: Batch) -> None:
    """Takes the times of heartbeats from wake-up messages, as another environment sent them."""
    for wake_up in batch.of(WakeUp):
        for key, sent in wake_up.unrecorded.items():
            times = *sent, *run.unrecorded.get(key, ())
            run.unrecorded[key] = Heartbeats(min(times), max(times))


def longest_unheard_first(run: Invocation, waiting: Sequence[Waiting]) -> list[Waiting]:
    """Sorts instances by their last heartbeat, so that each gets a turn if AWS throttles calls."""
    last = {key: sent.last_at for key, sent in run.unrecorded.items()}
    shuffled = random.sample(waiting, len(waiting))
    return sorted(shuffled, key=lambda instance: last.get(instance.instance_id, 0.0))


def prove_open(run: Invocation, instance: Waiting) -> LifecycleHook | None:
    """Sends a heartbeat, and returns the hook's timeouts if lastcall's own action is open.

    The state Terminating:Wait alone proves nothing, because it may be another hook's.
    """
    key, group, _ = instance
    hook = our_hook(run, group.name)
    now = run.now
    if not (hook and run.autoscaling.heartbeat(group.name, run.settings.hook_name, key)):
        run.unrecorded.pop(key, None)
        return None
    # An action with no heartbeat for longer would have expired, so this would be a new action.
    earlier = run.unrecorded.get(key)
    first_at = (
        earlier.first_at if earlier and now <= earlier.last_at + hook.heartbeat_timeout else now
    )
    run.unrecorded[key] = Heartbeats(first_at, now)
    return hook


def let_go(run: Invocation, instance_id: str, group: str) -> None:
    """Completes the action of lastcall's own hook, if the instance has one."""
    if our_hook(run, group):
        run.autoscaling.complete(group, run.settings.hook_name, instance_id)


def our_hook(run: Invocation, group: str) -> LifecycleHook | None:
    """The timeouts of lastcall's termination hook on an Auto Scaling group, if it has the hook."""
    return run.once(run.autoscaling.hook, group, run.settings.hook_name)


def _beat(run: Invocation, drains: list[Drain]) -> None:
    def beat(drain: Drain) -> None:
        assert drain.hook is not None
        now = run.now
        if run.autoscaling.heartbeat(drain.group, drain.hook.name, drain.instance_id):
            opening.record_heartbeat(drain.hook, now)
        elif drain.outcome is None:
            reason = "the lifecycle action was completed by someone else, or timed out"
            settle(drain, Outcome.RELEASED_ELSEWHERE, reason, now)
        else:
            record_release(drain, now)

    run.each(Work.HEARTBEATS, beat, drains)
