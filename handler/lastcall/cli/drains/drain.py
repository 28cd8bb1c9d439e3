"""`lastcall drain`: shows the plan, asks, and starts the drains with the caller's credentials."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.journal import Journal
from lastcall.cli.connect import Connection
from lastcall.cli.drains import follow, plan
from lastcall.cli.drains.intervene import send
from lastcall.cli.drains.naming import title
from lastcall.cli.failures import explain
from lastcall.cli.options import Exit, Format
from lastcall.cli.output import confirm, say, show_json
from lastcall.drain.departure.commands import COMMAND_LIFETIME
from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.groups.fleet import IN_SERVICE
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Group
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome.summary import summarise
from lastcall.errors import ApiError, LastcallError, ThrottledError, UnreachableError
from lastcall.events import Command, Verb
from lastcall.reconcile.preview import Rehearsal

_POLL = 1.0
_ASK_THE_GROUP_EVERY = 10.0


class Ending(StrEnum):
    REPLACE = "replace"
    DECREMENT = "decrement"
    KEEP = "keep"


_QUESTIONS = {
    Ending.REPLACE: "Drain and terminate {}? The group launches a replacement for each.",
    Ending.DECREMENT: "Drain and terminate {}, and lower the desired capacity?",
    Ending.KEEP: "Empty {}? The instance stays, until you terminate or reopen it.",
}


@dataclass
class _Job:
    forecast: Forecast
    follower: follow.Follower
    command: Command | None = None
    started_at: float = 0.0
    group_asked_at: float = 0.0
    drain: Drain | None = None
    told: int = 0
    is_over: bool = False
    error: str | None = None

    @property
    def instance_id(self) -> str:
        return self.forecast.drain.instance_id

    @property
    def name(self) -> str:
        return title(self.forecast.drain)


def drain_nodes(
    connection: Connection,
    names: Sequence[str],
    ending: Ending,
    output: Format,
    *,
    yes: bool,
    wait: bool,
) -> Exit:
    as_json = output is Format.JSON
    rehearsal = Rehearsal(connection.settings, connection.aws, connection.kube)
    groups = dict(plan.locate(connection, rehearsal, names))
    for instance_id, group in groups.items():
        _check(connection, rehearsal.autoscaling, instance_id, group, ending)
    forecasts = rehearsal.forecasts(groups, together=True)
    for found in forecasts:
        plan.show_forecast(found, stderr=as_json)
        say(stderr=as_json)
    confirm(_QUESTIONS[ending].format(", ".join(title(one.drain) for one in forecasts)), yes=yes)

    journal = Journal(connection.aws, connection.settings)
    jobs = [
        _Job(found, follow.Follower(journal, found.drain.instance_id, time.time()))
        for found in forecasts
    ]
    for job in jobs:
        _start(connection, job, ending, stderr=as_json)
    if wait or ending is Ending.KEEP:
        _follow(connection, jobs, to_the_end=wait, stderr=as_json)
    if as_json:
        show_json({"action": ending, "nodes": [_as_json(job) for job in jobs]})
    if any(job.error for job in jobs):
        return Exit.FAILED
    return max(follow.exit_code(job.drain) if wait and job.drain else Exit.OK for job in jobs)


def _check(
    connection: Connection, autoscaling: AutoScaling, instance_id: str, group: Group, ending: Ending
) -> None:
    """Refuses what would end an instance with no drain."""
    settings, state = connection.settings, group.states[instance_id]
    if state != IN_SERVICE:
        problem = f"{instance_id} is {state}, and not in service. See `lastcall status`"
    elif (mode := Policy.of(group, settings).mode) is not Mode.ENFORCE:
        problem = (
            f"The mode of group {group.name} is {mode}, so lastcall would not drain {instance_id}. "
            "Tag the group lastcall/mode=enforce"
        )
    elif ending is not Ending.KEEP and not autoscaling.termination_hook(
        group.name, settings.hook_name
    ):
        problem = (
            f"Group {group.name} has no hook {settings.hook_name}, so {instance_id} would die "
            "undrained. Run `lastcall hooks add`"
        )
    else:
        return
    raise LastcallError(f"{problem}. Nothing was changed.")


def _start(connection: Connection, job: _Job, ending: Ending, *, stderr: bool) -> None:
    """One node's failure stops no other."""
    job.started_at = job.group_asked_at = time.monotonic()
    try:
        if ending is Ending.KEEP:
            job.command = send(connection, Command("", Verb.KEEP, job.instance_id, "", 0))
        else:
            decrement = ending is Ending.DECREMENT
            AutoScaling(connection.aws).terminate(job.instance_id, decrement=decrement)
    except ApiError as error:
        _fail(job, error.cause if error.code == "ValidationError" else explain(error))
    else:
        if job.command is None:
            watch = f"lastcall status {job.instance_id} --watch"
            say(f"{job.name} is leaving. To follow it: {watch}", stderr=stderr)


def _follow(connection: Connection, jobs: list[_Job], *, to_the_end: bool, stderr: bool) -> None:
    while open_jobs := [job for job in jobs if not job.is_over]:
        time.sleep(_POLL)
        for job in open_jobs:
            try:
                _look(connection, job, to_the_end=to_the_end, stderr=stderr)
            except (ThrottledError, UnreachableError) as error:
                say(f"{error}. Trying again.", "yellow", stderr=True)


def _look(connection: Connection, job: _Job, *, to_the_end: bool, stderr: bool) -> None:
    drain = job.drain = job.follower.read()
    receipts = drain.commands if drain else []
    receipt = next((one for one in receipts if job.command and one.id == job.command.id), None)
    if job.command and receipt is None:
        if time.monotonic() > job.started_at + COMMAND_LIFETIME + 10:
            _fail(job, "The function did not answer. Find out why with `lastcall doctor`.")
    elif drain is None or (
        job.command is None and drain.departure.can_be_called_off and not drain.released_at
    ):
        _check_still_waiting(connection, job)
    elif receipt and not receipt.accepted:
        _fail(job, f"Not done, because {receipt.result}.")
    elif receipt and not to_the_end:
        job.is_over = True
        say(f"{job.name}: {receipt.result}.", stderr=stderr)
    else:
        for entry in drain.timeline[job.told :]:
            say(f"{drain.node or drain.instance_id}: {entry.text}", "dim", stderr=True)
        job.told = len(drain.timeline)
        if follow.has_ended(drain):
            job.is_over = True
            follow.show_end(drain, stderr=stderr)
            if job.command and drain.released_at and CauseKind.OPERATOR not in drain.causes:
                job.error = "The drain was called off."


def _check_still_waiting(connection: Connection, job: _Job) -> None:
    """An attached balancer can put the hook off for an hour, so no time proves a failure."""
    if time.monotonic() < job.group_asked_at + _ASK_THE_GROUP_EVERY:
        return
    job.group_asked_at = time.monotonic()
    if not AutoScaling(connection.aws).states([job.instance_id]) and job.follower.read() is None:
        _fail(job, "It was terminated, and no drain was recorded. Run `lastcall doctor`.")


def _fail(job: _Job, error: str) -> None:
    job.error, job.is_over = error, True
    say(f"Error: {job.name}: {error}", "red", stderr=True)


def _as_json(job: _Job) -> dict[str, object]:
    return {
        "instance": job.instance_id,
        "plan": plan.as_json(job.forecast),
        "drain": job.drain and summarise(job.drain),
        "error": job.error,
    }
