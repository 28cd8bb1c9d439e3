"""`lastcall extend`, `force` and `release`: sends a command, and waits for its receipt."""

import time
import uuid

import typer

from lastcall.aws import queue
from lastcall.aws.identity import caller_arn
from lastcall.aws.journal import Journal
from lastcall.cli.connect import Connection
from lastcall.cli.naming import find_open_drain, title
from lastcall.cli.options import Exit, Format
from lastcall.cli.output import confirm, say, show_json
from lastcall.drain.commands import COMMAND_LIFETIME
from lastcall.drain.record import Drain, Receipt
from lastcall.drain.summary import summarise
from lastcall.errors import LastcallError
from lastcall.events import Command, Verb, write_command

_POLL = 0.5


def intervene(
    connection: Connection, verb: Verb, node: str, output: Format, *, yes: bool, seconds: float = 0
) -> None:
    journal = Journal(connection.aws, connection.settings)
    drain = find_open_drain(journal, node)
    if verb != Verb.EXTEND:
        _ask(drain, verb, yes=yes)
    caller = caller_arn(connection.aws)
    command = Command(uuid.uuid4().hex, verb, drain.instance_id, caller, time.time(), seconds)
    queue.send(connection.aws, connection.settings, write_command(command))

    drain, receipt = _await_receipt(journal, drain, command)
    if output is Format.JSON:
        show_json(
            {"accepted": receipt.accepted, "result": receipt.result, "drain": summarise(drain)}
        )
    elif receipt.accepted and drain.released_at:
        say(f"{title(drain)} is released, as {drain.outcome}.")
    else:
        say(f"{title(drain)}: {'' if receipt.accepted else 'not done, because '}{receipt.result}.")
    if not receipt.accepted:
        raise typer.Exit(Exit.NO)


def _ask(drain: Drain, verb: Verb, *, yes: bool) -> None:
    at_stake = [each for each in drain.blockers if verb == Verb.RELEASE or each.can_be_forced]
    for blocker in at_stake if not yes else []:
        say(f"Waiting for {blocker.text}", stderr=True)
    if verb == Verb.FORCE:
        confirm(
            f"Stop the sessions of {title(drain)}, and its pods despite their budgets?", yes=yes
        )
    else:
        confirm(f"Let {title(drain)} terminate now, with whatever still runs on it?", yes=yes)


def _await_receipt(journal: Journal, drain: Drain, command: Command) -> tuple[Drain, Receipt]:
    end = time.monotonic() + COMMAND_LIFETIME + 10
    receipt = None
    while time.monotonic() < end:
        time.sleep(_POLL)
        drain = journal.read_again(drain) or drain
        receipt = next((each for each in drain.commands if each.id == command.id), None)
        if receipt and (drain.released_at or command.verb != Verb.RELEASE or not receipt.accepted):
            return drain, receipt
        if drain.released_at:
            result = f"the drain ended first, as {drain.outcome}"
            return drain, Receipt(
                id=command.id,
                verb=command.verb,
                caller=command.caller,
                at=0,
                accepted=False,
                result=result,
            )
    state = (
        "accepted the release but cannot complete the action"
        if receipt
        else "did not answer, and the command has expired"
    )
    raise LastcallError(f"The function {state}. Find out why with `lastcall doctor`.")
