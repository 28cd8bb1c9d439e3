"""The stages of a drain, in order. They overlap, so all of them run on each pass.

A stage that must follow another asks the plan whether that one still waits.
"""

from collections.abc import Callable

from lastcall.drain.context import Context
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Stage
from lastcall.drain.stages import (
    close,
    confirm,
    daemons,
    evict,
    gate,
    leave_balancers,
    release,
    reopen,
    replace,
    sessions,
    volumes,
)
from lastcall.settings import Settings

_ALWAYS = set(Phase)
_MOVING_PODS = {phase for phase in Phase if phase.moves_pods}

# Each stage, with the phases of a departure in which it runs.
STAGES: list[tuple[Stage, Callable[[Context], None], set[Phase]]] = [
    (Stage.CONFIRM, confirm.run, _ALWAYS),
    (Stage.CLOSE, close.run, {Phase.CORDONED, *_MOVING_PODS}),
    (Stage.LEAVE_BALANCERS, leave_balancers.run, {Phase.EMPTYING}),
    (Stage.REPLACE, confirm.follow_pods, _ALWAYS - {Phase.CORDONED, Phase.STOPPED}),
    (Stage.REPLACE, replace.run, _MOVING_PODS),
    (Stage.EVICT, evict.run, _MOVING_PODS),
    (Stage.SESSIONS, sessions.run, _MOVING_PODS),
    (Stage.VOLUMES, volumes.run, {Phase.EMPTYING}),
    (Stage.DAEMONS, daemons.run, _MOVING_PODS),
    (Stage.GATE, gate.run, _MOVING_PODS),
    (Stage.REOPEN, reopen.run, {Phase.STANDING_BY, Phase.REOPENING, Phase.SOME_PODS}),
    (Stage.RELEASE, release.run, _ALWAYS),
]


class Planner:
    """Runs the stages in order, and can pause after any. They also bring the record up to date."""

    def __init__(self, drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
        self._context = Context(drain, seen, settings, now)
        self._left = iter(STAGES)

    def run_through(self, last: Stage) -> Plan:
        for stage, run, phases in self._left:
            if self._context.departure.phase in phases:
                run(self._context)
            if stage is last:
                break
        return self._context.plan


def make_plan(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    """Runs all the stages."""
    return Planner(drain, seen, settings, now).run_through(Stage.RELEASE)
