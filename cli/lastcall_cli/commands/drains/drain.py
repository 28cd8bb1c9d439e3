"""`lastcall drain`: shows the plan, asks, and starts the drains with the caller's credentials.

The command drains nothing itself. It has the Auto Scaling group terminate each instance, which
fires the lifecycle hook. With --keep, it asks the function to empty the node instead.
"""

import time
from collections.abc import Sequence
from enum import StrEnum

from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.groups.fleet import IN_SERVICE
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import CauseKind
from lastcall.drain.outcome.settling import summarise
from lastcall.errors import ApiError, LastcallError
from lastcall.events import Command
from lastcall.type_aliases import Json
from lastcall.verbs import Verb
from lastcall_cli.commands.drains import plan
from lastcall_cli.commands.drains.follow import (
    Follower,
    has_ended,
    passing_errors_as_warnings,
    show_end,
)
from lastcall_cli.commands.drains.intervene import ANSWER_TIMEOUT, new_command, receipt_for, send
from lastcall_cli.commands.drains.naming import title
from lastcall_cli.connect import Connection
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say, show_json, text_on_stderr_for_json
from lastcall_cli.preview import forecast_nodes, group_warnings

_POLL = 1.0
_ASK_THE_GROUP_EVERY = 10.0


class InstanceAction(StrEnum):
    """What `lastcall drain` has done with an instance once its node is empty."""

    REPLACE = "replace"
    DECREMENT = "decrement"
    KEEP = "keep"


_QUESTIONS = {
    InstanceAction.REPLACE: "Drain and terminate {}? The group will launch a replacement for each.",
    InstanceAction.DECREMENT: "Drain and terminate {}, and lower the group's desired capacity?",
    InstanceAction.KEEP: "Empty {}? Each instance keeps running until you terminate or reopen it.",
}


def drain_nodes(
    connection: Connection,
    names: Sequence[str],
    action: InstanceAction,
    output: Format,
    *,
    yes: bool,
    wait: bool,
) -> Exit:
    """Starts a drain of each named node. With `wait`, follows the drains to their end."""
    groups = dict(plan.locate(connection, names))
    for instance_id, group in groups.items():
        if (state := group.states[instance_id]) != IN_SERVICE:
            raise LastcallError(
                f"{instance_id} is {state}, and not in service. See `lastcall status`. "
                "Nothing was changed."
            )
        needs_hook = action is not InstanceAction.KEEP
        for problem in group_warnings(connection, group, needs_hook=needs_hook):
            raise LastcallError(f"{problem} Nothing was changed.")
    forecasts = forecast_nodes(connection, groups, together=True)

    with text_on_stderr_for_json(output):
        for forecast in forecasts:
            plan.show_forecast(forecast)
            say()
        titles = ", ".join(title(forecast.drain) for forecast in forecasts)
        confirm(_QUESTIONS[action].format(titles), yes=yes)
        requests = [_DrainRequest(connection, forecast, wait=wait) for forecast in forecasts]
        for request in requests:
            request.start(action)
        while unfinished := [request for request in requests if request.exit_code is None]:
            time.sleep(_POLL)
            for request in unfinished:
                with passing_errors_as_warnings():
                    request.poll()
    if output == "json":
        show_json({"action": action, "nodes": [request.as_json() for request in requests]})
    return max(request.exit_code or Exit.OK for request in requests)


class _DrainRequest:
    """Starts one node's drain, and follows it for as long as the user wants.

    A failure is printed and kept here, so that it stops no other node's drain.
    """

    def __init__(self, connection: Connection, forecast: Forecast, *, wait: bool) -> None:
        self._connection = connection
        self._forecast = forecast
        self._wait = wait
        self._instance_id = forecast.drain.instance_id
        self._title = title(forecast.drain)
        self._follower = Follower(connection.journal, self._instance_id, time.time())
        self._keep_command: Command | None = None
        self._drain: Drain | None = None
        self._error: str | None = None
        self.exit_code: Exit | None = None  # None while there is more to follow.

    def start(self, action: InstanceAction) -> None:
        """Terminates the instance through its group, or asks the function to empty the node."""
        self._asked_at = time.monotonic()
        try:
            if action is InstanceAction.KEEP:
                command = new_command(Verb.KEEP)
                self._keep_command = send(self._connection, command, self._instance_id)
                return
            decrement = action is InstanceAction.DECREMENT
            self._connection.autoscaling.terminate(self._instance_id, decrement=decrement)
        except ApiError as error:
            self._fail(error.cause if error.code == "ValidationError" else explain(error))
            return
        say(f"{self._title} is leaving. To follow it: lastcall status {self._instance_id} --watch")
        if not self._wait:
            self.exit_code = Exit.OK

    def poll(self) -> None:
        """Reads the drain once, prints what is new, and sets `exit_code` if following is over."""
        drain = self._drain = self._follower.read()
        if self._keep_command is None:
            if drain and (drain.released_at or not drain.departure.can_be_called_off):
                self._show_progress(drain)
            else:
                self._await_hook()
        elif drain is None or (receipt := receipt_for(self._keep_command, drain)) is None:
            if time.monotonic() > self._asked_at + ANSWER_TIMEOUT:
                self._fail("lastcall's function did not answer. To see why, run `lastcall doctor`.")
        elif not receipt.accepted:
            self._fail(f"The node is not being emptied, because {receipt.result}.")
        elif self._wait:
            self._show_progress(drain)
        else:
            say(f"{self._title}: {receipt.result}.")
            self.exit_code = Exit.OK

    def as_json(self) -> Json:
        return {
            "instance": self._instance_id,
            "plan": plan.as_json(self._forecast),
            "drain": self._drain and summarise(self._drain),
            "error": self._error,
        }

    def _show_progress(self, drain: Drain) -> None:
        for entry in self._follower.take_news():
            say(f"{drain.node or self._instance_id}: {entry.text}", "dim", stderr=True)
        if has_ended(drain):
            self.exit_code = show_end(drain)
            if self._keep_command and drain.released_at and CauseKind.OPERATOR not in drain.causes:
                self._fail("The drain was called off.")

    def _await_hook(self) -> None:
        """Fails the request if the instance has left its group, and no drain was recorded.

        There is no timeout, because a load balancer that is attached to the group can delay the
        lifecycle hook by an hour.
        """
        if time.monotonic() > self._asked_at + _ASK_THE_GROUP_EVERY:
            self._asked_at = time.monotonic()
            is_in_group = self._connection.autoscaling.states([self._instance_id])
            if not is_in_group and self._follower.read() is None:
                self._fail(
                    "The instance was terminated, but lastcall recorded no drain. "
                    "To see why, run `lastcall doctor`."
                )

    def _fail(self, error: str) -> None:
        say(f"Error: {self._title}: {error}", "red", stderr=True)
        self._error = error
        self.exit_code = Exit.FAILED
