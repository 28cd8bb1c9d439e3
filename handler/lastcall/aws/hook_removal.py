"""Makes sure that deleting a lifecycle hook harms no instance that waits on it.

When a hook is deleted, AWS completes its open actions. A terminating instance is then switched off
undrained, and a launching instance is abandoned. `lastcall hooks remove` and the Terraform module
both use this module first.
"""

from collections.abc import Iterable, Mapping

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.groups import fleet
from lastcall.drain.groups.fleet import RETURNING_TO_POOL, WAITING_STATES
from lastcall.drain.model.observed import Group
from lastcall.errors import LastcallError
from lastcall.events import LAUNCHING
from lastcall.type_aliases import Json

# The states in which a launch hook may hold an instance, and the states that lead to them.
LAUNCH_WAITS = (fleet.LAUNCH_WAITING, RETURNING_TO_POOL)
_BEFORE_A_LAUNCH_WAIT = (
    "Pending",
    "Warmed:Pending",
    "ReplacingRootVolume",
    "ReplacingRootVolume:Proceed",
    "RootVolumeReplaced",
)
_POLL = 2.0


class InstancesWaitError(LastcallError):
    """A lifecycle hook was not deleted, because that would harm the instances that wait on it."""


def states_in(aws: Aws, group: Group) -> dict[str, str]:
    """Returns the lifecycle state of each instance in an Auto Scaling group or its warm pool."""
    pooled = AutoScaling(aws).warm_pool_states(group.name) if group.has_warm_pool else {}
    return {**group.states, **pooled}


def instances_in(wanted: Iterable[str], states: Mapping[str, str]) -> list[str]:
    """Returns the sorted ids of the instances whose lifecycle state is one of `wanted`."""
    return sorted(instance for instance, state in states.items() if state in wanted)


def why_hook_stays(waiting: Iterable[str]) -> str:
    """Returns the message that refuses to remove a termination hook while instances wait on it."""
    return (
        "The lifecycle hook was not removed, because AWS would then terminate "
        f"{', '.join(waiting)} at once, drained or not. Run this again when `lastcall status` "
        "shows no drain, or run `lastcall hooks remove --force` to remove the hook anyway."
    )


def refuse_if_held(aws: Aws, group: str) -> None:
    """Raises InstancesWaitError if an instance of the group waits on a termination hook."""
    if waiting := instances_in(WAITING_STATES, _read_states(aws, group)):
        raise InstancesWaitError(why_hook_stays(waiting))


def complete_launches(aws: Aws, group: str, hook: str, clock: Clock, seconds: float) -> None:
    """Lets every launch that waits on the hook continue, so that the hook can be deleted safely.

    Returns as soon as no instance is at risk, or raises InstancesWaitError after `seconds`.
    Another hook may keep an instance waiting, so an instance counts as safe once its action has
    been completed twice. At the first attempt, the action may not have been open yet.
    """
    give_up_at = clock.now() + seconds
    completed_once: set[str] = set()
    completed_twice: set[str] = set()
    while True:
        states = _read_states(aws, group)
        waiting = set(instances_in(LAUNCH_WAITS, states))
        to_complete = sorted(waiting - completed_twice)
        at_risk = to_complete + instances_in(_BEFORE_A_LAUNCH_WAIT, states)
        if not at_risk:
            return
        if clock.now() >= give_up_at:
            raise InstancesWaitError(
                "The launch hook was not removed, because AWS could then terminate the instances "
                f"that are still launching: {', '.join(at_risk)}. Run this again when they are in "
                "service."
            )
        for instance_id in to_complete:
            AutoScaling(aws).complete(group, hook, instance_id, "CONTINUE")
        completed_twice = waiting & completed_once
        completed_once = waiting
        clock.sleep(_POLL)


def _read_states(aws: Aws, name: str) -> dict[str, str]:
    group = AutoScaling(aws).groups_named([name]).get(name)
    return states_in(aws, group) if group else {}


def answer_terraform(aws: Aws, request: Json, seconds: float) -> None:
    """Makes it safe for Terraform to delete a lifecycle hook, or raises to stop the deletion.

    The request comes from the aws_lambda_invocation resource in lastcall's Terraform module.
    """
    if request["tf"]["action"] != "delete":
        return
    detail = request["detail"]
    if detail["transition"] == LAUNCHING:
        complete_launches(aws, detail["group"], detail["hook"], Clock(), seconds)
    else:
        refuse_if_held(aws, detail["group"])
