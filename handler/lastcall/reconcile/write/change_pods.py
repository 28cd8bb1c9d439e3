"""Carries out the steps of pods' handovers, checks each reply, and records what came of it."""

from collections.abc import Callable
from dataclasses import replace

from lastcall.drain.departure import asks
from lastcall.drain.handover import successor_wait
from lastcall.drain.model.observed import HASH, Balancer, Pod
from lastcall.drain.model.plan import Change, PodNotice, PodStep
from lastcall.drain.model.pod_state import Means, Refusal
from lastcall.drain.model.record import MAX_TEXT, Drain, Entry
from lastcall.drain.model.stored import Target
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods import detachment
from lastcall.errors import ApiError, ConflictError, DeniedError, UnreachableError
from lastcall.kube import events, nodes, pods
from lastcall.kube.refusals import is_denied_by_rbac, refuser_of
from lastcall.reconcile.runtime.balancer_calls import PATIENCE
from lastcall.reconcile.runtime.invocation import Invocation

_REFUSALS = (400, 403, 422)
_OLD_RBAC = "the cluster denies lastcall that. Run `lastcall rbac | kubectl apply -f -`"
_UNDONE = "a webhook undoes the change"


def make_change(run: Invocation, drain: Drain, change: Change) -> None:
    try:
        _STEPS[change.step](run, drain, change)
    except ApiError as error:
        if not (isinstance(error, ConflictError) or error.code == "NotFound"):
            raise  # Otherwise the pod has changed, and the next pass looks afresh.


def stop(run: Invocation, drain: Drain, pod: Pod, *, deletes: bool) -> None:
    """Deletes or evicts the pod, or has the gate let the evictor's next try through."""
    if drain.gate and pod.is_left_to_evictor and not deletes:
        # When a budget makes room, the pod may need a handover that it could not have until then.
        refusal = _try_eviction(run, drain, pod)
        if refusal is None or not refusal.by.is_budget:
            asks.let_through(drain, drain.gate, pod, only_as_it_is=pod.set_unready or not pod.ready)
        return
    try:
        if not _stop_unless_listed(run, pod, deletes=deletes):
            return
    except ApiError as error:
        _record_refusal(run, drain, pod, error)
    else:
        endings.stopped(drain, pod, "Deleted" if deletes else "Evicted", run.clock.now())


def give_notice(run: Invocation, notice: PodNotice) -> None:
    """Posts the Event and sets the annotation. Either may be refused without the other."""
    entry = Entry(at=run.clock.now(), text=notice.text, reason=notice.reason, warning=True)
    try:
        events.tell_pod(run.kube, notice.pod, entry)
    except ApiError as error:
        run.log.warning("Event not posted on the pod", pod=notice.pod.title, error=str(error))
    if notice.stop_at:
        run.writing.check()
        pods.set_stop_time(run.kube, notice.pod, notice.stop_at, spares=notice.spares)


def _stop_unless_listed(run: Invocation, pod: Pod, *, deletes: bool) -> bool:
    """Leaves a pod whose kubelet has just put it back into its Services.

    An eviction that fails its precondition still uses up its budget, so the pod is read first.
    """
    fresh = pods.get(run.kube, pod) if pod.set_unready else pod
    if fresh is None or (pod.set_unready and fresh.ready and not fresh.set_unready):
        return False
    if deletes:
        pods.delete(run.kube, pod)
        return True
    try:
        pods.evict(
            run.kube,
            replace(pod, resource_version=fresh.resource_version),
            if_unchanged=pod.set_unready,
        )
    except ConflictError:
        if not pod.set_unready:
            raise
        return False
    return True


def _record_refusal(run: Invocation, drain: Drain, pod: Pod, error: ApiError) -> Refusal:
    """Records an eviction or a deletion that failed."""
    if error is run.kube.outage:
        raise error  # Nobody has refused anything.
    cause, answered = error.cause, not isinstance(error, UnreachableError)
    if error.code == "NamespaceTerminating":
        cause = "its namespace is being deleted, which will remove it"
    if drain.state_of(pod).refusal is None:
        text = f"Node {drain.node} is leaving, and waits until this pod can be evicted: {cause}"
        run.news.for_pods.append(PodNotice(pod, "EvictionRefused", text[:MAX_TEXT]))
    refuser = refuser_of(error, pod.namespace)
    return tracking.refused(drain, pod, cause, run.clock.now(), by=refuser, answered=answered)


def _try_eviction(run: Invocation, drain: Drain, pod: Pod) -> Refusal | None:
    """Evicts the pod in a dry run, and records the answer. Returns None for a yes."""
    try:
        pods.evict(run.kube, pod, dry_run=True)
    except ApiError as error:
        return _record_refusal(run, drain, pod, error)
    tracking.allowed_to_stop(drain, pod, run.clock.now())
    return None


def _ask(run: Invocation, drain: Drain, change: Change) -> bool:
    pod = change.pod
    refusal = _try_eviction(run, drain, pod)
    if refusal is None:
        return True
    # An operator's webhook may move the pod itself, but not for a dry run.
    if (change.is_blocked and not pod.is_left_to_evictor) or refusal.by.is_webhook:
        stop(run, drain, pod, deletes=False)
    return False


def _tell_operator(run: Invocation, drain: Drain, change: Change) -> None:
    try:
        pods.evict(run.kube, change.pod, dry_run=True)
    except ApiError as error:
        if refuser_of(error, change.pod.namespace).is_webhook:
            stop(run, drain, change.pod, deletes=False)


def _renew_sparing(run: Invocation, drain: Drain, change: Change) -> None:
    pods.spare(run.kube, change.pod, change.spared_until)


def _detach(run: Invocation, drain: Drain, change: Change) -> None:
    pod, to, now = change.pod, change.to, run.clock.now
    assert to is not None
    try:
        stored = pods.patch(
            run.kube, pod, detachment.patch_for(pod, to, change.controller, change.spared_until)
        )
    except ApiError as error:
        if error.status not in _REFUSALS:
            raise
        if to.labels:  # A policy may only mind those.
            return _detach(run, drain, replace(change, to=replace(to, labels={})))
        cause = error.cause
    else:
        if stored.detached:
            successor_wait.record_progress(drain, pod, now())
            return drain.note(now(), f"Detached {pod.title}, so that it gets a successor")
        as_meant = replace(
            pod,
            detached=to,
            resource_version=stored.resource_version,
            spared_by_us_until=stored.spared_by_us_until,
        )
        pods.patch(run.kube, pod, detachment.patch_for(as_meant, None))
        cause = _UNDONE
    cause = f"the cluster refuses to change {pod.title}: {cause}"
    return successor_wait.give_up(drain, pod.workload_title, cause, now())


def _reattach(run: Invocation, drain: Drain, change: Change) -> None:
    pod = change.pod
    if change.displaces is not None:
        _register_node(run, drain, change.displaces)  # Its health checks now keep requests away.
        try:
            pods.have_removed_first(run.kube, change.displaces)
        except ApiError as error:
            if error.status not in _REFUSALS:
                raise  # Otherwise the ReplicaSet chooses, and mostly takes its newest pod.
    if pods.patch(run.kube, pod, detachment.patch_for(pod, None)).detached:
        raise ApiError(f"giving {pod.title} back to its ReplicaSet", _UNDONE)
    drain.note(run.clock.now(), f"Gave {pod.title} back to its ReplicaSet")


def _unlist(run: Invocation, drain: Drain, change: Change) -> None:
    if change.asks and not _ask(run, drain, change):
        return None
    pod, now, means = change.pod, run.clock.now, Means.READINESS
    unlisting = tracking.record_unlisting(drain, change, now())
    try:
        if change.sets_unready:
            pod = pods.set_readiness(run.kube, pod, ready=False)
            if not pod.set_unready:
                return tracking.cannot_unlist(drain, pod, means, _UNDONE, now())
            unlisting.out_since = now()
        means = Means.LABEL
        if change.to is not None:
            pod = pods.patch(run.kube, pod, detachment.patch_for(pod, change.to))
            if not all(pod.has_left([key]) for key in change.to.labels if key != HASH):
                tracking.cannot_unlist(drain, pod, means, _UNDONE, now())
        means = Means.DEREGISTRATION
        for group in change.leaves:
            _change_targets(run, group.id, unlisting.taken_out[group.id], register=False)
    except ApiError as error:
        if not (isinstance(error, DeniedError) or error.status in _REFUSALS):
            raise
        cause = _OLD_RBAC if is_denied_by_rbac(error) else error.cause
        tracking.cannot_unlist(drain, pod, means, cause, now())
    return None


def _deregister_node(run: Invocation, drain: Drain, change: Change) -> None:
    pod, node = change.pod, nodes.get_node(run.kube, change.pod.node)
    if node is None or node.instance_id is None:
        why = "its node is no instance"
        return tracking.cannot_unlist(drain, pod, Means.DEREGISTRATION, why, run.clock.now())
    targets: dict[str, list[Target]] = {
        group: [{"Id": node.instance_id, "Port": port} for port in ports]
        for group, ports in change.ports.items()
    }
    try:
        for group, listed in targets.items():
            _change_targets(run, group, listed, register=False)
    except DeniedError as error:
        tracking.cannot_unlist(drain, pod, Means.DEREGISTRATION, error.cause, run.clock.now())
    else:
        unlisting = tracking.begin_unlisting(drain, pod, change.lag, run.clock.now())
        if not unlisting.node_taken_out:
            unlisting.left_at = run.clock.now()
        unlisting.node_taken_out = targets
    return None


def _register_node(run: Invocation, drain: Drain, successor: Pod) -> None:
    if unlisting := drain.state_of(successor).unlisting:
        for group, targets in unlisting.node_taken_out.items():
            _change_targets(run, group, targets, register=True)


def _relist(run: Invocation, drain: Drain, change: Change) -> None:
    pod = change.pod
    _register_node(run, drain, pod)
    if change.to is not None:
        pod = pods.patch(run.kube, pod, detachment.patch_for(pod, change.to))
    if pod.set_unready:
        pods.set_readiness(run.kube, pod, ready=True)
    unlisting = drain.state_of(pod).unlisting
    if unlisting and Means.DEREGISTRATION not in drain.state_of(pod).refused_means:
        for group, targets in unlisting.taken_out.items():
            _change_targets(run, group, targets, register=True)
    tracking.end_unlisting(drain, pod, run.clock.now())


_STEPS: dict[PodStep, Callable[[Invocation, Drain, Change], object]] = {
    PodStep.DETACH: _detach,
    PodStep.ASK: _ask,
    PodStep.TELL_OPERATOR: _tell_operator,
    PodStep.RENEW_SPARING: _renew_sparing,
    PodStep.UNLIST: _unlist,
    PodStep.DEREGISTER_NODE: _deregister_node,
    PodStep.RELIST: _relist,
    PodStep.REATTACH: _reattach,
}


def _change_targets(run: Invocation, group: str, targets: list[Target], *, register: bool) -> None:
    calls = run.runtime.balancers
    write = calls.register if register else calls.deregister
    write(Balancer(group, group, "nlb"), targets, run.clock.now() + PATIENCE)
