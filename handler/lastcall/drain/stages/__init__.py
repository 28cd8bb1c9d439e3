"""The stages of a drain, in order. They overlap, so all of them run on each pass.

A stage that must follow another asks the plan whether that one still waits.
"""

from collections.abc import Callable

from lastcall.drain.context import Context
from lastcall.drain.model.departure import Departure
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

STAGES: list[tuple[Stage, Callable[[Context], None]]] = [
    (Stage.CONFIRM, confirm.run),
    (Stage.CLOSE, close.run),
    (Stage.LEAVE_BALANCERS, leave_balancers.run),
    (Stage.REPLACE, replace.run),
    (Stage.EVICT, evict.run),
    (Stage.SESSIONS, sessions.run),
    (Stage.VOLUMES, volumes.run),
    (Stage.DAEMONS, daemons.run),
    (Stage.GATE, gate.run),
    (Stage.REOPEN, reopen.run),
    (Stage.RELEASE, release.run),
]


class Planner:
    """Runs the stages in order, and can pause after any. They also bring the record up to date."""

    def __init__(self, drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
        self._context = Context(drain, seen, settings, now)
        self._left = iter(STAGES)

    def run_through(self, last: Stage) -> Plan:
        for stage, run in self._left:
            if _applies(stage, self._context.departure):
                run(self._context)
            if stage is last:
                break
        return self._context.plan


def make_plan(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    """Runs all the stages."""
    return Planner(drain, seen, settings, now).run_through(Stage.RELEASE)


def _applies(stage: Stage, departure: Departure) -> bool:
    if stage in (Stage.CONFIRM, Stage.RELEASE):
        return True
    if departure.is_stopped:
        return False
    if departure.is_reopening:
        return stage is Stage.REOPEN
    if stage is Stage.LEAVE_BALANCERS:
        return departure.leaves_balancers
    return stage is not Stage.REOPEN if departure.is_emptying else stage is Stage.CLOSE
