"""Makes sure that deleting a hook harms no instance that waits on it.

AWS completes a deleted hook's open actions: it lets terminations go on, and abandons launches.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.groups import launches
from lastcall.drain.groups.fleet import RETURNING_TO_POOL, WAITING_STATES
from lastcall.drain.model.observed import Group
from lastcall.errors import LastcallError
from lastcall.events import LAUNCHING

# The states in which a launch hook may hold an instance, and those that lead to them.
LAUNCH_WAITS = (launches.WAITING, RETURNING_TO_POOL)
_BEFORE_A_LAUNCH_WAIT = (
    "Pending",
    "Warmed:Pending",
    "ReplacingRootVolume",
    "ReplacingRootVolume:Proceed",
    "RootVolumeReplaced",
)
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
        "not. Run this again when `lastcall status` shows no drain. "
        "`lastcall hooks remove --force` does not wait."
    )


def refuse_if_held(aws: Aws, group: str) -> None:
    """Raises InstancesWaitError if an instance of the group waits for its termination."""
    if waiting := instances_in(WAITING_STATES, _look(AutoScaling(aws), group)):
        raise InstancesWaitError(why_it_stays(waiting))


def let_launches_go(aws: Aws, group: str, name: str, clock: Clock, patience: float) -> None:
    """Completes the waiting launches, and returns just after a look that shows none at risk.

    Another hook may keep an instance waiting, so it counts as let go after two answers: at the
    first, its action may not have been open yet.
    """
    autoscaling, give_up_at = AutoScaling(aws), clock.now() + patience
    answered: set[str] = set()
    let_go: set[str] = set()
    while True:
        states = _look(autoscaling, group)
        waiting = set(instances_in(LAUNCH_WAITS, states))
        at_risk = (waiting - let_go) | set(instances_in(_BEFORE_A_LAUNCH_WAIT, states))
        if not at_risk:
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
    return states_in(autoscaling, group) if group else {}


def answer_terraform(aws: Aws, request: Mapping[str, Any], patience: float) -> None:
    """Prepares a hook's deletion, for the module's aws_lambda_invocation. Raises to stop it."""
    if request["tf"]["action"] != "delete":
        return
    detail = request["detail"]
    if detail["transition"] == LAUNCHING:
        let_launches_go(aws, detail["group"], detail["hook"], Clock(), patience)
    else:
        refuse_if_held(aws, detail["group"])
