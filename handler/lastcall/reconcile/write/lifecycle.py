"""Our lifecycle actions: keeps them open, and notices when one has closed."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.drain.departure import opening
from lastcall.drain.groups import fleet
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Group, HookSettings
from lastcall.drain.model.record import Drain, Hook
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.settling import record_release, settle
from lastcall.errors import ApiError
from lastcall.events import Heartbeats
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_HEARTBEATS_FOR = 5.0  # Of one pass. The next goes on with the most urgent.


@dataclass(frozen=True)
class Waiting:
    """An instance that may be waiting on our hook."""

    instance_id: str
    group: Group
    state: str
    announced: bool = False


def send_heartbeats(run: Invocation, records: Records) -> None:
    """Sends those that are due, most urgent first."""
    now = run.clock.now()
    due = [
        (pacing.heartbeat_needed_by(hook), drain)
        for drain in records.all()
        if (hook := hook_to_keep_open(drain, now)) and pacing.heartbeat_wanted(hook, now)
    ]
    _beat(run, [drain for _, drain in sorted(due, key=lambda pair: pair[0])])


def hook_to_keep_open(drain: Drain, now: float) -> Hook | None:
    """The hook that gets heartbeats. If completing it fails for good, its timeout ends the hold."""
    return None if drain.outcome and now > drain.deadline else drain.hook


def notice_closed_actions(run: Invocation, drains: Sequence[Drain]) -> None:
    """Records the actions that timed out, or were completed by hand or by a pass that crashed."""
    # A heartbeat of this invocation has proved its action open already.
    hooked = [drain for drain in drains if drain.hook and drain.hook.heartbeat_at < run.started_at]
    if not hooked:
        return
    ids = [drain.instance_id for drain in hooked]
    try:
        states = run.runtime.autoscaling.states(ids)
    except ApiError as error:
        run.report("Lifecycle states not read", error)
        return
    _beat(
        run,
        [drain for drain in hooked if states.get(drain.instance_id) not in fleet.WAITING_STATES],
    )


def heartbeat_unrecorded(run: Invocation, waiting: Sequence[Waiting]) -> None:
    """Keeps instances waiting that cannot be given a record, if their groups are enforced."""

    def beat(instance: Waiting) -> None:
        if not run.policy(instance.group).enforces:
            let_go(run, instance.instance_id, instance.group.name)
            return
        beats = run.runtime.unrecorded.get(instance.instance_id)
        hook = our_hook(run, instance.group.name)
        # The next chance may be a tick away, so these come twice as often as others.
        if hook and (not beats or run.clock.now() >= beats.last_at + hook.heartbeat_timeout / 6):
            prove_open(run, instance)

    limit = run.writing.at_most(_HEARTBEATS_FOR)
    for instance, error in limit.each(beat, longest_unheard_first(run, waiting)):
        run.report("Heartbeat failed", error, instance=instance.instance_id)


def longest_unheard_first(run: Invocation, waiting: Sequence[Waiting]) -> list[Waiting]:
    """Orders them, so that if AWS lets only some heartbeats through, no few get them all."""
    last = {key: beats.last_at for key, beats in run.runtime.unrecorded.items()}
    shuffled = random.sample(waiting, len(waiting))
    return sorted(shuffled, key=lambda instance: last.get(instance.instance_id, 0.0))


def prove_open(run: Invocation, instance: Waiting) -> HookSettings | None:
    """Our hook, if a heartbeat proves its action open. Terminating:Wait may be another hook's."""
    key, hook = instance.instance_id, our_hook(run, instance.group.name)
    now, earlier = run.clock.now(), run.runtime.unrecorded.get(key)
    if hook is None or not run.runtime.autoscaling.heartbeat(
        instance.group.name, run.settings.hook_name, key
    ):
        run.runtime.unrecorded.pop(key, None)
        return None
    # An action with no heartbeat for longer would have expired, so this is another one.
    same_action = earlier is not None and now <= earlier.last_at + hook.heartbeat_timeout
    first_at = earlier.first_at if earlier and same_action else now
    run.runtime.unrecorded[key] = Heartbeats(key, first_at, now)
    return hook


def let_go(run: Invocation, instance_id: str, group: str) -> None:
    """Completes our own action, if the instance has one."""
    if our_hook(run, group) is not None:
        run.runtime.autoscaling.complete(group, run.settings.hook_name, instance_id, "CONTINUE")


def our_hook(run: Invocation, group: str) -> HookSettings | None:
    autoscaling, name = run.runtime.autoscaling, run.settings.hook_name
    return run.memo.get(
        ("hook", group),
        lambda: autoscaling.termination_hook(group, name),
    )


def _beat(run: Invocation, drains: list[Drain]) -> None:
    def beat(drain: Drain) -> None:
        assert drain.hook is not None
        now = run.clock.now()
        if run.runtime.autoscaling.heartbeat(drain.group, drain.hook.name, drain.instance_id):
            opening.record_heartbeat(drain.hook, now)
        elif drain.outcome is None:
            reason = "the action was completed by someone else, or timed out"
            settle(drain, Outcome.RELEASED_ELSEWHERE, reason, now)
        else:
            record_release(drain, now)

    for drain, error in run.writing.at_most(_HEARTBEATS_FOR).each(beat, drains):
        run.report("Heartbeat failed", error, drain)
