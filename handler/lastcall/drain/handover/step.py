"""What the three protections of a pod share: the pod's phase, and how they wait and write.

A handover moves a pod's traffic elsewhere before the pod stops. The pod gets a successor first
(`successor.py`), waits for its turn (`turns.py`), and leaves its Services (`unlist.py`). Each
protection works without the other two. `withdraw.py` undoes them.
"""

import math
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.waves import Move
from lastcall.drain.stops.moves import next_move
from lastcall.drain.stops.pod_view import PodView
from lastcall.events import SPOT_NOTICE

_OF_A_SPOT_NOTICE = 12.0
_OF_A_MARGIN = 5.0  # Of the time between a stop time and an evictor's own deadline.


class PodPhase(Enum):
    """How far a pod has come in being replaced and taken out of its Services."""

    SERVING = auto()  # Nothing has been changed on the pod.
    DETACHED = auto()  # Its ReplicaSet starts a successor.
    UNLISTED = auto()  # It has left its Services, and traffic may still be on its way.
    STOPPING = auto()
    UNDOING = auto()  # It was detached or unlisted, and stays after all.


class Handover(PodView):
    """One pod's handover to its replacement, as planned in one pass.

    If no step of the handover returns a wait, the later stages may stop the pod.
    """

    only_groups = False  # The pod stays in its Services, and leaves only some target groups.

    @property
    def is_unlisted(self) -> bool:
        """Whether lastcall has begun to take the pod out of its Services."""
        return self.pod.is_relabelled or bool(self.state.unlisting and not self.state.is_withdrawn)

    @property
    def stays(self) -> bool:
        """Whether the pod is not to be stopped for now."""
        return not self.judged.blocks or self.context.order.is_kept(self.judged)

    @property
    def phase(self) -> PodPhase:
        if not self.pod.is_live:
            return PodPhase.STOPPING
        if not (self.is_unlisted or self.pod.detached):
            return PodPhase.SERVING
        if self.stays:
            return PodPhase.UNDOING
        return PodPhase.UNLISTED if self.is_unlisted else PodPhase.DETACHED

    @cached_property
    def move(self) -> Move:
        """Whether the stages after the handover would stop the pod now, or wait."""
        return next_move(self)

    @property
    def unlist_deadline(self) -> float:
        """The latest time until which the pod may wait for its traffic to stop.

        If its grace period cannot fit in a Spot notice anyway, it gets the notice's first seconds.
        """
        departure = self.context.departure
        of_notice = (
            self.drain.deadline - SPOT_NOTICE + _OF_A_SPOT_NOTICE
            if departure.has_fixed_end
            else 0.0
        )
        gate = departure.sole_evictor
        of_evictor = min(gate.profile.gone_before / 2, _OF_A_MARGIN) if gate else 0.0
        return max(self.stop_at + max(self.context.hold.slack, of_evictor), of_notice)

    @property
    def can_wait(self) -> bool:
        """Whether to wait for a replacement pod: one can start, and nobody has forced the drain."""
        return not (
            self.is_forced or self.drain.instance.node_absent or self.context.expects_no_successor
        )

    @property
    def overruled_at(self) -> float:
        """When the pod will be deleted past its PodDisruptionBudget. Infinite if it will not be."""
        return self.context.order.overruled_at(self.pod)

    def write(self, change: Change) -> None:
        """Adds a write to the plan, and asks for a pass soon, unless it repeats a refused write."""
        self.context.plan.changes.append(change)
        if not (self.state.refusal and (change.asks or change.step is PodStep.ASK)):
            self.context.plan.look_by(self.context.poll(self.now))

    def expect(self, moment: float) -> None:
        """Asks for a pass at a time when the handover will go on, if that time is yet to come."""
        if self.now < moment < math.inf:
            self.context.plan.expect(moment)

    def wait(
        self, kind: BlockerKind, text: str, until: float | None = None, since: float = 0.0
    ) -> Wait:
        """Returns a wait for this pod.

        The wait is checked less often as time passes from `since`, or from the drain's last
        progress.
        """
        return Wait(kind, self.pod.title, text, until, look_at=self._poll(since))

    def wait_as_refused(self) -> Wait:
        """Returns the wait for the pod's refused eviction, as that is what an operator must fix."""
        return replace(self.move, look_at=self._poll())

    def wait_for_answer(self, until: float) -> Wait:
        """Returns the pod's wait for a failed read, and adds a blocker for that read."""
        cause = self.surroundings.unread or self.context.seen.unread[Source.SERVICES]
        self.context.wait(self.context.answer(cause, until))
        return self.wait(
            BlockerKind.TURN,
            f"{self.pod.title}, which is stopped once its Services have been read",
            until,
        )

    def _poll(self, since: float = 0.0) -> float:
        detached_at = self.pod.detached.at if self.pod.detached else 0.0
        return self.context.poll(max(since, self.drain.timing.progress_at, detached_at))
