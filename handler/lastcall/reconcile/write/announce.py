"""Publishes news of drains to EventBridge, SNS and Kubernetes Events.

It comes after the release, so that a failure here holds no node.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from lastcall.aws.messaging import MAX_EVENTS, publish, put_events
from lastcall.aws.session import chunks
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.words import DisruptionKind, Outcome
from lastcall.drain.outcome import progress
from lastcall.drain.outcome.progress import BLOCKED_AFTER, what_blocks
from lastcall.drain.outcome.settling import UNEVENTFUL, describe_blocker, is_accepted, summarise
from lastcall.durations import format_duration
from lastcall.kube import events
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.runtime.runtime import CachedDrain
from lastcall.reconcile.write.change_pods import give_notice
from lastcall.tasks import TimeLimit
from lastcall.text import counted, each_text, printable
from lastcall.type_aliases import Json

EVENT_TYPE = "lastcall Drain Finished"
STARTED_TYPE = "lastcall Drain Started"
BLOCKED_TYPE = "lastcall Drain Blocked"
_HARMLESS = (*UNEVENTFUL, Outcome.UNVERIFIED)
_CALM_FOR = 20.0
_RENEWED_AFTER = 1800.0  # Kubernetes keeps an Event for an hour.
_LONGEST_CALL = 8.0
_HARMS_OF_A_DRAIN = 3
_LINES = 15  # A description holds 8,000 characters.


def announce(run: Invocation) -> None:
    """Tells EventBridge and the SNS topic which drains have started, are blocked or have ended."""
    news = run.news
    cluster = run.settings.cluster_name
    # A call that gets no answer must end before the function's timeout.
    limit = TimeLimit(run.clock, run.saving.until - _LONGEST_CALL)
    progress_calls = [
        *_put_events(run, STARTED_TYPE, map(summarise, news.started)),
        *_put_events(run, BLOCKED_TYPE, map(_blockage, news.blocked)),
    ]
    outcome_calls = _put_events(run, EVENT_TYPE, map(summarise, news.finished))
    if topic := run.settings.outcome_topic_arn:
        if news.blocked:
            progress_calls.append(partial(publish, run.aws, topic, _blocked(cluster, news.blocked)))
        if news.finished:
            outcome_calls.append(
                partial(publish, run.aws, topic, chat_message(cluster, news.finished))
            )
    for _, error in limit.each(operator.call, progress_calls):
        run.report("Progress not published", error)
    for _, error in limit.each(operator.call, outcome_calls):
        run.log.failure("Outcome not published", error)


def post_events(run: Invocation, records: Records) -> None:
    """Posts Kubernetes Events on the Nodes, workloads and refused pods.

    An Event that there is no time for is still in the log.
    """

    def post(item: tuple[Drain, Entry]) -> None:
        drain, entry = item
        if entry.owner is not None:
            events.tell_owner(run.kube, entry.owner, entry)
        else:
            events.tell_node(run.kube, drain.node or "", entry)

    limit = run.limit(Work.EVENTS)
    failed = limit.each(post, sorted(run.news.for_nodes, key=lambda item: _is_routine(item[1])))
    limit.each(partial(give_notice, run), run.news.for_pods)
    limit.each(partial(_post_status, run), list(records.known.values()))
    if failed:
        (drain, _), error = failed[0]
        run.log.warning(Work.EVENTS.failure, drain, error=str(error), count=len(failed))


def _post_status(run: Invocation, known: CachedDrain) -> None:
    """Posts a Kubernetes Event that says what the Node's drain is waiting for.

    It does so when the answer has changed, or when the last Event is about to expire.
    """
    drain = known.drain
    last = known.status
    now = run.now
    if drain.node and drain.blockers and not (drain.outcome or drain.instance.node_absent):
        text = progress.status(drain)
        if last is None or now >= last.at + (_RENEWED_AFTER if text == last.text else _CALM_FOR):
            known.status = Entry(at=now, text=text, reason="Waiting")
            events.tell_node(run.kube, drain.node, known.status)


def _is_routine(entry: Entry) -> bool:
    return not (entry.warning or entry.owner)


def _put_events(run: Invocation, kind: str, summaries: Iterable[Json]) -> list[Callable[[], None]]:
    about = {"format": 1, "cluster": run.settings.cluster_name}
    # A rule may pass any field straight on to a chat.
    details = [about | each_text(printable, summary) for summary in summaries]
    return [partial(put_events, run.aws, kind, some) for some in chunks(details, MAX_EVENTS)]


def _blockage(drain: Drain) -> Json:
    return summarise(drain) | {"blockers": list(map(describe_blocker, what_blocks(drain)[:_LINES]))}


def chat_message(cluster: str, drains: Sequence[Drain]) -> Json:
    """One message about a pass's finished drains, for Amazon Q Developer in Slack or Teams."""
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


def _blocked(cluster: str, drains: Sequence[Drain]) -> Json:
    lines = [line for drain in drains for line in _with_disruptions(drain, progress.status(drain))]
    title = f"Blocked for {format_duration(BLOCKED_AFTER)} in `{cluster}`"
    return _notification(f":hourglass: {title}: {counted(len(drains), 'drain')}", lines)


def _with_disruptions(drain: Drain, text: str) -> list[str]:
    """A chat line for the drain, and a line for each disruption that the first does not name.

    Outages come first.
    """
    unnamed = [harm for harm in drain.disruptions if harm.text not in text]
    unnamed.sort(key=lambda harm: (harm.accepted, harm.kind is not DisruptionKind.LAST_REPLICA))
    harms = (f"- {harm.kind}: {harm.text}" for harm in unnamed[:_HARMS_OF_A_DRAIN])
    return [f"{drain.node or drain.instance_id}: {text}", *harms]


def _notification(title: str, lines: Sequence[str]) -> Json:
    shown = list(map(_inert, lines[:_LINES]))
    if len(lines) > _LINES:
        shown.append(f"and {len(lines) - _LINES} more")
    description = "\n".join(["```", *shown, "```"])
    content = {"textType": "client-markdown", "title": title, "description": description}
    return {"version": "1.0", "source": "custom", "content": content}


def _is_harmless(drain: Drain) -> bool:
    is_as_planned = drain.outcome in _HARMLESS or (
        drain.departure.has_fixed_end and drain.outcome is Outcome.TIMED_OUT
    )
    is_foreseen = not all(disruption.accepted for disruption in drain.foreseen)
    return (is_as_planned or is_accepted(drain)) and not (drain.alarms or is_foreseen)


def _inert(text: str) -> str:
    """The text, changed so that it cannot end a chat's code block, make a link or mention @channel.

    A webhook's refusal can put any text here.
    """
    text = printable(" ".join(text.replace("`", "'").replace("@", "(at)").split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")[:480]
