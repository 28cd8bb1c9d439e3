"""How a node leaves: who holds it, for how long, and whether that can be called off.

Rules ask these questions, and never whether there is a hook, a Spot notice or a group.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.evictors import Evictor

if TYPE_CHECKING:
    from lastcall.drain.model.record import Drain, Gate


class Holder(Enum):
    HOOK = auto()  # Our lifecycle action.
    GATE = auto()  # Someone else's evictions, which we make wait.
    NOBODY = auto()  # As after a Spot warning, for maintenance, or under `drain --keep`.


@dataclass(slots=True)
class Departure:
    """A view of the record, so its answers change as that does."""

    _drain: "Drain"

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
    def followed(self) -> "Gate | None":
        """The same, while the node leaves only as that evictor wants.

        lastcall then stops nothing that the evictor would leave running, and overrules no budget.
        """
        drain = self._drain
        if self.holder is not Holder.GATE:
            return None
        own = drain.causes[CauseKind.EVICTOR].deadline or drain.deadline
        others = (cause for cause in drain.causes.values() if cause.kind is not CauseKind.EVICTOR)
        is_first = all(cause.deadline is None or cause.deadline > own for cause in others)
        return drain.gate if is_first else None

    @property
    def needs_an_anchor(self) -> bool:
        """Whether only a pod that the evictor waits for keeps the instance alive."""
        return self.gate is not None and not (self.is_held or self.gate.hook_follows)

    @property
    def is_by_autoscaler(self) -> bool:
        """Whether cluster-autoscaler chose the node. Only it can call that off."""
        is_evicting = (
            self.gate and self.gate.evictor is Evictor.AUTOSCALER and not self.gate.gave_up
        )
        return bool(is_evicting) or CauseKind.AUTOSCALER in self._drain.causes

    @property
    def has_other_evictor(self) -> bool:
        """Whether EKS evicts its pods too, on its own schedule, and no gate holds that."""
        return self._drain.managed and not (self.can_be_called_off or self.gate)

    # For how long.

    @property
    def has_deadline(self) -> bool:
        return not self._drain.open_ended

    @property
    def has_fixed_end(self) -> bool:
        """Whether AWS takes the instance within two minutes, whatever anyone does."""
        return self._drain.spot

    @property
    def is_urgent(self) -> bool:
        """Whether the node is to go now, however far off its deadline is."""
        if not self.can_be_called_off:
            return True
        if self.gate and (self.gate.closes or len(self._drain.causes) == 1):
            return True  # One eviction must not hurry a node that has hours left.
        return any(
            cause.kind is CauseKind.OPERATOR or cause.overdue
            for cause in self._drain.causes.values()
        )

    @property
    def due_from(self) -> float:
        """From when the node must go. Before that, only what does no harm is done."""
        drain = self._drain
        if drain.due_at is not None:
            return drain.due_at
        return (drain.held_from or drain.started_at) if self.is_urgent else drain.deadline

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
    def rests_on_causes(self) -> bool:
        """Whether it can be called off, and a cause still keeps it going."""
        return self.can_be_called_off and bool(self._drain.causes)

    @property
    def is_called_off(self) -> bool:
        return bool(self._drain.called_off)

    @property
    def is_reopening(self) -> bool:
        return self.is_called_off or self._drain.standing_by

    @property
    def is_emptying(self) -> bool:
        """Whether its pods are to leave. Not while the node is only cordoned, or is to be open."""
        drain = self._drain
        return not self.can_be_called_off or (
            not drain.standing_by and any(not cause.only_cordons for cause in drain.causes.values())
        )

    @property
    def leaves_balancers(self) -> bool:
        """Whether the whole node is closed. Not if only some of its pods were asked for."""
        gate = self.followed
        return self.is_emptying and (not gate or gate.closes or self._drain.labelled_at is not None)

    @property
    def ends_when_empty(self) -> bool:
        """Whether nothing can follow the last pod: no hook, and no change of mind."""
        gate = self.gate
        return not self.can_be_called_off or bool(gate and gate.is_certain)

    def may_stand_by(self, now: float) -> bool:
        """Whether the node is left open if it is the last. cluster-autoscaler closes its own."""
        is_pressed = self.is_due(now) or self.is_by_autoscaler or self._drain.forcing
        return self.rests_on_causes and not is_pressed

    # What becomes of the instance.

    @property
    def is_stopped(self) -> bool:
        """Whether the instance is off, but may be started again."""
        return self._drain.dead in ("stopping", "stopped") and self.can_be_called_off

    @property
    def comes_back(self) -> bool:
        """Whether the instance goes into service again after its release."""
        return self._drain.warm_pool == "returning" or self._drain.root_volume

    @property
    def was_in_service(self) -> bool:
        """False for an instance that leaves a warm pool."""
        return self._drain.warm_pool != "leaving"
