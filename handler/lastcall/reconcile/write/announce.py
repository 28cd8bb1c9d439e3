"""Publishes news of drains. It comes after the release, so that a failure here holds no node."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from lastcall.aws import eventbridge, sns
from lastcall.aws.session import chunks
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.words import DisruptionKind, Outcome
from lastcall.drain.outcome import progress
from lastcall.drain.outcome.settling import UNEVENTFUL, is_accepted
from lastcall.drain.outcome.summary import describe_blocker, summarise
from lastcall.drain.outcome.waits import BLOCKED_AFTER, what_blocks
from lastcall.durations import format_duration
from lastcall.kube import events
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.runtime.runtime import Known
from lastcall.reconcile.write.change_pods import give_notice
from lastcall.tasks import TimeLimit
from lastcall.text import counted, each_text, printable

EVENT_TYPE = "lastcall Drain Finished"
STARTED_TYPE = "lastcall Drain Started"
BLOCKED_TYPE = "lastcall Drain Blocked"
_HARMLESS = (*UNEVENTFUL, Outcome.UNVERIFIED)
_EVENTS_FOR = 3.0
_CALM_FOR = 20.0
_RENEWED_AFTER = 1800.0  # Kubernetes keeps an Event for an hour.
_LONGEST_CALL = 8.0
_HARMS_OF_A_DRAIN = 3
_LINES = 15  # A description holds 8,000 characters.


def announce(run: Invocation) -> None:
    """Tells EventBridge and the topic which drains have started, are blocked or have ended."""
    news, cluster, topic = run.news, run.settings.cluster_name, run.settings.outcome_topic_arn
    sends = _events(run, STARTED_TYPE, map(summarise, news.started))
    sends += _events(run, BLOCKED_TYPE, map(_blockage, news.blocked))
    if topic and news.blocked:
        sends.append(partial(sns.publish, run.runtime.aws, topic, _blocked(cluster, news.blocked)))
    for _, error in _time_to_publish(run).each(lambda send: send(), sends):
        run.report("Progress not published", error)
    sends = _events(run, EVENT_TYPE, map(summarise, news.finished))
    if topic and news.finished:
        message = chat_message(cluster, news.finished)
        sends.append(partial(sns.publish, run.runtime.aws, topic, message))
    for _, error in _time_to_publish(run).each(lambda send: send(), sends):
        run.log.failure("Outcome not published", error)


def post_events(run: Invocation, records: Records) -> None:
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
    limit.each(partial(_post_status, run), list(records.known.values()))
    if failed:
        (drain, _), error = failed[0]
        run.log.warning("Event not posted on the Node", drain, error=str(error), count=len(failed))


def _post_status(run: Invocation, known: Known) -> None:
    """Tells the Node what holds it, when that has changed, and before the last Event expires."""
    drain, last, now = known.drain, known.status, run.clock.now()
    if drain.node and drain.blockers and not (drain.outcome or drain.instance.node_absent):
        text = progress.status(drain)
        if last is None or now >= last.at + (_RENEWED_AFTER if text == last.text else _CALM_FOR):
            known.status = Entry(at=now, text=text, reason="Waiting")
            events.tell_node(run.kube, drain.node, known.status)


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
        line
        for drain in worst_first
        for line in _with_disruptions(
            drain,
            f"{drain.outcome} after "
            f"{format_duration((drain.released_at or 0) - drain.started_at)}, {drain.reason}",
        )
    ]
    icon = ":white_check_mark:" if _is_harmless(worst_first[0]) else ":warning:"
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    return _notification(f"{icon} Nodes left `{cluster}`: {tally}", lines)


def _blocked(cluster: str, drains: Sequence[Drain]) -> dict[str, object]:
    lines = [line for drain in drains for line in _with_disruptions(drain, progress.status(drain))]
    title = f"Blocked for {format_duration(BLOCKED_AFTER)} in `{cluster}`"
    return _notification(f":hourglass: {title}: {counted(len(drains), 'drain')}", lines)


def _with_disruptions(drain: Drain, text: str) -> list[str]:
    """A drain's line, and one for each disruption that the line does not name. Outages first."""
    unnamed = [found for found in drain.disruptions if found.text not in text]
    unnamed.sort(key=lambda found: (found.accepted, found.kind is not DisruptionKind.LAST_REPLICA))
    harms = (f"- {found.kind}: {found.text}" for found in unnamed[:_HARMS_OF_A_DRAIN])
    return [f"{drain.node or drain.instance_id}: {text}", *harms]


def _notification(title: str, lines: Sequence[str]) -> dict[str, object]:
    shown = [
        *map(_inert, lines[:_LINES]),
        *[f"and {len(lines) - _LINES} more"] * (len(lines) > _LINES),
    ]
    description = "```\n" + "\n".join(shown) + "\n```"
    content = {"textType": "client-markdown", "title": title, "description": description}
    return {"version": "1.0", "source": "custom", "content": content}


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
