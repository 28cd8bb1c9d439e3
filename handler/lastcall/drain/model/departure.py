"""How a node leaves: who holds it, for how long, and whether that can be called off.

Rules ask these questions, and never whether there is a hook, a Spot notice or a group.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.evictors import Sign

if TYPE_CHECKING:
    from lastcall.drain.model.record import Ask, Drain, Gate


class Holder(Enum):
    HOOK = auto()  # Our lifecycle action.
    GATE = auto()  # Someone else's evictions, which we make wait.
    NOBODY = auto()  # As after a Spot warning, for maintenance, or under `drain --keep`.


class Phase(Enum):
    """What is to become of the node and its pods for now. `stages` has what runs in each."""

    STANDING_BY = auto()  # The node stays open, as no other node could take its pods.
    CORDONED = auto()  # The node takes no new pods, and keeps those that it has.
    SOME_PODS = auto()  # An evictor wants some pods. The node stays in its load balancers.
    EMPTYING = auto()  # The node leaves its load balancers, and all its pods go.
    REOPENING = auto()  # The departure is called off.
    STOPPED = auto()  # The instance is off, but may be started again.

    @property
    def moves_pods(self) -> bool:
        return self in (Phase.SOME_PODS, Phase.EMPTYING)

    @property
    def opens_node(self) -> bool:
        return self in (Phase.STANDING_BY, Phase.REOPENING)


@dataclass(slots=True)
class Departure:
    """A view of the record, so its answers change as that does."""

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

    # Who holds it.

    @property
    def holder(self) -> Holder:
        if self._drain.hook is not None:
            return Holder.HOOK
        return Holder.GATE if self.gate and not self.has_fixed_end else Holder.NOBODY

    @property
    def is_held(self) -> bool:
        """Whether the instance itself waits for lastcall to release it."""
        return self.holder is Holder.HOOK

    @property
    def gate(self) -> "Gate | None":
        """The evictions that the gate holds. It goes on holding them once a hook has come."""
        return self._drain.gate if CauseKind.EVICTOR in self._drain.causes else None

    @property
    def last_gate(self) -> "Gate | None":
        """The gate's state, also until the first look after its evictor's cause has ended."""
        drain = self._drain
        return self.gate or (
            drain.gate if drain.called_off and not drain.progress.reopening_since else None
        )

    @property
    def sole_evictor(self) -> "Gate | None":
        """The gate's state, if an evictor alone drives this drain. Otherwise None.

        lastcall then stops nothing that the evictor would leave running, and overrules no budget.
        """
        drain, gate = self._drain, self.gate
        if gate is None or self.holder is not Holder.GATE:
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
        """Whether the node may well stay, so that each pod is left to its evictor's next try."""
        gate = self.sole_evictor
        return gate is not None and not gate.profile.removes_node

    @property
    def needs_an_anchor(self) -> bool:
        """Whether only a pod that the evictor waits for keeps the instance alive."""
        if self.gate is None or self.phase is not Phase.EMPTYING:
            return False
        return not (self.is_held or self.gate.hook_follows)

    @property
    def is_by_autoscaler(self) -> bool:
        """Whether cluster-autoscaler chose the node. Only it can call that off."""
        gate = self.gate
        is_evicting = gate and gate.profile.sign is Sign.AUTOSCALER_TAINT and not gate.gave_up
        return bool(is_evicting) or CauseKind.AUTOSCALER in self._drain.causes

    @property
    def has_other_evictor(self) -> bool:
        """Whether EKS evicts its pods too, on its own schedule, and no gate holds that."""
        return self._drain.instance.managed and not (self.can_be_called_off or self.gate)

    # For how long.

    @property
    def has_deadline(self) -> bool:
        return not self._drain.timing.open_ended

    @property
    def has_fixed_end(self) -> bool:
        """Whether AWS takes the instance within two minutes, whatever anyone does."""
        return self._drain.instance.spot

    @property
    def is_urgent(self) -> bool:
        """Whether the node is to go now, however far off its deadline is."""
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
        """From when the node must go. Before that, only what does no harm is done."""
        drain = self._drain
        if drain.gate and self.only_prepares:
            return drain.gate.asked_at
        if drain.progress.due_at is not None:
            return drain.progress.due_at
        return (drain.timing.held_from or drain.started_at) if self.is_urgent else drain.deadline

    def deadline_of(self, ask: "Ask") -> float:
        """When the hold of one pod ends. Under a cordon, that counts from the pod's first ask."""
        drain = self._drain
        if not (drain.gate and self.only_prepares) or drain.causes[CauseKind.EVICTOR].chosen:
            return drain.deadline
        return min(drain.deadline, ask.first_at + drain.gate.hold)

    @property
    def turning_points(self) -> list[float]:
        """The times at which the node becomes due, its deadline comes, or a cause lapses."""
        lapses = (cause.lapses_at for cause in self._drain.causes.values())
        return [self.due_from, self._drain.deadline, *filter(None, lapses)]

    def is_due(self, now: float) -> bool:
        return self.is_urgent or now >= self.due_from

    def is_overdue(self, now: float) -> bool:
        """Whether its deadline has passed, and the instance is certain to go."""
        return now >= self._drain.deadline and not self.can_be_called_off

    # Whether it can be called off.

    @property
    def can_be_called_off(self) -> bool:
        """Whether the instance may yet stay. It is also true once the departure is called off."""
        drain = self._drain
        return bool(drain.causes or drain.called_off) and not (self.is_held or self.has_fixed_end)

    @property
    def is_early(self) -> bool:
        """Whether the drain began before any hook, and still has a cause."""
        return self.can_be_called_off and bool(self._drain.causes)

    @property
    def has_one_cause(self) -> bool:
        """Whether the end of a single cause would call the drain off."""
        return self.can_be_called_off and len(self._drain.causes) == 1

    @property
    def ends_when_empty(self) -> bool:
        """Whether nothing can follow the last pod: no hook, and no change of mind."""
        gate = self.gate
        return not self.can_be_called_off or bool(gate and gate.is_certain)

    def may_stand_by(self, now: float) -> bool:
        """Whether the node is left open if it is the last. cluster-autoscaler closes its own."""
        is_pressed = self.is_due(now) or self.is_by_autoscaler or self._drain.orders.forcing
        return self.is_early and not is_pressed

    # What becomes of the instance.

    @property
    def comes_back(self) -> bool:
        """Whether the instance goes into service again after its release."""
        return self._drain.instance.warm_pool == "returning" or self._drain.instance.root_volume

    @property
    def has_left_group(self) -> bool:
        """Whether its group no longer counts the instance towards the desired capacity."""
        return self.is_held and not self._drain.instance.root_volume

    @property
    def was_in_service(self) -> bool:
        """False for an instance that leaves a warm pool."""
        return self._drain.instance.warm_pool != "leaving"
