"""Records the evictions that the gate saw in observe mode, in one record for each node's drain.

Nothing here writes to Kubernetes or to a load balancer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from lastcall.drain.departure import opening
from lastcall.drain.forecast import forecast, plain_evictions
from lastcall.drain.forecast.plain_evictions import ObservedEviction
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Budget, Node, Observation, Pod, Pods, Source, pod_adapter
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.drain.outcome import disruptions
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.events import Eviction
from lastcall.kube import nodes, pods
from lastcall.reconcile.intake.evictions import find_evictor
from lastcall.reconcile.look.other_nodes import look_at_instances
from lastcall.reconcile.observe_mode import add_observation
from lastcall.reconcile.preview import Preview
from lastcall.reconcile.read.cluster import ClusterReader
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import HOOK_MAY_COME_FOR, Records

_REFUSED_AFTER = 5.0
_TAKES_EFFECT_WITHIN = 15.0  # The gate sends one hint for all of a pod's evictions in 10 s.
_TRIED_FOR = 15 * 60.0


def observe_evictions(
    run: Invocation, records: Records, hints: Sequence[Eviction]
) -> list[Eviction]:
    """Records what the observed evictions cost.

    Returns the hints that failed, or whose eviction may yet happen.
    """
    by_node: dict[str, list[ObservedEviction]] = defaultdict(list)
    again: list[ObservedEviction] = []
    for hint in hints:
        if pod := _pod_of(hint, run.now):
            by_node[hint.node].append(ObservedEviction(hint, pod))
        else:
            run.log.ignored("the observed eviction is too old, or cannot be read", hint.instance_id)

    def observe(node: str) -> None:
        again.extend(_observe(run, records, by_node[node]))

    for node, _ in run.each(Work.OBSERVED_EVICTIONS, observe, by_node):
        again += by_node[node]
    return [ask.hint for ask in _latest(again)]


def end_observations(run: Invocation, records: Records) -> None:
    """Forgets each observed drain whose node is uncordoned, so that a later drain gets a record."""

    def end(recorded: Recorded) -> None:
        node = nodes.get_node(run.kube, recorded.node)
        if node and not marks.signs_on(node):
            records.reminders.drop(recorded)

    # A hint that is to be tried again needs its record.
    quiet = run.now + HOOK_MAY_COME_FOR - 2 * _TAKES_EFFECT_WITHIN
    todo = [old for old in records.reminders.of(Recorded) if old.node and old.expires_at < quiet]
    for recorded, error in run.limit(Work.OBSERVED_NODES).each(end, todo):
        run.log.info(Work.OBSERVED_NODES.failure, node=recorded.node, reason=str(error))


def _pod_of(hint: Eviction, now: float) -> Pod | None:
    """The pod that a hint of observe mode carries, or None if the hint is old or inconsistent.

    A parse error is not logged, because its text could quote the pod's annotations.
    """
    try:
        pod = pod_adapter().validate_json(hint.observed_pod)
    except ValidationError:
        return None
    is_sound = pod.uid == hint.pod_uid and pod.node == hint.node and pod.is_live
    return pod if is_sound and abs(now - hint.asked_at) < _TRIED_FOR else None


def _latest(asks: Sequence[ObservedEviction]) -> list[ObservedEviction]:
    """The last eviction request for each pod, in the order of their times."""
    return sorted({ask.pod.uid: ask for ask in asks}.values(), key=lambda ask: ask.hint.asked_at)


def _observe(
    run: Invocation, records: Records, asks: Sequence[ObservedEviction]
) -> list[ObservedEviction]:
    """Adds one node's evictions to the node's record.

    Returns the requests that may yet take effect.
    """
    hint = asks[-1].hint
    now = run.now
    key = hint.instance_id
    node = nodes.get_node(run.kube, hint.node)
    recorded = _recorded(records, key, node, now)
    drain = run.journal.find_finished(key, recorded.started_at)
    here = {pod.uid: pod for pod in pods.pods_on(run.kube, hint.node)}
    asks = [ask for ask in asks if ask.pod.key not in recorded.evicted]
    live = [ask for ask in asks if ask.pod.uid in here and here[ask.pod.uid].is_live]
    latest = _latest(asks)
    gone = [ask for ask in latest if ask.pod.uid not in here]
    evicted = [ask for ask in latest if ask in gone or here[ask.pod.uid].was_evicted_by_api]

    group = run.group_of(key)
    evictor = node and node.instance_id == key and find_evictor(run, None, node, group, None)
    if not (node and evictor):
        run.log.ignored("the observed eviction's node is gone, or is not leaving", key)
        if drain and evicted and recorded.node == hint.node:
            for ask in evicted:
                disruptions.record_unverified(
                    drain,
                    ask.pod.title,
                    now,
                    "its node was deleted or uncordoned before the pod ended",
                )
            run.journal.add_to_history(drain)
        return []
    policy = run.policy(group or node)
    if key in records.drains or not policy.observes:
        run.log.ignored("the eviction's node is not in observe mode, or has a drain", key)
        return []

    imagined = opening.open_drain(key, group, policy, now)
    opening.record_node(imagined, node, now)
    if drain is None:
        drain = imagined
        recorded.started_at = now
        records.reminders.keep(recorded)  # First, so that no failure can leave two records.
    if evicted or not drain.observed_evictor:
        plain_evictions.record_evictor(drain, evictor, hint.user, now)
        before = (*(pod for pod in here.values() if pod.is_live), *(ask.pod for ask in evicted))
        seen, budgets = _foresee(run, drain, imagined, node, before, evicted)
        doubtful = [ask for ask in gone if _may_be_refused(ask.pod, recorded, budgets)]
        plain_evictions.record_costs(drain, seen, evicted, doubtful, run.settings, now)
        add_observation(run, drain, is_new=drain is imagined)
        if drain is not imagined:
            texts = [disruption.text for disruption in drain.disruptions]
            run.log.info("Evictions observed", drain, disruptions=texts)
    _remember(recorded, node, live, evicted, now)
    records.reminders.keep(recorded)
    return [ask for ask in live if now < ask.hint.asked_at + _TAKES_EFFECT_WITHIN]


def _may_be_refused(pod: Pod, recorded: Recorded, budgets: Sequence[Budget]) -> bool:
    has_budget = any(budget.needed and budget.covers(pod) for budget in budgets)
    return has_budget or pod.key in recorded.refused


def _remember(
    recorded: Recorded,
    node: Node,
    live: Sequence[ObservedEviction],
    evicted: Sequence[ObservedEviction],
    now: float,
) -> None:
    """Notes in the journal which pods were evicted or refused, for later reports on this node."""
    refused = (ask.pod.key for ask in live if now > ask.hint.asked_at + _REFUSED_AFTER)
    recorded.refused = sorted({*recorded.refused, *refused})
    recorded.evicted += [ask.pod.key for ask in evicted]
    recorded.node = node.name
    recorded.marked_at = marks.marked_at(node)
    recorded.by_autoscaler |= marks.is_autoscalers(node)
    recorded.expires_at = now + HOOK_MAY_COME_FOR


def _recorded(records: Records, key: str, node: Node | None, now: float) -> Recorded:
    """A copy of the journal's note on this node's departure, or a new note after a new cordon."""
    known = records.reminders.get(Recorded, key)
    marked_at = marks.marked_at(node) if node else None
    is_anew = known and known.marked_at and marked_at and marked_at > known.marked_at
    if known and known.observed and not is_anew:
        return known.model_copy(deep=True)
    return Recorded(key=key, expires_at=now + HOOK_MAY_COME_FOR, started_at=0.0, observed=True)


def _foresee(
    run: Invocation,
    drain: Drain,
    imagined: Drain,
    node: Node,
    here: Pods,
    evicted: Sequence[ObservedEviction],
) -> tuple[Observation, list[Budget]]:
    """Looks at the node as if it still had these pods, and records what lastcall would have done.

    Returns the observation and the cluster's PodDisruptionBudgets. `imagined` is a fresh drain of
    the node, and it is `drain` itself if the record is new.
    """
    ClusterReader(run).assume_pods(node.name, here)
    preview = Preview(run, [imagined], ())
    now = run.now
    try:
        for _, error in preview.look(run.reading):
            raise error
        seen = plain_evictions.before(preview.seen(imagined), evicted)
        if drain is imagined:
            look_at_instances(run, [drain])
            preview.read_balancers()
            forecast.record_forecast(drain, preview.forecast(drain, seen), now)
        else:
            uids = {ask.pod.uid for ask in evicted}
            seen = replace(seen, pods=tuple(pod for pod in seen.pods if pod.uid in uids))
            forecast.extend_forecast(drain, preview.forecast(imagined, seen), now)
    except OutOfTimeError:
        raise
    except LastcallError as error:
        if drain is imagined:
            forecast.record_blindness(drain, str(error), now)
        return Observation(node, here, unread={Source.SERVICES: str(error)}), []
    return preview.seen(imagined), preview.budgets
