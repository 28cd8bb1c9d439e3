"""`lastcall drain`: shows the plan, asks, and starts the drains with the caller's credentials."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.journal import Journal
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
from lastcall.reconcile.preview import Previewer
from lastcall_cli.commands.drains import follow, plan
from lastcall_cli.commands.drains.intervene import send
from lastcall_cli.commands.drains.naming import title
from lastcall_cli.connect import Connection
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, progress, say, show_json

_POLL = 1.0
_ASK_THE_GROUP_EVERY = 10.0


class InstanceAction(StrEnum):
    REPLACE = "replace"
    DECREMENT = "decrement"
    KEEP = "keep"


_QUESTIONS = {
    InstanceAction.REPLACE: "Drain and terminate {}? The group launches a replacement for each.",
    InstanceAction.DECREMENT: "Drain and terminate {}, and lower the desired capacity?",
    InstanceAction.KEEP: "Empty {}? The instance stays, until you terminate or reopen it.",
}


@dataclass
class _Request:
    forecast: Forecast
    follower: follow.Follower
    command: Command | None = None
    started_at: float = 0.0
    group_asked_at: float = 0.0
    drain: Drain | None = None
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
    action: InstanceAction,
    output: Format,
    *,
    yes: bool,
    wait: bool,
) -> Exit:
    as_json = output is Format.JSON
    previewer = Previewer(connection.settings, connection.aws, connection.kube)
    groups = dict(plan.locate(connection, previewer, names))
    for instance_id, group in groups.items():
        _check(connection, previewer.autoscaling, instance_id, group, action)
    with progress() as previewer.tell:
        forecasts = previewer.forecasts(groups, together=True)
    for found in forecasts:
        plan.show_forecast(found, stderr=as_json)
        say(stderr=as_json)
    confirm(
        _QUESTIONS[action].format(", ".join(title(forecast.drain) for forecast in forecasts)),
        yes=yes,
    )

    journal = Journal(connection.aws, connection.settings)
    requests = [
        _Request(found, follow.Follower(journal, found.drain.instance_id, time.time()))
        for found in forecasts
    ]
    for request in requests:
        _start(connection, request, action, stderr=as_json)
    if wait or action is InstanceAction.KEEP:
        _follow(connection, requests, to_the_end=wait, stderr=as_json)
    if as_json:
        show_json({"action": action, "nodes": [_as_json(request) for request in requests]})
    if any(request.error for request in requests):
        return Exit.FAILED
    return max(
        follow.exit_code(request.drain) if wait and request.drain else Exit.OK
        for request in requests
    )


def _check(
    connection: Connection,
    autoscaling: AutoScaling,
    instance_id: str,
    group: Group,
    action: InstanceAction,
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
    elif action is not InstanceAction.KEEP and not autoscaling.termination_hook(
        group.name, settings.hook_name
    ):
        problem = (
            f"Group {group.name} has no hook {settings.hook_name}, so {instance_id} would die "
            "undrained. Run `lastcall hooks add`"
        )
    else:
        return
    raise LastcallError(f"{problem}. Nothing was changed.")


def _start(
    connection: Connection, request: _Request, action: InstanceAction, *, stderr: bool
) -> None:
    """Terminates the instance, or has the function empty it. One node's failure stops no other."""
    request.started_at = request.group_asked_at = time.monotonic()
    try:
        if action is InstanceAction.KEEP:
            request.command = send(connection, Command("", Verb.KEEP, request.instance_id, "", 0))
        else:
            decrement = action is InstanceAction.DECREMENT
            AutoScaling(connection.aws).terminate(request.instance_id, decrement=decrement)
    except ApiError as error:
        _fail(request, error.cause if error.code == "ValidationError" else explain(error))
    else:
        if request.command is None:
            watch = f"lastcall status {request.instance_id} --watch"
            say(f"{request.name} is leaving. To follow it: {watch}", stderr=stderr)


def _follow(
    connection: Connection, requests: list[_Request], *, to_the_end: bool, stderr: bool
) -> None:
    while open_requests := [request for request in requests if not request.is_over]:
        time.sleep(_POLL)
        for request in open_requests:
            try:
                _look(connection, request, to_the_end=to_the_end, stderr=stderr)
            except (ThrottledError, UnreachableError) as error:
                say(f"{error}. Trying again.", "yellow", stderr=True)


def _look(connection: Connection, request: _Request, *, to_the_end: bool, stderr: bool) -> None:
    drain = request.drain = request.follower.read()
    receipts = drain.commands if drain else []
    receipt = next(
        (receipt for receipt in receipts if request.command and receipt.id == request.command.id),
        None,
    )
    if request.command and receipt is None:
        if time.monotonic() > request.started_at + COMMAND_LIFETIME + 10:
            _fail(request, "The function did not answer. Find out why with `lastcall doctor`.")
    elif drain is None or (
        request.command is None and drain.departure.can_be_called_off and not drain.released_at
    ):
        _check_still_waiting(connection, request)
    elif receipt and not receipt.accepted:
        _fail(request, f"Not done, because {receipt.result}.")
    elif receipt and not to_the_end:
        request.is_over = True
        say(f"{request.name}: {receipt.result}.", stderr=stderr)
    else:
        for entry in request.follower.take_news():
            say(f"{drain.node or drain.instance_id}: {entry.text}", "dim", stderr=True)
        if follow.has_ended(drain):
            request.is_over = True
            follow.show_end(drain, stderr=stderr)
            if request.command and drain.released_at and CauseKind.OPERATOR not in drain.causes:
                request.error = "The drain was called off."


def _check_still_waiting(connection: Connection, request: _Request) -> None:
    """Fails the request if the instance is gone, and had no drain.

    An attached balancer can put the hook off for an hour, so no time proves a failure.
    """
    if time.monotonic() < request.group_asked_at + _ASK_THE_GROUP_EVERY:
        return
    request.group_asked_at = time.monotonic()
    if (
        not AutoScaling(connection.aws).states([request.instance_id])
        and request.follower.read() is None
    ):
        _fail(request, "It was terminated, and no drain was recorded. Run `lastcall doctor`.")


def _fail(request: _Request, error: str) -> None:
    request.error, request.is_over = error, True
    say(f"Error: {request.name}: {error}", "red", stderr=True)


def _as_json(request: _Request) -> dict[str, object]:
    return {
        "instance": request.instance_id,
        "plan": plan.as_json(request.forecast),
        "drain": request.drain and summarise(request.drain),
        "error": request.error,
    }
