"""Publishes news of drains. It comes after the release, so that a failure here holds no node."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from lastcall.aws import eventbridge, sns
from lastcall.aws.session import chunks
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.settling import UNEVENTFUL, is_accepted
from lastcall.drain.outcome.summary import describe_blocker, summarise
from lastcall.drain.outcome.waits import what_blocks
from lastcall.durations import format_duration
from lastcall.kube import events
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.write.change_pods import give_notice
from lastcall.tasks import TimeLimit
from lastcall.text import each_text, printable

EVENT_TYPE = "lastcall Drain Finished"
STARTED_TYPE = "lastcall Drain Started"
BLOCKED_TYPE = "lastcall Drain Blocked"
_HARMLESS = (*UNEVENTFUL, Outcome.UNVERIFIED)
_EVENTS_FOR = 3.0
_LONGEST_CALL = 8.0
_LINES = 15  # A description holds 8,000 characters.


def announce(run: Invocation) -> None:
    """Tells EventBridge and the topic which drains have started, are blocked or have ended."""
    news, cluster, topic = run.news, run.settings.cluster_name, run.settings.outcome_topic_arn
    sends = _events(run, STARTED_TYPE, map(summarise, news.started))
    sends += _events(run, BLOCKED_TYPE, map(_blockage, news.blocked))
    for _, error in _time_to_publish(run).each(lambda send: send(), sends):
        run.report("Progress not published", error)
    sends = _events(run, EVENT_TYPE, map(summarise, news.finished))
    if topic and news.finished:
        message = chat_message(cluster, news.finished)
        sends.append(partial(sns.publish, run.runtime.aws, topic, message))
    for _, error in _time_to_publish(run).each(lambda send: send(), sends):
        run.log.failure("Outcome not published", error)


def post_events(run: Invocation) -> None:
    """Tells the Nodes, owners and refused pods. What does not fit in the time is in the log."""

    def post(item: tuple[Drain, Entry]) -> None:
        drain, entry = item
        if entry.owner is not None:
            events.tell_owner(run.kube, entry.owner, entry)
        else:
            events.tell_node(run.kube, drain.node or "", entry)

    limit = run.writing.at_most(_EVENTS_FOR)
    failed = limit.each(post, sorted(run.news.for_nodes, key=lambda item: _is_routine(item[1])))
    limit.each(partial(give_notice, run), run.news.for_pods)
    if failed:
        (drain, _), error = failed[0]
        run.log.warning("Event not posted on the Node", drain, error=str(error), count=len(failed))


def _is_routine(entry: Entry) -> bool:
    return not (entry.warning or entry.owner)


def _events(
    run: Invocation, kind: str, summaries: Iterable[dict[str, object]]
) -> list[Callable[[], None]]:
    about = {"format": 1, "cluster": run.settings.cluster_name}
    # A rule may pass any field straight on to a chat.
    details = [about | each_text(printable, summary) for summary in summaries]
    return [
        partial(eventbridge.put_events, run.runtime.aws, kind, some)
        for some in chunks(details, eventbridge.MAX_EVENTS)
    ]


def _blockage(drain: Drain) -> dict[str, object]:
    return summarise(drain) | {"blockers": list(map(describe_blocker, what_blocks(drain)[:_LINES]))}


def _time_to_publish(run: Invocation) -> TimeLimit:
    """Until when a call may start. One that gets no answer must end before the timeout."""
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
        drain.departure.has_fixed_end and drain.outcome is Outcome.TIMED_OUT
    )
    is_foreseen = not all(disruption.accepted for disruption in drain.foreseen)
    return (is_as_planned or is_accepted(drain)) and not (drain.alarms or is_foreseen)


def _inert(text: str) -> str:
    """Text that cannot end the code block, link, or mention @channel. A webhook may write it."""
    text = printable(" ".join(text.replace("`", "'").replace("@", "(at)").split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")[:480]
