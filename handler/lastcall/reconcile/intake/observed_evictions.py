"""Takes in the evictions that the gate only observed, and keeps one record for each node's drain.

Nothing here writes to Kubernetes or to a balancer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from lastcall.drain.departure import opening
from lastcall.drain.forecast import eviction_costs, observe_record
from lastcall.drain.forecast.eviction_costs import Ask
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Budget, Node, Observation, Pod, Source, pod_adapter
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.drain.outcome import unverified
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.kube import nodes, pods
from lastcall.notices import Eviction
from lastcall.reconcile.intake.admission import group_of
from lastcall.reconcile.intake.evictions import find_evictor
from lastcall.reconcile.look.instances import look_at_instances
from lastcall.reconcile.preview import Preview
from lastcall.reconcile.read.cluster import ClusterReader
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import HOOK_MAY_COME_FOR, Records

_TAKE_IN_FOR = 4.0
_REFUSED_AFTER = 5.0
_TAKES_EFFECT_WITHIN = 15.0  # The gate sends one hint for all of a pod's evictions in 10 s.
_TRIED_FOR = 15 * 60.0


def observe_evictions(
    run: Invocation, records: Records, hints: Sequence[Eviction]
) -> list[Eviction]:
    """Records what they cost. Returns those that failed, or may yet take effect."""
    by_node: dict[str, list[Ask]] = defaultdict(list)
    again: list[Ask] = []
    for hint in hints:
        if pod := _pod_of(hint, run.clock.now()):
            by_node[hint.node].append(Ask(hint, pod))
        else:
            run.log.ignored("the observed eviction is too old, or cannot be read", hint.instance_id)
    failures = run.reading.at_most(_TAKE_IN_FOR).each(
        lambda asks: again.extend(_observe(run, records, asks)), by_node.values()
    )
    for asks, error in failures:
        run.report("Evictions not observed", error, node=asks[0].hint.node)
        again += asks
    return [ask.hint for ask in _latest(again)]


def end_observations(run: Invocation, records: Records) -> None:
    """Forgets the drains whose nodes are open again, so that what follows gets its own record."""

    def end(recorded: Recorded) -> None:
        node = nodes.get_node(run.kube, recorded.node)
        if node is not None and not marks.signs_on(node):
            records.reminders.drop(recorded)

    # A hint that is to be tried again needs its record.
    quiet = run.clock.now() + HOOK_MAY_COME_FOR - 2 * _TAKES_EFFECT_WITHIN
    todo = [one for one in records.reminders.of(Recorded) if one.node and one.expires_at < quiet]
    for recorded, error in run.reading.at_most(1.0).each(end, todo):
        run.log.info("Observed node not read", node=recorded.node, reason=str(error))


def _pod_of(hint: Eviction, now: float) -> Pod | None:
    """The pod that the hint carries, if it is sound. An error's text could quote annotations."""
    try:
        pod = pod_adapter().validate_json(hint.observed_pod)
    except ValidationError:
        return None
    is_sound = (pod.uid, pod.node) == (hint.pod_uid, hint.node) and pod.is_live
    return pod if is_sound and abs(now - hint.asked_at) < _TRIED_FOR else None


def _latest(asks: Sequence[Ask]) -> list[Ask]:
    """Each pod's last ask, in the order of their times."""
    return sorted({ask.pod.uid: ask for ask in asks}.values(), key=lambda ask: ask.hint.asked_at)


def _observe(run: Invocation, records: Records, asks: Sequence[Ask]) -> list[Ask]:
    """Adds one node's evictions to its record, and returns those that may yet take effect."""
    hint, now = asks[-1].hint, run.clock.now()
    key, node = hint.instance_id, nodes.get_node(run.kube, hint.node)
    recorded = _recorded(records, key, node, now)
    drain = run.runtime.journal.find_finished(key, recorded.started_at)
    here = {pod.uid: pod for pod in pods.pods_on(run.kube, hint.node)}
    asks = [ask for ask in asks if ask.pod.key not in recorded.evicted]
    live = [ask for ask in asks if ask.pod.uid in here and here[ask.pod.uid].is_live]
    latest = _latest(asks)
    gone = [ask for ask in latest if ask.pod.uid not in here]
    evicted = [ask for ask in latest if ask in gone or here[ask.pod.uid].was_evicted_by_api]

    group = group_of(run, key)
    evictor = node and node.instance_id == key and find_evictor(run, None, node, group, None)
    if not (node and evictor):
        run.log.ignored("the observed eviction's node is gone, or is not leaving", key)
        if drain and evicted and recorded.node == hint.node:
            for ask in evicted:
                unverified.record(drain, ask.pod.title, now, "its node went or was reopened first")
            run.runtime.journal.add_to_history(drain)
        return []
    policy = Policy.of(group or node, run.settings)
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
        eviction_costs.record_evictor(drain, evictor, hint.user, now)
        before = (*(pod for pod in here.values() if pod.is_live), *(ask.pod for ask in evicted))
        seen, budgets = _foresee(run, drain, imagined, node, before, evicted)
        doubtful = [ask for ask in gone if _may_be_refused(ask.pod, recorded, budgets)]
        eviction_costs.record_costs(drain, seen, evicted, doubtful, run.settings, now)
        _save(run, drain, is_new=drain is imagined)
    _remember(recorded, node, live, evicted, now)
    records.reminders.keep(recorded)
    return [ask for ask in live if now < ask.hint.asked_at + _TAKES_EFFECT_WITHIN]


def _may_be_refused(pod: Pod, recorded: Recorded, budgets: Sequence[Budget]) -> bool:
    has_budget = any(budget.needed and budget.covers(pod) for budget in budgets)
    return has_budget or pod.key in recorded.refused


def _save(run: Invocation, drain: Drain, *, is_new: bool) -> None:
    drain.trim()
    run.runtime.journal.add_to_history(drain)
    if is_new:
        run.log.released(drain, 0.0)
        run.news.finished.append(drain)
    else:
        texts = [disruption.text for disruption in drain.disruptions]
        run.log.info("Evictions observed", drain, disruptions=texts)


def _remember(
    recorded: Recorded, node: Node, live: Sequence[Ask], evicted: Sequence[Ask], now: float
) -> None:
    """Notes in the reminder what the next batch of the same drain needs to know."""
    refused = (ask.pod.key for ask in live if now > ask.hint.asked_at + _REFUSED_AFTER)
    recorded.refused = sorted({*recorded.refused, *refused})
    recorded.evicted += [ask.pod.key for ask in evicted]
    recorded.node = node.name
    recorded.marked_at = marks.marked_at(node)
    recorded.by_autoscaler |= marks.is_autoscalers(node)
    recorded.expires_at = now + HOOK_MAY_COME_FOR


def _recorded(records: Records, key: str, node: Node | None, now: float) -> Recorded:
    """A copy of the reminder of this departure, or a new one if the Node was marked anew."""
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
    here: tuple[Pod, ...],
    evicted: Sequence[Ask],
) -> tuple[Observation, list[Budget]]:
    """Looks at the node as if it had these pods, and records what lastcall would have done.

    Returns what it saw, and the cluster's budgets. `imagined` is the record itself if that is new.
    """
    ClusterReader(run).assume_pods(node.name, here)
    preview, now = Preview(run, [imagined], ()), run.clock.now()
    try:
        for _, error in preview.look(run.reading):
            raise error
        seen = eviction_costs.before(preview.seen(imagined), evicted)
        if drain is imagined:
            look_at_instances(run, [drain])
            preview.read_balancers()
            observe_record.record_forecast(drain, preview.forecast(drain, seen), now)
        else:
            uids = {ask.pod.uid for ask in evicted}
            seen = replace(seen, pods=tuple(pod for pod in seen.pods if pod.uid in uids))
            observe_record.extend_forecast(drain, preview.forecast(imagined, seen), now)
    except OutOfTimeError:
        raise
    except LastcallError as error:
        if drain is imagined:
            observe_record.record_blindness(drain, str(error), now)
        return Observation(node, here, unread={Source.SERVICES: str(error)}), []
    return preview.seen(imagined), preview.budgets
