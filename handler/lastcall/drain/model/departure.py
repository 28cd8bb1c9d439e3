"""How a node leaves: who holds it, for how long, and whether that can be called off.

A lifecycle hook, a Spot notice, scheduled maintenance and someone else's evictions all lead to the
same stages. The stages ask a `Departure` these questions, so that they need not tell those apart.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from lastcall.drain.model.words import CauseKind
from lastcall.evictors import Sign

if TYPE_CHECKING:
    from lastcall.drain.model.record import Ask, Drain, Gate


class Holder(Enum):
    """What keeps a leaving node alive while lastcall drains it, such as a lifecycle hook."""

    HOOK = auto()  # Our lifecycle action.
    GATE = auto()  # Someone else's evictions, which we make wait.
    NOBODY = auto()  # As after a Spot warning, for maintenance, or under `drain --keep`.


class Phase(Enum):
    """What a drain does to its node for now, such as only cordoning it or emptying it."""

    STANDING_BY = auto()  # The node stays open, as no other node could take its pods.
    CORDONED = auto()  # The node takes no new pods, and keeps those that it has.
    SOME_PODS = auto()  # An evictor wants some pods. The node stays in its load balancers.
    EMPTYING = auto()  # The node leaves its load balancers, and all its pods go.
    REOPENING = auto()  # The departure is called off.
    STOPPED = auto()  # The instance is off, but may be started again.

    @property
    def moves_pods(self) -> bool:
        """Whether lastcall stops pods in this phase."""
        return self in (Phase.SOME_PODS, Phase.EMPTYING)

    @property
    def opens_node(self) -> bool:
        """Whether lastcall uncordons the node, and removes its taint and label, in this phase."""
        return self in (Phase.STANDING_BY, Phase.REOPENING)


@dataclass(slots=True)
class Departure:
    """Answers questions about how a drain's node leaves. The answers follow the drain's record."""

    _drain: "Drain"

    @property
    def phase(self) -> Phase:
        drain = self._drain
        if not self.can_be_called_off:
            return Phase.EMPTYING
        if drain.instance.dead in ("stopping", "stopped"):
            return Phase.STOPPED
        if drain.called_off:
            return Phase.REOPENING
        if drain.progress.standing_by:
            return Phase.STANDING_BY
        if all(cause.only_cordons for cause in drain.causes.values()):
            return Phase.CORDONED
        gate = self.sole_evictor
        return Phase.SOME_PODS if gate and not gate.closes else Phase.EMPTYING

    # Who holds the node.

    @property
    def is_held(self) -> bool:
        """Whether lastcall's lifecycle hook holds the instance."""
        return bool(self._drain.hook)

    @property
    def holder(self) -> Holder:
        if self.is_held:
            return Holder.HOOK
        return Holder.GATE if self.gate and not self.has_fixed_end else Holder.NOBODY

    @property
    def gate(self) -> "Gate | None":
        """The state of another tool's evictions that the gate delays on this node, or None."""
        return self._drain.gate if CauseKind.EVICTOR in self._drain.causes else None

    @property
    def last_gate(self) -> "Gate | None":
        """Like `gate`, but still set in the first pass after the evicting tool has given up."""
        drain = self._drain
        return drain.gate if drain.called_off and not drain.progress.reopening_since else self.gate

    @property
    def sole_evictor(self) -> "Gate | None":
        """The gate's state, if an evictor alone drives this drain. Otherwise None.

        lastcall then stops nothing that the evictor would leave running, and overrules no budget.
        """
        drain = self._drain
        gate = self.gate
        if not gate or self.is_held or self.has_fixed_end:
            return None
        own = drain.causes[CauseKind.EVICTOR].deadline or drain.deadline
        others = (cause for cause in drain.causes.values() if cause.kind is not CauseKind.EVICTOR)
        if gate.profile.removes_node:
            is_alone = all(cause.deadline is None or cause.deadline > own for cause in others)
        else:
            is_alone = all(cause.only_cordons for cause in others)
        return gate if is_alone else None

    @property
    def only_prepares(self) -> bool:
        """Whether lastcall only prepares pods, and leaves each eviction to the evictor's next try.

        That is so under a plain cordon, as for `kubectl drain`, because the node may well stay.
        """
        gate = self.sole_evictor
        return gate is not None and not gate.profile.removes_node

    @property
    def needs_holding_pod(self) -> bool:
        """Whether a pod must be kept running so that the evictor does not end the instance yet.

        No lifecycle hook will hold such an instance while it leaves its load balancers.
        """
        if not self.gate or self.is_held or self.gate.hook_follows:
            return False
        return self.phase is Phase.EMPTYING

    @property
    def is_by_autoscaler(self) -> bool:
        """Whether cluster-autoscaler is removing the node, which nobody else can call off."""
        gate = self.gate
        is_evicting = gate and gate.profile.sign is Sign.AUTOSCALER_TAINT and not gate.gave_up
        return bool(is_evicting) or CauseKind.AUTOSCALER in self._drain.causes

    @property
    def has_other_evictor(self) -> bool:
        """Whether EKS evicts the node's pods too, on its own schedule, with no gate to delay it."""
        return self._drain.instance.managed and not (self.can_be_called_off or self.gate)

    # For how long.

    @property
    def has_deadline(self) -> bool:
        return not self._drain.timing.open_ended

    @property
    def has_fixed_end(self) -> bool:
        """Whether AWS takes the instance within two minutes, as after a Spot warning."""
        return self._drain.instance.spot

    @property
    def is_urgent(self) -> bool:
        """Whether the node is to be emptied now, however far off its deadline is."""
        if not self.can_be_called_off:
            return True
        if self.gate and (self.gate.closes or self.only_prepares):
            return True  # One eviction must not hurry a node that has hours left.
        return any(
            cause.kind is CauseKind.OPERATOR or cause.overdue
            for cause in self._drain.causes.values()
        )

    @property
    def due_from(self) -> float:
        """The time from which the node must be emptied. Before, only harmless steps are taken."""
        drain = self._drain
        if drain.gate and self.only_prepares:
            return drain.gate.asked_at
        if drain.progress.due_at is not None:
            return drain.progress.due_at
        return drain.held_from if self.is_urgent else drain.deadline

    def deadline_of(self, ask: "Ask") -> float:
        """When the gate stops holding one pod's eviction.

        Under a plain cordon, each pod's hold counts from the first request to evict that pod.
        """
        drain = self._drain
        if not (drain.gate and self.only_prepares) or drain.causes[CauseKind.EVICTOR].chosen:
            return drain.deadline
        return min(drain.deadline, ask.first_at + drain.gate.hold)

    def is_due(self, now: float) -> bool:
        """Whether the node must be emptied by now, even if moving its pods does harm."""
        return self.is_urgent or now >= self.due_from

    def is_overdue(self, now: float) -> bool:
        """Whether the drain's deadline has passed, and the instance is certain to go."""
        return now >= self._drain.deadline and not self.can_be_called_off

    # Whether it can be called off.

    @property
    def can_be_called_off(self) -> bool:
        """Whether the instance may yet stay, or is staying: no hook or Spot warning has come."""
        return bool(self._drain.causes or self._drain.called_off) and not (
            self.is_held or self.has_fixed_end
        )

    @property
    def is_early(self) -> bool:
        """Whether the drain began before any lifecycle hook, and its reason still holds."""
        return self.can_be_called_off and bool(self._drain.causes)

    @property
    def has_one_cause(self) -> bool:
        """Whether the drain has only one reason, whose end would call the drain off."""
        return self.can_be_called_off and len(self._drain.causes) == 1

    @property
    def ends_when_empty(self) -> bool:
        """Whether the drain ends as soon as the node is empty.

        That is so if no lifecycle hook will follow, and nobody can call the drain off.
        """
        return not self.can_be_called_off or bool(self.gate and self.gate.is_certain)

    def may_stand_by(self, now: float) -> bool:
        """Whether the node may stay uncordoned for now, if no other node could take its pods."""
        return self.is_early and not (
            self.is_due(now) or self.is_by_autoscaler or self._drain.orders.forcing
        )

    # What becomes of the instance.

    @property
    def comes_back(self) -> bool:
        """Whether the instance goes into service again after its release."""
        return self._drain.instance.warm_pool == "returning" or self._drain.instance.root_volume

    @property
    def has_left_group(self) -> bool:
        """Whether the Auto Scaling group has stopped counting the instance as capacity."""
        return self.is_held and not self._drain.instance.root_volume

    @property
    def was_in_service(self) -> bool:
        """Whether the instance has served in the cluster, unlike one that leaves a warm pool."""
        return self._drain.instance.warm_pool != "leaving"

    @property
    def awaited(self) -> str:
        """Says what an emptied node still waits for, if no lifecycle hook started its drain."""
        return "; ".join(
            dict.fromkeys(cause.rules.awaited for cause in self._drain.causes.values())
        )

    @property
    def turning_points(self) -> list[float]:
        """The times at which the node must be emptied, its deadline comes, or a reason lapses."""
        return [
            self.due_from,
            self._drain.deadline,
            *(cause.lapses_at or 0.0 for cause in self._drain.causes.values()),
        ]
