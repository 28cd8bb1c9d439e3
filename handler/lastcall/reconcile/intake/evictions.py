"""Takes in the evictions that the gate has held. Each is only a hint to read its Node and pod."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from lastcall.drain.departure import evictions, opening
from lastcall.drain.groups import fleet
from lastcall.drain.model import marks
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Group, Node, Pod
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Asked, Interruption, Terms
from lastcall.drain.outcome import disruptions, slips
from lastcall.errors import ApiError
from lastcall.evictors import Evictor
from lastcall.kube import nodes
from lastcall.notices import Eviction
from lastcall.reconcile.intake.admission import MAX_OPEN_DRAINS, group_of
from lastcall.reconcile.read.cluster import ClusterReader
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.tell_gate import KEPT_FOR

_TAKE_IN_FOR = 4.0
_TRIED_FOR = 90.0  # Then the gate lets the evictor through.
_WANTED_FOR = 15 * 60.0  # cluster-autoscaler asks only once, and EKS counts from its first try.
_OPEN_FOR = 120.0
_SLIPS_COUNT_FOR = 3600.0
_NEW_NAME_EACH_TIME = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job")


def take_in_evictions(
    run: Invocation, records: Records, hints: Sequence[Eviction]
) -> list[Eviction]:
    """Opens or joins their drains, and returns those to try again."""
    now, by_node = run.clock.now(), defaultdict[str, list[Eviction]](list)
    for hint in hints:
        if now < hint.asked_at + (_SLIPS_COUNT_FOR if hint.let_through else _WANTED_FOR):
            by_node[hint.node].append(hint)
        else:
            run.log.ignored("the eviction waited too long in the queue", hint.instance_id)
    failures = run.writing.at_most(_TAKE_IN_FOR).each(
        lambda some: _take_in(run, records, some), by_node.values()
    )
    for (first, *_), error in failures:
        run.report("Eviction not taken in", error, instance=first.instance_id, node=first.node)
        if records.reminders.get(Terms, first.instance_id) is None:
            with suppress(ApiError):  # Without the journal, the pulse stops too.
                _let_through(records, first.instance_id, first.asked_at + _TRIED_FOR)
    failed = (hint for some, _ in failures for hint in some)
    return [hint for hint in failed if hint.let_through or now < hint.asked_at + _TRIED_FOR]


def _take_in(run: Invocation, records: Records, hints: Sequence[Eviction]) -> None:
    first, now, reader = hints[0], run.clock.now(), ClusterReader(run)
    node = nodes.get_node(run.kube, first.node)
    if node is None or node.instance_id is None:
        run.log.ignored("the eviction's Node is gone, or is no instance", first.instance_id)
        _record_late_slips(records, first.instance_id, hints, now)
        return
    key, group = node.instance_id, group_of(run, node.instance_id)
    policy = Policy.of(group or node, run.settings)
    drain = records.drains.get(key) or opening.open_drain(key, group, policy, now)
    claim = reader.claim(drain, node)
    evictor = Evictor.KARPENTER if claim and claim.is_deleted else _evictor(drain, node, first)
    if evictor is None:
        run.log.ignored("the eviction's node is not leaving", key)
        _record_late_slips(records, key, hints, now)
        return
    if why := _why_not_held(records, drain, group, policy):
        run.log.ignored(why, key)
        _let_through(records, key, now)
        return
    pods = reader.pods(node.name)
    asked = {pod.uid: pod for pod in pods if any(hint.pod_uid == pod.uid for hint in hints)}
    gate = drain.departure.gate
    if gate is None or (gate.evictor != evictor and not evictor.only_cordons):
        if not (asked or any(hint.let_through or not hint.pod for hint in hints)):
            run.log.ignored("the eviction's pod is not on its node", key)
            return
        gate = evictions.new_gate(drain, node, evictor, first, policy, now)
        evictions.notice_deleted_group(gate, group)
        has_hook = group is not None and lifecycle.our_hook(run, group.name) is not None
        opening.record_node(drain, node, now)
        evictions.begin(drain, gate, now, hook_follows=has_hook)
    evictions.record_claim(drain, claim, now)
    evictions.record_asks(gate, list(asked), pods, now)
    _remember(run, records, drain, hints, asked)
    records.look_now(drain)
    records.save(drain)


def _record_late_slips(records: Records, key: str, hints: Sequence[Eviction], now: float) -> None:
    """Tells an open drain what was let through while passes had stopped, and its evictor went on.

    Only a pod that it was waiting for counts, as nothing is left to check a hint against.
    """
    drain = records.drains.get(key)
    if drain is None or drain.outcome is not None or drain.departure.gate is None:
        return
    awaited = slips.awaited_pods(drain)
    for hint in hints:
        if hint.let_through and hint.pod in awaited:
            disruptions.record_slip(drain, hint.pod, awaited[hint.pod], now)
    records.save(drain)


def _evictor(drain: Drain, node: Node, hint: Eviction) -> Evictor | None:
    """Who empties the node. A cordon of ours that no drain needs any more shows nobody."""
    evictor = marks.evictor_of(node, hint.user)
    is_needed = drain.revision > 0 and drain.departure.phase is not Phase.REOPENING
    is_stray = node.unschedulable and not (is_needed or marks.is_cordoned_by_others(node))
    return None if evictor and evictor.only_cordons and is_stray else evictor


def _why_not_held(records: Records, drain: Drain, group: Group | None, policy: Policy) -> str:
    key = drain.instance_id
    if drain.outcome is not None or key in records.unfiled or key in records.unreadable:
        return "the instance's drain is over, or cannot be read"
    if key in records.drains:
        return ""
    if not policy.enforces:
        return f"the node's mode is {policy.mode}"
    if group is not None and group.states[key] in fleet.PAST_ITS_HOOKS:
        return "the instance's hooks are over already"
    return "there are too many open drains" * (len(records.drains) >= MAX_OPEN_DRAINS)


def _remember(
    run: Invocation,
    records: Records,
    drain: Drain,
    hints: Sequence[Eviction],
    asked: dict[str, Pod],
) -> None:
    """Records what came before these evictions, and what must outlast them."""
    now, key = run.clock.now(), drain.instance_id
    if (warning := records.reminders.get(Interruption, key)) and not drain.spot:
        opening.end_early_phase(drain, None, run.settings, now)
        opening.add_spot_warning(drain, warning.expires_at, now)
    for hint in hints:
        pod = asked.get(hint.pod_uid)
        if hint.let_through and hint.pod and not (pod and pod.is_live):
            disruptions.record_slip(drain, hint.pod, pod.workload_title if pod else "", now)
        elif pod is not None and pod.owner_kind not in _NEW_NAME_EACH_TIME:
            ends = now + KEPT_FOR
            records.reminders.keep(
                Asked(key=pod.title, expires_at=ends, instance_id=key, uid=pod.uid, user=hint.user)
            )


def _let_through(records: Records, instance_id: str, since: float) -> None:
    records.reminders.keep(Terms(key=instance_id, expires_at=since + _OPEN_FOR, until=since))
