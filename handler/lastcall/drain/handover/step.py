"""What the protections share."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from lastcall.drain.context import Context
from lastcall.drain.model.observed import Pod, Source, Surroundings
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.pod_state import PodState
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods.verdicts import Judged
from lastcall.drain.pods.waves import Move
from lastcall.drain.stops.moves import next_move
from lastcall.notices import SPOT_NOTICE

_OF_A_SPOT_NOTICE = 12.0
_OF_A_MARGIN = 5.0  # Of the time that a stop time leaves before an evictor's own deadline.


class PodPhase(Enum):
    """How far a pod's handover has come. `stages/replace.py` has one function for each."""

    SERVING = auto()  # Nothing has been changed on the pod.
    DETACHED = auto()  # Its ReplicaSet starts a successor.
    UNLISTED = auto()  # It has left its Services, and traffic may still be on its way.
    STOPPING = auto()
    UNDOING = auto()  # It was detached or unlisted, and stays after all.


@dataclass
class Handover:
    """One pod in one pass. If no step returns a wait, the later stages may stop it."""

    context: Context
    judged: Judged
    stage: Stage = Stage.REPLACE
    only_groups: bool = False  # It leaves only the target groups that can spare it.

    @property
    def pod(self) -> Pod:
        return self.judged.pod

    @property
    def state(self) -> PodState:
        return self.context.drain.state_of(self.pod)

    @property
    def is_unlisted(self) -> bool:
        has_entry = self.state.unlisting is not None and not tracking.is_withdrawn(self.state)
        return has_entry or self.pod.is_relabelled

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
    def around(self) -> Surroundings:
        return self.context.seen.around(self.pod)

    @cached_property
    def move(self) -> Move:
        """What the later stages would do with it."""
        return next_move(self.context, self.judged)

    @property
    def stop_at(self) -> float:
        """When the pod must be told to stop. Never, if it blocks nothing."""
        return self.context.order.stop_times.get(self.pod.uid, math.inf)

    @property
    def last_moment(self) -> float:
        """Up to which the last seconds of a lag may run.

        A grace period that cannot fit in a Spot notice anyway leaves them the notice's beginning.
        """
        drain = self.context.drain
        of_notice = (
            drain.deadline - SPOT_NOTICE + _OF_A_SPOT_NOTICE
            if drain.departure.has_fixed_end
            else 0.0
        )
        gate = self.context.departure.sole_evictor
        of_evictor = min(gate.profile.gone_before / 2, _OF_A_MARGIN) if gate else 0.0
        return max(self.stop_at + max(self.context.hold.slack, of_evictor), of_notice)

    @property
    def unread(self) -> str:
        """Why its surroundings are not known."""
        return self.around.unread or self.context.seen.unread.get(Source.SERVICES, "")

    def change(self, change: Change) -> None:
        context = self.context
        context.plan.changes.append(change)
        if self.state.refusal is None or not (change.asks or change.step is PodStep.ASK):
            context.plan.look_by(context.poll(context.now))

    def wait(self, kind: BlockerKind, text: str, until: float | None, since: float = 0.0) -> Wait:
        return Wait(kind, self.pod.title, text, until, look_at=self._poll(since))

    def wait_as_refused(self) -> Wait:
        """The wait for its refused eviction, as that is what an operator must fix."""
        return replace(self.move, look_at=self._poll(0.0))

    def wait_for_answer(self, until: float) -> Wait:
        """The pod's wait for a failed read, which also gets a blocker of its own."""
        self.context.wait(self.stage, self.context.answer(self.unread, until))
        return self.wait(BlockerKind.TURN, f"{self.pod.title}, which goes after that answer", until)

    def _poll(self, since: float) -> float:
        context, pod = self.context, self.pod
        detached_at = pod.detached.at if pod.detached else 0.0
        return context.poll(max(since, context.drain.timing.progress_at, detached_at))
