"""`lastcall extend`, `force`, `release` and `reopen`: sends a command, and awaits its receipt."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace

import typer

from lastcall.aws import queue
from lastcall.aws.journal import Journal
from lastcall.drain.departure.commands import COMMAND_LIFETIME
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.record import Blocker, Cause, Drain, Receipt
from lastcall.drain.model.words import BlockerKind, Outcome
from lastcall.drain.outcome.summary import summarise
from lastcall.errors import LastcallError
from lastcall.events import Command, Verb, write_command
from lastcall_cli.aws.identity import caller_arn
from lastcall_cli.commands.drains.locate import find_group
from lastcall_cli.commands.drains.naming import find_open_drain, title, title_with_evictor
from lastcall_cli.connect import Connection
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say, show_json

_POLL = 0.5


def intervene(
    connection: Connection,
    verb: Verb,
    target: str,
    output: Format,
    *,
    yes: bool,
    seconds: float = 0,
    at: float | None = None,
    budgets: bool = False,
    pods: Sequence[str] = (),
    is_group: bool = False,
) -> None:
    """`target` names a node, or with `is_group` a group, whose open drains all get the command."""
    journal = Journal(connection.aws, connection.settings)
    drains = (
        _of_group(connection, journal, target) if is_group else [find_open_drain(journal, target)]
    )
    titles = tuple(_pod_title(drains[0], name) for name in pods)
    command = Command("", verb, "", "", 0, seconds, None, budgets, titles, at)
    _ask(drains, command, yes=yes)
    for drain in drains if verb is Verb.RELEASE and not yes else ():
        _check_still_meant(journal, drain)

    caller = caller_arn(connection.aws)
    sent = [
        send(connection, replace(command, instance_id=one.instance_id), caller) for one in drains
    ]
    results = [_await_receipt(journal, *pair) for pair in zip(drains, sent, strict=True)]
    if output is Format.JSON:
        shown = [
            {"accepted": receipt.accepted, "result": receipt.result, "drain": summarise(drain)}
            for drain, receipt in results
        ]
        show_json({"group": target, "nodes": shown} if is_group else shown[0])
    else:
        for drain, receipt in results:
            _show(drain, receipt, verb)
    if not all(receipt.accepted for _, receipt in results):
        raise typer.Exit(Exit.NO)


def _of_group(connection: Connection, journal: Journal, name: str) -> list[Drain]:
    """An Auto Scaling group's name is in the records, so that works while Kubernetes is down."""
    drains = journal.read_open().drains
    if not any(drain.group == name for drain in drains):
        found = find_group(connection, name)
        name = found.group.name if found.group else name
        in_pool = [drain for drain in drains if drain.instance_id in found.members]
        if in_pool and not found.group:
            return in_pool
    if of_group := [drain for drain in drains if drain.group == name]:
        return of_group
    raise LastcallError(f"No drain is open in {name!r}. See the open ones with `lastcall status`.")


def _show(drain: Drain, receipt: Receipt, verb: Verb) -> None:
    name = title_with_evictor(drain)
    if receipt.accepted and drain.outcome is Outcome.CALLED_OFF:
        say(f"{name} is open again.")
    elif receipt.accepted and drain.released_at:
        say(f"{name} is released, as {drain.outcome}.")
    elif receipt.accepted and verb is Verb.RELEASE:
        say(f"{name}: {receipt.result}.")
        say("The drain stays open until the node goes, or its evictor gives it back.")
    else:
        say(f"{name}: {'' if receipt.accepted else 'not done, because '}{receipt.result}.")


def send(connection: Connection, command: Command, caller: str = "") -> Command:
    """Queues the command. Returns it as it was sent, with its id, caller and time."""
    caller = caller or caller_arn(connection.aws)
    command = replace(command, id=uuid.uuid4().hex, caller=caller, sent_at=time.time())
    queue.send(connection.aws, connection.settings, write_command(command))
    return command


def _pod_title(drain: Drain, name: str) -> str:
    name = name.strip()
    subjects = {blocker.subject for blocker in drain.blockers if "/" in blocker.subject}
    found = sorted(subject for subject in subjects if name in (subject, subject.partition("/")[2]))
    if len(found) > 1:
        raise LastcallError(f"{name!r} could be {' or '.join(found)}. Give its namespace too.")
    if not found and "/" not in name:
        raise LastcallError(
            f"{title(drain)} does not wait for a pod {name!r}. "
            f"See what it waits for with `lastcall status {drain.instance_id}`."
        )
    return found[0] if found else name


def _ask(drains: Sequence[Drain], command: Command, *, yes: bool) -> None:
    """Asks once before a command that can do harm, and exits unless the answer is yes."""
    questions = [] if yes else list(filter(None, (_question(one, command) for one in drains)))
    for question, at_stake in questions:
        for blocker in at_stake:
            say(f"Waiting for {blocker.text}", stderr=True)
        if len(drains) > 1:
            say(question, stderr=True)
    if questions:
        many = f"Do all of this, on {len(drains)} nodes?"
        confirm(many if len(drains) > 1 else questions[0][0], yes=yes)


def _question(drain: Drain, command: Command) -> tuple[str, list[Blocker]] | None:
    """What to ask about one drain, with what is at stake. None if the command is harmless."""
    name = title_with_evictor(drain)
    at_stake = [blocker for blocker in drain.blockers if blocker.can_be_forced]
    match command.verb:
        case Verb.FORCE:
            question = f"Stop the sessions of {name}, and its pods despite their budgets?"
        case Verb.FORCE_SOME:
            at_stake = [
                blocker
                for blocker in drain.blockers
                if blocker.subject in command.pods
                or (command.budgets and blocker.kind is BlockerKind.REFUSAL)
            ]
            named = [*command.pods, *["each pod whose eviction is refused"] * command.budgets]
            question = f"On {name}, stop {' and '.join(named)}?"
        case Verb.RELEASE if not drain.departure.can_be_called_off:
            at_stake = drain.blockers
            question = f"Let {name} terminate now, with whatever still runs on it?"
        case Verb.RELEASE if drain.departure.gate:
            at_stake = drain.blockers
            question = (
                f"Let the evictions on {name} through now? Its sessions and work are stopped, its "
                "pods get no handover, and its evictor may then terminate it. Budgets still hold."
            )
        case Verb.SET_DEADLINE if (command.at or time.time() + command.seconds) < drain.deadline:
            question = f"Bring the deadline of {name} forward? What is left then is stopped."
        case Verb.REOPEN if due := [
            cause.text for cause in drain.causes.values() if _is_aws(cause)
        ]:
            at_stake, question = [], f"{due[0]}. Let pods onto {name} anyway?"
        case _:
            return None
    return question, at_stake


def _check_still_meant(journal: Journal, asked_about: Drain) -> None:
    """Raises if a hook has come while the question was open, so that a release would do more."""
    drain = journal.read_again(asked_about) or asked_about
    if asked_about.departure.can_be_called_off and not drain.departure.can_be_called_off:
        raise LastcallError(
            f"{title(drain)} is now being terminated, and a release would end it at once. "
            "Nothing was changed. Run the command again."
        )


def _is_aws(cause: Cause) -> bool:
    return cause.kind in (CauseKind.MAINTENANCE, CauseKind.REBALANCE)


def _await_receipt(journal: Journal, drain: Drain, command: Command) -> tuple[Drain, Receipt]:
    end = time.monotonic() + COMMAND_LIFETIME + 10
    receipt = None
    while time.monotonic() < end:
        drain = journal.read_again(drain) or drain
        receipt = next((receipt for receipt in drain.commands if receipt.id == command.id), None)
        ends_it = receipt and receipt.accepted and command.verb in (Verb.RELEASE, Verb.REOPEN)
        if command.verb is Verb.RELEASE and drain.departure.can_be_called_off:
            ends_it = False  # It only lets an evictor through, which may never remove the node.
        if receipt and (drain.released_at or not ends_it):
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
        time.sleep(_POLL)
    state = (
        f"accepted the command, but cannot {command.verb} the node yet"
        if receipt
        else "did not answer, and the command has expired"
    )
    raise LastcallError(
        f"{title(drain)}: the function {state}. Find out why with `lastcall doctor`."
    )
