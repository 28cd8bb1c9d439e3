"""One finished drain: why its instance left, what that harmed, and where the time went."""

import sys
from collections.abc import Iterator
from itertools import chain

from rich.text import Text

from lastcall.aws.session import Aws
from lastcall.clock import format_time
from lastcall.drain.model.record import MAX_TIMELINE, Drain, TimeSpent
from lastcall.drain.model.words import BlockerKind, Outcome, Stage
from lastcall.drain.outcome.unverified import saw_everything
from lastcall.durations import format_duration
from lastcall.errors import ApiError
from lastcall.text import counted
from lastcall_cli.aws.activities import cause_of_leaving
from lastcall_cli.commands.drains.follow import show_disruptions
from lastcall_cli.commands.drains.naming import setting_of, title
from lastcall_cli.output import console, plain, say

_WIDTH = 30
_BEFORE_ITS_HOOK = 2 * 3600.0  # A group first drains the balancers that are attached to it.
_AFTER_SPOT = 15 * 60.0  # A group takes minutes to notice.
_COLOURS = {None: "blue", BlockerKind.REFUSAL: "yellow", BlockerKind.ERROR: "red"}


def held(drain: Drain) -> float:
    return (drain.released_at or drain.started_at) - drain.started_at


def show(drain: Drain, aws: Aws) -> None:
    """Prints one drain. The timeline comes first, so that the answer is next to the prompt."""
    say(f"{title(drain)}  {drain.outcome}, from {format_time(drain.started_at)}", "bold")
    _show_timeline(drain)
    say()
    say(f"Held for {format_duration(held(drain))}, {setting_of(drain)}.", "bold")
    for line in chart(drain):
        console().print(line, soft_wrap=True)
    say()
    for reason in why_it_left(drain, aws):
        say(f"Why: {reason.rstrip('.')}.")
    say(f"Ended as {drain.outcome}: {drain.reason}.")
    if drain.observed_evictor:
        say("The disruptions are what its evictions cost. Other harm is not known.", "yellow")
    elif drain.outcome is not Outcome.OBSERVED and not saw_everything(drain):
        say("lastcall did not see all of it, so what else was harmed is not known.", "yellow")
    elif not drain.disruptions and drain.outcome is not Outcome.OBSERVED:
        say("No disruption is recorded.")
    show_disruptions(drain)
    for foreseen in drain.foreseen:
        say(f"  Foreseen ({foreseen.kind}): {foreseen.text}. {foreseen.remedy}.", "yellow")
    say()


def why_it_left(drain: Drain, aws: Aws) -> list[str]:
    """The reasons for which the instance left: what lastcall heard, then what the group says."""
    reasons = [cause.text for cause in drain.causes.values()]
    if drain.observed_evictor:
        reasons.append(f"It was drained by {drain.observed_evictor}")
    if drain.departure.has_fixed_end:
        reasons.append("EC2 interrupted this Spot instance")
    if drain.outcome is Outcome.CALLED_OFF:
        return [*reasons, f"The instance stayed: {drain.reason}"]
    if not drain.group:
        return reasons or ["Not known"]
    start, end = drain.started_at - _BEFORE_ITS_HOOK, drain.started_at + held(drain) + 60
    end += _AFTER_SPOT * (drain.hook is None)
    try:
        cause = cause_of_leaving(aws, drain.group, drain.instance_id, start, end)
    except ApiError as error:
        return [*reasons, f"The group's own reason is not known, as {error}"]
    if cause is not None:
        return [*reasons, " ".join(cause.split())]
    return reasons or ["Not known. The group lists no activity that removed it"]


def chart(drain: Drain) -> Iterator[Text]:
    """A bar for each stage, and under it for each of its blockers, along the drain's time."""
    order, waits = list(Stage), drain.waits

    def place(wait: TimeSpent) -> tuple[int, bool, float]:
        stage = order.index(wait.stage) if wait.stage in order else len(order)
        return stage, wait.kind is not None, wait.began_at

    for wait in sorted((wait for wait in waits if wait.seconds > 0.5 or not wait.kind), key=place):
        label = f"  {wait.text}" if wait.kind else str(wait.stage)
        yield Text.assemble(
            "  |",
            plain(_bar(wait, drain), _COLOURS.get(wait.kind, "cyan")),
            f"| {format_duration(wait.seconds):>8}  ",
            plain(label, "" if wait.kind else "bold"),
        )


def _bar(wait: TimeSpent, drain: Drain) -> str:
    """Draws when the wait lasted.

    It is lighter if the wait had more breaks than its record lists.
    """
    scale, cells = _WIDTH / max(held(drain), 1e-3), [" "] * _WIDTH
    edges = sorted([wait.began_at, *chain(*wait.breaks), wait.ended_at or wait.began_at])
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    solid, broken = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#-"
    has_breaks = (sum(end - start for start, end in spans) - wait.seconds) * scale >= 1
    for start, end in spans:
        first = max(0, min(_WIDTH - 1, int((start - drain.started_at) * scale)))
        last = min(_WIDTH, max(first + 1, round((end - drain.started_at) * scale)))
        cells[first:last] = (broken if has_breaks else solid) * (last - first)
    return "".join(cells)


def _show_timeline(drain: Drain) -> None:
    for entry in drain.timeline:
        offset = "+" + format_duration(entry.at - drain.started_at)
        say(f"{offset:>11}  {entry.text}", "yellow" if entry.warning else "")
    if drain.dropped:
        lost = counted(drain.dropped, "line")
        say(f"This timeline was cut, by {lost} from its middle. The log has all.", "yellow")
    elif len(drain.timeline) >= MAX_TIMELINE and not drain.waits:
        say("This timeline is full, so it may have been cut. The log has all of it.", "yellow")
