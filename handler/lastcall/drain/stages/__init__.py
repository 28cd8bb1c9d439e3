"""The stages of a drain, in order. They overlap, so all of them run in each pass.

Each stage adds writes and blockers to one plan. A stage that must follow another stage asks the
plan whether that stage still has blockers.
"""

from lastcall.drain.context import Context
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Stage
from lastcall.drain.stages import (
    close,
    confirm,
    evict,
    gate,
    leave_balancers,
    release,
    reopen,
    replace,
)
from lastcall.settings import Settings

_ALWAYS = set(Phase)
_MOVING_PODS = {phase for phase in Phase if phase.moves_pods}
# Each stage, with the phases of a departure in which it runs.
STAGES = [
    (Stage.CONFIRM, confirm.run, _ALWAYS),
    (Stage.CLOSE, close.run, {Phase.CORDONED, *_MOVING_PODS}),
    (Stage.LEAVE_BALANCERS, leave_balancers.run, {Phase.EMPTYING}),
    (Stage.REPLACE, confirm.follow_pods, _ALWAYS - {Phase.CORDONED, Phase.STOPPED}),
    (Stage.REPLACE, replace.run, _MOVING_PODS),
    (Stage.EVICT, evict.run, _MOVING_PODS),
    (Stage.SESSIONS, evict.await_sessions, _MOVING_PODS),
    (Stage.VOLUMES, evict.await_volumes, {Phase.EMPTYING}),
    (Stage.DAEMONS, evict.stop_daemons, _MOVING_PODS),
    (Stage.GATE, gate.run, _MOVING_PODS),
    (Stage.REOPEN, reopen.run, {Phase.STANDING_BY, Phase.REOPENING, Phase.SOME_PODS}),
    (Stage.RELEASE, release.run, _ALWAYS),
]


class Planner:
    """Runs a drain's stages in order, and can pause after any stage.

    The stages update the drain's record as they run.
    """

    def __init__(self, drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
        self._context = Context(drain, seen, settings, now)
        self._left = iter(STAGES)

    def run_through(self, last: Stage) -> Plan:
        """Runs the remaining stages up to and including `last`, and returns the plan."""
        for stage, run, phases in self._left:
            if self._context.departure.phase in phases:
                self._context.stage = stage
                run(self._context)
            if stage is last:
                break
        return self._context.plan


def make_plan(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    """Runs all of a drain's stages, and returns their plan."""
    return Planner(drain, seen, settings, now).run_through(Stage.RELEASE)
