"""Publishes finished drains. It comes after the release, so that a failure here holds no node."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from lastcall.aws import eventbridge, sns
from lastcall.aws.session import chunks
from lastcall.drain.record import Drain, Outcome
from lastcall.drain.stages.release import UNEVENTFUL
from lastcall.drain.summary import summarise
from lastcall.durations import format_duration
from lastcall.reconcile.invocation import Invocation
from lastcall.tasks import TimeLimit

EVENT_TYPE = "lastcall Drain Finished"
_HARMLESS = (*UNEVENTFUL, Outcome.UNVERIFIED)
_LONGEST_CALL = 8.0
_LINES = 15  # A description holds 8,000 characters.


def announce_outcomes(run: Invocation, drains: Sequence[Drain]) -> None:
    aws, cluster, topic = run.runtime.aws, run.settings.cluster_name, run.settings.outcome_topic_arn
    details = [{"format": 1, "cluster": cluster, **summarise(drain)} for drain in drains]
    sends: list[Callable[[], None]] = [
        partial(eventbridge.put_events, aws, EVENT_TYPE, some)
        for some in chunks(details, eventbridge.MAX_EVENTS)
    ]
    if topic and drains:
        sends.append(partial(sns.publish, aws, topic, chat_message(cluster, drains)))
    for _, error in _time_to_publish(run).each(lambda send: send(), sends):
        run.log.failure("Outcome not published", error)


def _time_to_publish(run: Invocation) -> TimeLimit:
    """A call that gets no answer must still end before the function's timeout."""
    return TimeLimit(run.clock, run.saving.until - _LONGEST_CALL)


def chat_message(cluster: str, drains: Sequence[Drain]) -> dict[str, object]:
    """One custom notification for Amazon Q Developer in chat applications, for a whole pass."""
    counts = Counter(str(drain.outcome) for drain in drains)
    worst_first = sorted(drains, key=_is_harmless)
    lines = [
        _inert(
            f"{drain.node or drain.instance_id}: {drain.outcome} after "
            f"{format_duration((drain.released_at or 0) - drain.started_at)}, {drain.reason}"
        )
        for drain in worst_first[:_LINES]
    ]
    if len(drains) > _LINES:
        lines.append(f"and {len(drains) - _LINES} more")
    icon = ":white_check_mark:" if _is_harmless(worst_first[0]) else ":warning:"
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    return {
        "version": "1.0",
        "source": "custom",
        "content": {
            "textType": "client-markdown",
            "title": f"{icon} Nodes left `{cluster}`: {tally}",
            "description": "```\n" + "\n".join(lines) + "\n```",
        },
    }


def _is_harmless(drain: Drain) -> bool:
    is_as_planned = drain.outcome in _HARMLESS or (
        drain.spot and drain.outcome is Outcome.TIMED_OUT
    )
    return is_as_planned and not (drain.disruptions or drain.foreseen)


def _inert(text: str) -> str:
    """A webhook's refusal must not be able to end the code block, link, or mention @channel."""
    text = " ".join(text.replace("`", "'").replace("@", "(at)").split())
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")[:480]
