"""Turns the evictions that the gate has held into drains.

The gate's report of an eviction is only a hint, so the Node and its pods are read before anything
is believed.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from lastcall.aws import eks
from lastcall.drain.departure import evictions, opening
from lastcall.drain.groups import fleet
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.observed import MANAGED_TAG, Claim, Group, Node, Pod
from lastcall.drain.model.record import Drain, Gate
from lastcall.drain.model.reminders import Interruption, NodeHolds, RefusedAsk
from lastcall.drain.outcome import disruptions, endings, tracking
from lastcall.drain.pods.verdicts import judge
from lastcall.durations import DAY
from lastcall.errors import ApiError, OutOfTimeError
from lastcall.events import Eviction
from lastcall.evictors import Profile, Sign, evictor_for, profile_of
from lastcall.kube import nodes
from lastcall.reconcile.intake.admission import MAX_OPEN_DRAINS
from lastcall.reconcile.read.cluster import ClusterReader
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write import lifecycle

_TRIED_FOR = 90.0  # Then the gate lets the evictor through.
_WANTED_FOR = 15 * 60.0  # EKS counts from its first try.
_OPEN_FOR = 120.0
# The evictor of a pod that was let through or is owed never retries.
_ANSWERS_COUNT_FOR = DAY


def take_in_evictions(
    run: Invocation, records: Records, hints: Sequence[Eviction]
) -> list[Eviction]:
    """Opens or updates a drain for each node on which the gate has reported evictions.

    Returns the reports to try again.
    """
    now = run.now
    by_node = defaultdict(list)
    for hint in hints:
        if hint.came_late:
            _record_late_retry(records, hint, now)
        elif now < hint.asked_at + (_WANTED_FOR if hint.was_refused else _ANSWERS_COUNT_FOR):
            by_node[hint.node].append(hint)
        else:
            run.log.ignored("the eviction waited too long in the queue", hint.instance_id)
    failed = []
    for node, error in run.each(
        Work.EVICTIONS, lambda node: _take_in(run, records, by_node[node]), by_node
    ):
        first = by_node[node][0]
        failed += by_node[node]
        run.is_behind |= isinstance(error, OutOfTimeError)
        if records.reminders.get(NodeHolds, first.instance_id) is None:
            with suppress(ApiError):  # Without the journal, the gate's lease runs out too.
                _let_through(records, first.instance_id, first.asked_at + _TRIED_FOR)
    return [hint for hint in failed if not hint.was_refused or now < hint.asked_at + _TRIED_FOR]


def _record_late_retry(records: Records, hint: Eviction, now: float) -> None:
    """Records that a pod ended by itself, because its evictor still retried after the pod had gone.

    That proves the pod was not evicted only if no other user asked for the pod.
    """
    drain = records.drains.get(hint.instance_id)
    askers = [
        asked for asked in records.reminders.of(RefusedAsk) if asked.key.startswith(f"{hint.pod} ")
    ]
    if drain and drain.gate and not drain.gate.profile.removes_node and len(askers) == 1:
        endings.notice_end(drain, drain.gate, hint.pod, now)
        records.look_now(drain)


def _take_in(run: Invocation, records: Records, hints: Sequence[Eviction]) -> None:
    """Opens or updates one node's drain, for the evictions that the gate reported on that node."""
    first = hints[0]
    now = run.now
    reader = ClusterReader(run)
    node = nodes.get_node(run.kube, first.node)
    if node is None or node.instance_id is None:
        run.log.ignored("the eviction's Node is gone, or is not an EC2 instance", first.instance_id)
        _record_missed_evictions(records, first.instance_id, hints, now)
        return
    key = node.instance_id
    group = run.group_of(key)
    policy = run.policy(group or node)
    drain = records.drains.get(key) or opening.open_drain(key, group, policy, now)
    claim = reader.claim(drain, node)
    gate = drain.departure.gate
    evictor = find_evictor(run, gate, node, group, claim)
    is_node_held = any(hint.was_refused and not hint.pod for hint in hints)
    if is_node_held and not (evictor and profile_of(evictor).deletes_node):
        _let_node_go(records, drain, now)
    if evictor is None:
        run.log.ignored("the eviction's node is not leaving", key)
        _record_missed_evictions(records, key, hints, now)
        return
    if why := _why_not_held(records, drain, group, policy):
        run.log.ignored(why, key)
        _let_through(records, key, now)
        return
    pods = reader.pods(node.name)
    profile = profile_of(evictor)
    here = {pod.uid: pod for pod in pods}
    lasting = [
        (hint, first_at)
        for hint in hints
        if (first_at := _first_asked_at(run, records, drain, profile, node, here, hint))
    ]
    if not lasting:
        return
    if gate is None or gate.evictor != evictor:
        hint, since = lasting[0]
        gate = evictions.new_gate(node, evictor, hint.user, min(since, now), policy, now)
        evictions.notice_deleted_group(gate, group)
        has_hook = bool(group and lifecycle.our_hook(run, group.name))
        opening.record_node(drain, node, now)
        evictions.begin(drain, gate, now, has_hook=has_hook)
    evictions.record_claim(drain, claim, now)
    for hint, first_at in lasting:
        pod = here.get(hint.pod_uid)
        if pod and pod.kill_at is None:
            evictions.record_ask(gate, pod, hint, first_at, len(pods), now)
            tracking.await_pod(drain, pod)
        elif hint.let_through and hint.pod:
            disruptions.record_slipped_through(
                drain, hint.pod, pod.workload_title if pod else "", now
            )
    evictions.record_unasked(drain, gate, pods, now)
    evictions.refit(drain, gate, now)
    if (warning := records.reminders.get(Interruption, key)) and not drain.instance.spot:
        opening.end_early_phase(drain, None, run.settings, now)
        opening.add_spot_warning(drain, warning.expires_at, now)
    records.look_now(drain)
    records.save(drain)


def find_evictor(
    run: Invocation, gate: Gate | None, node: Node, group: Group | None, claim: Claim | None
) -> str | None:
    """The evictor that is emptying the node, by what the cluster and AWS show.

    None if there is no sign of one.
    """
    signs = marks.signs_on(node)
    if claim and claim.is_deleted:
        signs.add(Sign.DELETED_CLAIM)
    if signs and gate and gate.profile.removes_node and not gate.gave_up:
        signs.add(gate.profile.sign)  # The drain's own review tells when that sign has gone.
    elif signs == {Sign.CORDON} and group and _is_updated(run, group, node.instance_id or ""):
        signs.add(Sign.GROUP_UPDATE)
    return evictor_for(signs)


def _is_updated(run: Invocation, group: Group, instance_id: str) -> bool:
    """Whether EKS is terminating this instance, or updating or deleting its managed node group."""
    name = group.tags.get(MANAGED_TAG)
    if name is None:
        return False
    if group.states[instance_id].startswith("Terminating"):
        return True
    status = run.once(eks.nodegroup_status, run.aws, run.settings.cluster_name, name)
    return status in ("UPDATING", "DELETING")


def _first_asked_at(
    run: Invocation,
    records: Records,
    drain: Drain,
    profile: Profile,
    node: Node,
    pods: dict[str, Pod],
    hint: Eviction,
) -> float | None:
    """When the evictor first asked for this pod, or None if the drain need not know of the request.

    Under a plain cordon, a first request is only remembered. The evictor may never retry, and then
    nothing must have changed.
    """
    pod = pods.get(hint.pod_uid)
    gate = drain.departure.gate
    if not hint.pod:
        return hint.asked_at if profile.deletes_node else None
    if pod is None or pod.kill_at is not None:
        if not (hint.let_through or gate):
            run.log.ignored("the eviction's pod is not on its node", hint.instance_id)
        return hint.asked_at if hint.let_through or (pod and profile.removes_node) else None
    known = gate.asks.get(pod.key) if gate else None
    if known and known.user == hint.user:
        return known.first_at
    is_leaving = drain.revision > 0 and not drain.departure.can_be_called_off
    if profile.removes_node or is_leaving or hint.is_owed:
        return hint.asked_at
    earlier = records.reminders.get(RefusedAsk, RefusedAsk.key_for(pod.title, hint.user))
    if earlier and evictions.is_retry(earlier, hint, profile, gate):
        return earlier.at
    verdict = judge(pod, run.settings, run.now)
    records.reminders.keep(evictions.lone_ask(earlier, hint, node, verdict, profile))
    return None


def _record_missed_evictions(
    records: Records, key: str, hints: Sequence[Eviction], now: float
) -> None:
    """Tells an open drain which pods were evicted past the gate while passes had stopped.

    Only a pod that the drain was waiting for counts, because nothing is left to check a hint
    against.
    """
    drain = records.drains.get(key)
    if drain is None or drain.outcome is not None or drain.departure.last_gate is None:
        return
    states = endings.running(drain).values()
    awaited = {state.pod: state.workload for state in states if state.is_awaited}
    for hint in hints:
        if hint.let_through and hint.pod in awaited:
            disruptions.record_slipped_through(drain, hint.pod, awaited[hint.pod], now)
    records.save(drain)


def _why_not_held(records: Records, drain: Drain, group: Group | None, policy: Policy) -> str:
    """Why the gate must not delay this node's evictions. Empty if the gate may delay them."""
    key = drain.instance_id
    if drain.outcome is not None or key in records.unfiled or key in records.unreadable:
        return "the instance's drain is over, or cannot be read"
    if key in records.drains:
        return ""
    if not policy.enforces:
        return f"the node's mode is {policy.mode}"
    if group and group.states[key] in fleet.PAST_ITS_HOOKS:
        return "the instance's lifecycle hooks have ended already"
    return "there are too many open drains" if len(records.drains) >= MAX_OPEN_DRAINS else ""


def _let_node_go(records: Records, drain: Drain, now: float) -> None:
    """Has the gate allow the deletion of a Node that no drain will follow.

    The Node's pods are still held.
    """
    if gate := drain.departure.gate:
        evictions.let_node_go(gate)
        records.save(drain)
    else:
        end = now + _OPEN_FOR
        holds = NodeHolds(key=drain.instance_id, expires_at=end, until=end, holds_node=False)
        records.reminders.keep(holds)


def _let_through(records: Records, instance_id: str, since: float) -> None:
    records.reminders.keep(NodeHolds(key=instance_id, expires_at=since + _OPEN_FOR, until=since))
