"""Deletes a hook without harming the instances that wait on it.

AWS completes a deleted hook's open actions: it lets terminations go on, and abandons launches.
"""

from collections.abc import Iterable, Mapping

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.hooks import delete_hook
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.groups import launches
from lastcall.drain.groups.fleet import RETURNING_TO_POOL, WAITING_STATES
from lastcall.drain.model.observed import Group
from lastcall.errors import LastcallError

# The states in which a launch hook may hold an instance, and those that lead to them.
LAUNCH_WAITS = (launches.WAITING, RETURNING_TO_POOL)
_BEFORE_A_LAUNCH_WAIT = (
    "Pending",
    "Warmed:Pending",
    "ReplacingRootVolume",
    "ReplacingRootVolume:Proceed",
    "RootVolumeReplaced",
)
_PATIENCE = 180.0
_POLL = 2.0


class InstancesWaitError(LastcallError):
    """The hook stays, as deleting it now would harm instances."""


def states_in(autoscaling: AutoScaling, group: Group) -> dict[str, str]:
    """The lifecycle states of a group's instances, and of those in its warm pool."""
    pooled = autoscaling.warm_pool_states(group.name) if group.has_warm_pool else {}
    return {**group.states, **pooled}


def instances_in(wanted: Iterable[str], states: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted(key for key, state in states.items() if state in wanted))


def why_it_stays(waiting: Iterable[str]) -> str:
    return (
        f"The hook stays, as removing it would end the hold on {', '.join(waiting)}, drained or "
        "not. Run this again when `lastcall status` shows no drain, or pass --force."
    )


def remove_termination_hook(aws: Aws, group: str, name: str) -> None:
    """Deletes the hook, unless a last look finds an instance waiting."""
    if waiting := instances_in(WAITING_STATES, _look(AutoScaling(aws), group)):
        raise InstancesWaitError(why_it_stays(waiting))
    delete_hook(aws, group, name)


def remove_launch_hook(aws: Aws, group: str, name: str, clock: Clock) -> None:
    """Lets the waiting launches go on, and deletes the hook once no other is about to wait.

    Another hook may keep an instance waiting, so it counts as let go after two answers: at the
    first, its action may not have been open yet.
    """
    autoscaling, give_up_at = AutoScaling(aws), clock.now() + _PATIENCE
    answered: set[str] = set()
    let_go: set[str] = set()
    while True:
        states = _look(autoscaling, group)
        waiting = set(instances_in(LAUNCH_WAITS, states))
        at_risk = (waiting - let_go) | set(instances_in(_BEFORE_A_LAUNCH_WAIT, states))
        if not at_risk:
            delete_hook(aws, group, name)  # With no call since the look.
            return
        if clock.now() >= give_up_at:
            raise InstancesWaitError(
                "The hook stays, as AWS could terminate the instances that are still being "
                f"launched: {', '.join(sorted(at_risk))}. Run this again when they are in service."
            )
        for instance_id in sorted(waiting - let_go):
            autoscaling.complete(group, name, instance_id, "CONTINUE")
        let_go, answered = waiting & answered, waiting
        clock.sleep(_POLL)


def _look(autoscaling: AutoScaling, name: str) -> dict[str, str]:
    group = autoscaling.groups_named([name]).get(name)
    if group is None:
        raise LastcallError(f"There is no longer a group {name!r}.")
    return states_in(autoscaling, group)
