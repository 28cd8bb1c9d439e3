"""The stages of a drain, in order. They overlap, so all of them run on each pass.

A stage that must follow another asks the plan whether that one still waits.
"""

from collections.abc import Callable

from lastcall.drain.context import Context
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Stage
from lastcall.drain.stages import (
    close,
    confirm,
    daemons,
    evict,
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
    (Stage.REOPEN, reopen.run),
    (Stage.RELEASE, release.run),
]


def make_plan(
    drain: Drain, seen: Observation, settings: Settings, now: float, through: Stage = Stage.RELEASE
) -> Plan:
    """Runs the stages, which also bring the record up to date."""
    context = Context(drain, seen, settings, now)
    for stage, run in STAGES:
        if _applies(stage, drain):
            run(context)
        if stage is through:
            break
    return context.plan


def _applies(stage: Stage, drain: Drain) -> bool:
    if stage in (Stage.CONFIRM, Stage.RELEASE):
        return True
    if drain.departure.is_stopped:
        return False
    if drain.departure.is_reopening:
        return stage is Stage.REOPEN
    return stage is not Stage.REOPEN if drain.departure.is_emptying else stage is Stage.CLOSE
