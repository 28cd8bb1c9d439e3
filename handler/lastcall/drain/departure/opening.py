"""Opens a drain, and records what AWS and operators then tell it.

AWS tells of the lifecycle action that holds the instance, a Spot warning, and the instance's state.
Operators send commands, such as `lastcall force`, each of which leaves a receipt.
"""

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.departure import causes, deadline, evictions
from lastcall.drain.departure.deadline import begin_hold, lower_ceiling, set_deadline
from lastcall.drain.groups.fleet import LEAVING_POOL, NEW_ROOT_VOLUME, RETURNING_TO_POOL, Policy
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import MANAGED_TAG, Group, Instance, LifecycleHook, Node
from lastcall.drain.model.record import Drain, Hook, InstanceFacts, Receipt, Timing
from lastcall.drain.model.words import CauseKind, Outcome
from lastcall.drain.outcome import disruptions
from lastcall.drain.outcome.progress import MAX_BLOCKERS
from lastcall.drain.outcome.settling import settle
from lastcall.durations import DAY, LONGEST_HOOK_HOLD
from lastcall.events import SPOT_NOTICE, Command
from lastcall.settings import Settings
from lastcall.verbs import Verb

# A command that was stuck in the queue must not surprise someone who has given up on it.
COMMAND_LIFETIME = 120.0

_SPOT_MARGIN = 3.0  # So that the last pass still sees the node as it was.
_LONGEST_DELIVERY = DAY


def time_allowed(hook: LifecycleHook) -> float:
    """For how long a lifecycle action can be held, counted from lastcall's first heartbeat.

    AWS counts GlobalTimeout from the action's start, which it does not tell. The action had not yet
    expired, so it started at most one heartbeat timeout before.
    """
    return hook.global_timeout - min(hook.heartbeat_timeout, hook.global_timeout / 10)


def spot_deadline(issued_at: float | None, now: float) -> float:
    """When AWS will take a Spot instance, going by its interruption warning.

    The warning's time is ignored if it is in the future or too old.
    """
    if issued_at is None or not now - _LONGEST_DELIVERY <= issued_at <= now:
        issued_at = now
    return issued_at + SPOT_NOTICE


def open_drain(instance_id: str, group: Group | None, policy: Policy, now: float) -> Drain:
    """Returns the record of a new drain, which has no hook and no cause yet."""
    drain = Drain(
        instance_id=instance_id,
        group=group.name if group else "",
        started_at=now,
        timing=Timing(progress_at=now),
        deadline=now + policy.max_hold,
        ceiling=now + LONGEST_HOOK_HOLD,
    )
    if group:
        drain.instance = InstanceFacts(
            managed=MANAGED_TAG in group.tags,
            replacement_coming=group.is_growing,
            attached_balancers=list(group.balancers),
        )
    for problem, reason in ((policy.bad_max_hold, "BadMaxHold"), (policy.bad_mode, "BadMode")):
        if problem:
            drain.note(now, problem, reason, warning=True)
    return drain


def end_early_phase(drain: Drain, group: Group | None, settings: Settings, now: float) -> None:
    """Updates a drain that began before any hook, now that a hook or Spot warning has come.

    From now on the drain cannot be called off.
    """
    if not drain.departure.can_be_called_off:
        return
    phase = drain.departure.phase
    if phase.opens_node or phase is Phase.STOPPED or drain.progress.was_stopped:
        deadline.start_over(drain, now)
    deadline.make_due(drain, now)
    if phase is Phase.STOPPED:
        drain.instance.dead = ""  # It may have been started since, so EC2 is asked again.
    evictions.lift_patience(drain, now)
    causes.make_certain(drain)
    begin_hold(drain, Policy.of(group, settings).max_hold if group else settings.max_hold, now)
    memberships.cancel_last_look(drain)
    disruptions.notice_hook(drain, now)
    if group:
        drain.instance.replacement_coming = group.is_growing


def add_hook(
    drain: Drain,
    name: str,
    hook: LifecycleHook,
    state: str,
    now: float,
    held_since: float,
    heard_by: str,
) -> None:
    """Records a lifecycle action that a heartbeat has proved open.

    `held_since` is the time of lastcall's first heartbeat for that action.
    """
    drain.hook = Hook(
        name=name, heartbeat_timeout=hook.heartbeat_timeout, heartbeat_at=now, heard_by=heard_by
    )
    lower_ceiling(drain, min(now, held_since) + time_allowed(hook))
    if state == RETURNING_TO_POOL:
        drain.instance.warm_pool = "returning"
    elif state == LEAVING_POOL:
        drain.instance.warm_pool = "leaving"
    drain.instance.root_volume = state == NEW_ROOT_VOLUME
    drain.note(
        now,
        f"Holding the instance for group {drain.group}, "
        f"with the deadline {format_time(drain.deadline)}",
    )


def add_spot_warning(drain: Drain, deadline: float, now: float) -> None:
    """Records that AWS takes the instance at `deadline`, and ends the hold just before then."""
    ceiling = deadline - _SPOT_MARGIN
    if drain.instance.spot and drain.ceiling <= ceiling:
        return
    drain.instance.spot = True
    lower_ceiling(drain, ceiling)
    text = f"Two-minute warning: AWS takes the instance at {format_time(deadline)}"
    drain.note(now, text, "SpotInterruption", warning=True)


def record_late_hook(drain: Drain, now: float) -> None:
    """Notes in a finished drain that its group began to terminate the instance afterwards."""
    drain.note(
        now, "The Auto Scaling group began to terminate the instance, and lastcall did not hold it"
    )


def record_heartbeat(hook: Hook, at: float) -> None:
    hook.heartbeat_at = max(hook.heartbeat_at, at)


def record_instance(drain: Drain, instance: Instance) -> None:
    """Records what EC2 says of the instance: its VPC, its name, and whether it still runs."""
    drain.instance.vpc_id = instance.vpc_id or drain.instance.vpc_id
    drain.instance.dns_name = instance.dns_name or drain.instance.dns_name
    drain.instance.security_groups = list(instance.security_groups)
    drain.instance.dead = instance.state if instance.is_dead else ""


def record_node(drain: Drain, node: Node | None, now: float) -> None:
    """Records the instance's Node, or that a successful search found none."""
    drain.instance.node_absent = not node
    if node and drain.node != node.name:
        drain.node = node.name
        drain.note(now, f"Found node {node.name}")


def apply_command(drain: Drain, command: Command, now: float, hold: float = 0.0) -> None:
    """Carries out an operator's command, and leaves a receipt so that a redelivery does nothing.

    `hold` is the group's maximum hold, which only the command `keep` needs.
    """
    if any(receipt.id == command.id for receipt in drain.commands):
        return
    refusal = _refusal(drain, command, now)
    result = refusal or _apply(drain, command, now, hold)
    drain.commands.append(
        Receipt(
            id=command.id,
            verb=command.verb,
            caller=command.caller,
            at=now,
            accepted=not refusal,
            result=result,
        )
    )
    drain.note(now, f"{command.caller} asked to {command.verb}: {result}", "Command")
    if command.verb == Verb.RELEASE and not (refusal or drain.departure.can_be_called_off):
        left = "; ".join(blocker.text for blocker in drain.blockers[:10]) or "nothing"
        reason = f"{command.caller} released it while it waited for {left}"
        settle(drain, Outcome.RELEASED_BY_OPERATOR, reason, now)


def is_stale(command: Command, now: float) -> bool:
    """Whether a command has waited in the queue for too long to be carried out."""
    # The queue's clock is right, where the sender's may be minutes off.
    return now > (command.queued_at or command.sent_at) + COMMAND_LIFETIME


def refusal_to_extend(drain: Drain) -> str:
    """Says why the drain's deadline cannot be extended, or returns "" if it can."""
    if not drain.departure.has_deadline:
        return "the drain has no deadline until its hook comes"
    if drain.deadline >= drain.ceiling:
        return f"the deadline is already {_describe_ceiling(drain)}"
    return ""


def _describe_ceiling(drain: Drain) -> str:
    ceiling = format_time(drain.ceiling)
    if drain.departure.can_be_called_off:
        gate = drain.departure.gate
        return f"{ceiling}, the evictor's limit" if gate and gate.ends_at else ceiling
    limit = "Spot notice" if drain.departure.has_fixed_end else "hook"
    return f"{ceiling}, the {limit}'s ceiling"


def _refusal(drain: Drain, command: Command, now: float) -> str:
    """Says why the command cannot be carried out, or returns "" if it can."""
    if drain.outcome:
        return f"the drain is already ending as {drain.outcome}"
    if is_stale(command, now):
        return "the command waited too long in the queue, and was not carried out"
    departure = drain.departure
    match command.verb:
        case Verb.EXTEND:
            return refusal_to_extend(drain)
        case Verb.SET_DEADLINE if not _wanted_deadline(command, now) > now:
            return "that time has passed. To stop the pods now, use `lastcall force`"
        case Verb.FORCE_SOME:
            return _refusal_to_force(drain, command)
        case Verb.RELEASE if departure.can_be_called_off and not departure.gate:
            return "no hook holds the instance yet. Use `lastcall drain` or `lastcall reopen`"
        case Verb.KEEP | Verb.REOPEN if departure.is_held or departure.has_fixed_end:
            return "the instance is being terminated, which nothing can call off"
        case Verb.REOPEN if departure.is_by_autoscaler:
            return "cluster-autoscaler is removing the node, and only it can call that off"
        case Verb.REOPEN if (gate := departure.sole_evictor) and not gate.gave_up:
            return (
                "another tool is draining the node. "
                "If the node is only cordoned, run `kubectl uncordon`"
            )
    return ""


def _refusal_to_force(drain: Drain, command: Command) -> str:
    unknown = set(command.pods) - {blocker.subject for blocker in drain.blockers}
    if unknown and len(drain.blockers) < MAX_BLOCKERS:
        return f"the drain does not wait for a pod {min(unknown)[:100]!r}"
    return "" if command.budgets or command.pods else "the command names nothing to force"


def _wanted_deadline(command: Command, now: float) -> float:
    return now + command.seconds if command.at is None else command.at


def _apply(drain: Drain, command: Command, now: float, hold: float) -> str:
    """Carries out a command that was not refused, and returns the result for its receipt."""
    match command.verb:
        case Verb.FORCE:
            drain.orders.forcing = True
            return "sessions and refused pods are being stopped, each with its grace period"
        case Verb.FORCE_SOME:
            drain.orders.forcing_budgets |= command.budgets
            drain.orders.forcing_pods += [
                pod for pod in command.pods if pod not in drain.orders.forcing_pods
            ]
            stopped = ", ".join(
                [*command.pods, "refused pods"] if command.budgets else command.pods
            )
            return f"stopping {stopped[:300]}, with the usual grace period. The rest is waited for"
        case Verb.RELEASE if drain.departure.can_be_called_off and drain.gate:
            evictions.release(drain, drain.gate, command.caller, now)
            return "the gate lets the evictions through. PodDisruptionBudgets still apply"
        case Verb.RELEASE:
            return "the lifecycle action is being completed"
        case Verb.KEEP:
            causes.add(
                drain, CauseKind.OPERATOR, causes.by_operator(command.caller, hold, now), now
            )
            return "the node is being emptied, and its instance stays"
        case Verb.REOPEN:
            for key in list(drain.causes):
                causes.dismiss(drain, key, f"{command.caller} asked for that", now)
            return "the node is being reopened"
        case Verb.SET_DEADLINE:
            set_deadline(drain, _wanted_deadline(command, now), now)
        case _:
            set_deadline(drain, drain.deadline + command.seconds, now)
    causes.adopt_deadline(drain)
    drain.orders.lifts_namespace_limits = True
    ceiling = _describe_ceiling(drain)
    if drain.deadline == drain.ceiling:
        return f"the deadline is now {ceiling}, which nothing can extend"
    more = "" if drain.departure.can_be_called_off else f", and can go to {ceiling}"
    return f"the deadline is now {format_time(drain.deadline)}{more}"
