"""What the protections share."""

import math
from dataclasses import dataclass
from functools import cached_property

from lastcall.drain.context import Context
from lastcall.drain.handover.moves import next_move
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Pod, Source, Surroundings
from lastcall.drain.model.plan import Change, PodStep
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.pods.verdicts import Judged
from lastcall.drain.pods.waves import Move
from lastcall.notices import SPOT_NOTICE

_OF_A_SPOT_NOTICE = 12.0
_OF_A_MARGIN = 5.0  # Of the time that a stop time leaves before an evictor's own deadline.


@dataclass
class Handover:
    """One pod in one pass. With no blocker from here, the later stages may stop it."""

    context: Context
    judged: Judged
    stage: Stage = Stage.REPLACE
    only_groups: bool = False  # It leaves only the target groups that can spare it.

    @property
    def pod(self) -> Pod:
        return self.judged.pod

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
        if self.pod.uid not in context.drain.refusals or not (
            change.asks or change.step is PodStep.ASK
        ):
            context.plan.look_by(pacing.poll(context.now, context.now))

    def wait(self, kind: BlockerKind, text: str, until: float | None, since: float = 0.0) -> None:
        self.context.plan.wait(self.stage, kind, self.pod.title, text, until)
        self._look_again(until, since)

    def wait_as_refused(self) -> None:
        """Adds the blocker of its refused eviction, as that is what an operator must fix."""
        move = self.move
        why = {"cause": move.cause, "refuser": move.refuser}
        self.context.plan.wait(self.stage, move.kind, self.pod.title, move.text, move.until, **why)
        self._look_again(move.until, 0.0)

    def wait_for_answer(self, until: float) -> None:
        self.context.wait_for_answer(self.stage, self.unread, until)
        self.wait(BlockerKind.TURN, f"{self.pod.title}, which goes after that answer", until)

    def _look_again(self, until: float | None, since: float) -> None:
        context, pod = self.context, self.pod
        since = max(since, context.drain.progress_at, pod.detached.at if pod.detached else 0.0)
        context.plan.look_by(pacing.poll(context.now, since))
        if until is not None and until > context.now:
            context.plan.look_by(until)
