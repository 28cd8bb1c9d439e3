"""`lastcall extend`, `force`, `release` and `reopen`, which change a drain that is open.

Only the function writes a drain's record. So each of these puts a command on the function's queue,
and waits until the record has a receipt, which says whether the command was accepted.
"""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import typer

from lastcall.aws import messaging
from lastcall.aws.journal import Journal
from lastcall.drain.departure.opening import COMMAND_LIFETIME
from lastcall.drain.model.record import Blocker, Drain, Receipt
from lastcall.drain.model.words import BlockerKind, CauseKind, Outcome
from lastcall.drain.outcome.settling import summarise
from lastcall.errors import LastcallError
from lastcall.events import Command
from lastcall.verbs import Verb
from lastcall_cli.commands.drains.command import node_or_group
from lastcall_cli.commands.drains.follow import find_open_drain
from lastcall_cli.commands.drains.locate import find_group
from lastcall_cli.commands.drains.naming import title
from lastcall_cli.connect import Connection
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say, show_json

ANSWER_TIMEOUT = COMMAND_LIFETIME + 10
_POLL = 0.5


def intervene(
    connection: Connection,
    verb: Verb,
    node: str | None,
    group: str | None,
    output: Format,
    pods: Sequence[str] = (),
    *,
    yes: bool,
    **fields: Any,
) -> None:
    """Sends the command to the node's open drain, or to each of the group's, and shows the answers.

    Exits with 1 if the function refuses the command for any drain.
    """
    name = node_or_group(node, group)
    journal = connection.journal
    drains = (
        [find_open_drain(journal, name)] if group is None else _drains_of_group(connection, name)
    )
    command = new_command(verb, pods=tuple(_pod_title(drains[0], pod) for pod in pods), **fields)
    if not yes:
        _ask(drains, command)
        if command.verb is Verb.RELEASE:
            _check_that_no_hook_came(journal, drains)

    sent = [(drain, send(connection, command, drain.instance_id)) for drain in drains]
    answers = [_await_answer(journal, *pair) for pair in sent]
    if output == "json":
        shown = [
            {"accepted": accepted, "result": result, "drain": summarise(drain)}
            for drain, accepted, result in answers
        ]
        show_json({"group": name, "nodes": shown} if group else shown[0])
    else:
        for answer in answers:
            _show_answer(command, *answer)
    if not all(accepted for _, accepted, _ in answers):
        raise typer.Exit(Exit.NO)


def new_command(verb: Verb, **fields: Any) -> Command:
    """A command for the function, without the fields that `send` fills in."""
    return Command("", verb, "", "", 0, **fields)


def send(connection: Connection, command: Command, instance_id: str) -> Command:
    """Queues a command for one instance. Returns the command as sent, with its new id."""
    command = replace(
        command,
        id=uuid.uuid4().hex,
        instance_id=instance_id,
        caller=connection.caller,
        sent_at=time.time(),
    )
    messaging.send(connection.aws, connection.settings, command)
    return command


def receipt_for(command: Command, drain: Drain) -> Receipt | None:
    """The function's answer to the command, from the drain's record. None if there is none yet."""
    return {receipt.id: receipt for receipt in drain.commands}.get(command.id)


def _drains_of_group(connection: Connection, name: str) -> list[Drain]:
    """Returns the open drains of an Auto Scaling group, a managed node group or a NodePool.

    The journal is tried first, so that an Auto Scaling group is found while Kubernetes is down.
    """
    drains = connection.journal.read_open().drains
    if in_group := [drain for drain in drains if drain.group == name]:
        return in_group
    node_group = find_group(connection, name)
    if node_group.group:
        in_group = [drain for drain in drains if drain.group == node_group.group.name]
    else:
        in_group = [drain for drain in drains if drain.instance_id in node_group.members]
    if in_group:
        return in_group
    raise LastcallError(f"No drain is open in {name!r}. See the open ones with `lastcall status`.")


def _pod_title(drain: Drain, name: str) -> str:
    """Completes a pod's name to `namespace/name`, from the pods that the drain waits for."""
    name = name.strip()
    if "/" in name:
        return name
    titles = {blocker.subject for blocker in drain.blockers if blocker.subject.endswith(f"/{name}")}
    if len(titles) > 1:
        raise LastcallError(
            f"Pod {name!r} could be {' or '.join(sorted(titles))}. Give its namespace too."
        )
    if not titles:
        raise LastcallError(
            f"{title(drain)} does not wait for a pod {name!r}. "
            f"See what it waits for with `lastcall status {drain.instance_id}`."
        )
    return titles.pop()


def _ask(drains: Sequence[Drain], command: Command) -> None:
    """Asks once before a command that can do harm, and exits unless the answer is yes."""
    question = None
    for question, at_stake in filter(None, (_question(drain, command) for drain in drains)):
        for blocker in at_stake:
            say(f"Waiting for {blocker.text}", stderr=True)
        if len(drains) > 1:
            say(question, stderr=True)
            question = f"Do all of this, on {len(drains)} nodes?"
    if question:
        confirm(question, yes=False)


def _question(drain: Drain, command: Command) -> tuple[str, list[Blocker]] | None:
    """Returns the question to ask about one drain, and the waits that the command would cut short.

    Returns None if the command can do that drain no harm.
    """
    name = title(drain)
    at_stake = [blocker for blocker in drain.blockers if blocker.can_be_forced]
    match command.verb:
        case Verb.FORCE:
            return (
                f"Stop all pods on {name} now, despite users' sessions and PodDisruptionBudgets?"
            ), at_stake
        case Verb.FORCE_SOME:
            pods = list(command.pods)
            if command.budgets:
                pods.append("each pod whose eviction is refused")
            return f"On {name}, stop {' and '.join(pods)}?", [
                blocker
                for blocker in drain.blockers
                if blocker.subject in command.pods
                or (command.budgets and blocker.kind is BlockerKind.REFUSAL)
            ]
        case Verb.RELEASE if not drain.departure.can_be_called_off:
            return f"Let {name} terminate now, with whatever still runs on it?", drain.blockers
        case Verb.RELEASE if drain.departure.gate:
            return (
                f"Let the evictions on {name} through now? Its sessions and unfinished work will "
                "be stopped, its pods get no handover, and the evictor may then terminate the "
                "instance. PodDisruptionBudgets still apply."
            ), drain.blockers
        case Verb.SET_DEADLINE if (command.at or time.time() + command.seconds) < drain.deadline:
            return (
                f"Bring the deadline of {name} forward? Pods that still run then will be stopped."
            ), at_stake
        case Verb.REOPEN:
            for cause in drain.causes.values():
                if cause.kind in (CauseKind.MAINTENANCE, CauseKind.REBALANCE):
                    return f"{cause.text}. Let pods onto {name} anyway?", []
    return None


def _check_that_no_hook_came(journal: Journal, drains: Sequence[Drain]) -> None:
    """Raises if an instance began to terminate while the user was asked about its release.

    The user agreed to let evictions through, but the release would now end the instance at once.
    """
    for before in drains:
        drain = journal.read_again(before) or before
        if before.departure.can_be_called_off and not drain.departure.can_be_called_off:
            raise LastcallError(
                f"{title(drain)} is now being terminated, so a release would switch it off at "
                "once. Nothing was changed. If you want that, run the command again."
            )


def _await_answer(journal: Journal, drain: Drain, command: Command) -> tuple[Drain, bool, str]:
    """Waits for the function to carry out the command, and raises if that takes too long.

    Returns the drain as it then is, whether the command was accepted, and the result in words.
    """
    end = time.monotonic() + ANSWER_TIMEOUT
    problem = "did not answer, and the command has expired"
    while time.monotonic() < end:
        drain = journal.read_again(drain) or drain
        if receipt := receipt_for(command, drain):
            # Without a hook, a release only lets an evictor through, and the drain stays open.
            ends_drain = command.verb is Verb.REOPEN or (
                command.verb is Verb.RELEASE and not drain.departure.can_be_called_off
            )
            if drain.released_at or not (receipt.accepted and ends_drain):
                return drain, receipt.accepted, receipt.result
            problem = f"accepted the command, but cannot {command.verb} the node yet"
        elif drain.released_at:
            return drain, False, f"the drain ended first, as {drain.outcome}"
        time.sleep(_POLL)
    raise LastcallError(
        f"{title(drain)}: lastcall's function {problem}. To see why, run `lastcall doctor`."
    )


def _show_answer(command: Command, drain: Drain, accepted: bool, result: str) -> None:
    name = title(drain)
    if not accepted:
        say(f"{name}: not done, because {result}.")
    elif drain.outcome is Outcome.CALLED_OFF:
        say(f"{name} is open again, and can take new pods.")
    elif drain.released_at:
        say(f"{name} is released, with the outcome {drain.outcome}.")
    else:
        say(f"{name}: {result}.")
        if command.verb is Verb.RELEASE:
            say("The drain stays open until the node is removed, or its evictor gives up.")
