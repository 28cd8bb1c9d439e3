"""Evicts and deletes pods, and carries out the steps of their handovers.

Each reply is checked, because a webhook may undo a write, and the result goes into the drain's
record.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from lastcall.drain.departure import evictions
from lastcall.drain.handover import turns
from lastcall.drain.model.observed import HASH, Balancer, Pod
from lastcall.drain.model.plan import Change, PodNotice, PodStep
from lastcall.drain.model.pod_state import Refusal, UnlistMethod
from lastcall.drain.model.record import MAX_TEXT, Drain, Entry
from lastcall.drain.model.words import Target
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods import detachment
from lastcall.errors import ApiError, ConflictError, DeniedError, UnreachableError, suppress_codes
from lastcall.kube import events, nodes, pods
from lastcall.kube.pods import is_denied_by_rbac, refuser_of
from lastcall.reconcile.runtime.invocation import Invocation

_REFUSALS = (400, 403, 422)
_OLD_RBAC = "lastcall's RBAC is too old. Run `lastcall rbac | kubectl apply -f -`"
_UNDONE = "a webhook undoes the change"


def make_change(run: Invocation, drain: Drain, change: Change) -> None:
    """Carries out one step of a pod's handover.

    If the pod has changed, the next pass looks again.
    """
    with suppress(ConflictError), suppress_codes("NotFound"):
        _STEPS[change.step](run, drain, change)


def stop(run: Invocation, drain: Drain, pod: Pod, *, deletes: bool) -> None:
    """Deletes or evicts the pod.

    If the pod is left to another evictor, the gate is told to allow its next try.
    """
    if drain.gate and pod.is_left_to_evictor and not deletes:
        # When a budget makes room, the pod may need a handover that it could not have until then.
        refusal = _try_eviction(run, drain, pod)
        if refusal is None or not refusal.by.is_budget:
            evictions.let_through(
                drain, drain.gate, pod, only_as_it_is=pod.set_unready or not pod.ready
            )
        return
    try:
        if not _stop_unless_listed(run, pod, deletes=deletes):
            return
    except ApiError as error:
        _record_refusal(run, drain, pod, error)
    else:
        endings.stopped(drain, pod, "Deleted" if deletes else "Evicted", run.now)


def give_notice(run: Invocation, notice: PodNotice) -> None:
    """Tells a pod's owners when it will be stopped, by an Event and an annotation.

    Either may fail alone.
    """
    entry = Entry(at=run.now, text=notice.text, reason=notice.reason, warning=True)
    try:
        events.tell_pod(run.kube, notice.pod, entry)
    except ApiError as error:
        run.log.warning("Event not posted on the pod", pod=notice.pod.title, error=str(error))
    if notice.stop_at:
        run.writing.check()
        pods.set_stop_time(run.kube, notice.pod, notice.stop_at, spares=notice.spares)


def _stop_unless_listed(run: Invocation, pod: Pod, *, deletes: bool) -> bool:
    """Deletes or evicts the pod, unless its kubelet has just put it back into its Services.

    Returns whether it did.

    The pod is read first, because an eviction that fails its precondition still uses up the
    PodDisruptionBudget.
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
    """Records why a pod's eviction or deletion failed, and returns that refusal."""
    if error is run.kube.outage:
        raise error  # Nobody has refused anything.
    cause = error.cause
    answered = not isinstance(error, UnreachableError)
    if error.code == "NamespaceTerminating":
        cause = "its namespace is being deleted, which will remove it"
    if drain.state_of(pod).refusal is None:
        text = f"Node {drain.node} is leaving, and waits until this pod can be evicted: {cause}"
        run.news.for_pods.append(PodNotice(pod, "EvictionRefused", text[:MAX_TEXT]))
    refuser = refuser_of(error, pod.namespace)
    return tracking.refused(drain, pod, cause, run.now, by=refuser, answered=answered)


def _try_eviction(run: Invocation, drain: Drain, pod: Pod) -> Refusal | None:
    """Evicts the pod in a dry run.

    Returns the refusal, or None if the eviction would be allowed.
    """
    try:
        pods.evict(run.kube, pod, dry_run=True)
    except ApiError as error:
        return _record_refusal(run, drain, pod, error)
    tracking.allowed_to_stop(drain, pod, run.now)
    return None


def _ask(run: Invocation, drain: Drain, change: Change) -> bool:
    """Whether a dry run shows that the pod can be evicted.

    If not, a real eviction may still be sent, where it is sure to be refused or an operator's
    webhook needs to see it.
    """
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
    """Takes the pod out of its ReplicaSet, which then starts a replacement while the pod serves."""
    pod = change.pod
    to = change.to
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
            turns.record_progress(drain, pod, run.now)
            return drain.note(run.now, f"Detached {pod.title}, so that it gets a successor")
        as_meant = replace(
            pod,
            detached=to,
            resource_version=stored.resource_version,
            spared_by_us_until=stored.spared_by_us_until,
        )
        pods.patch(run.kube, pod, detachment.patch_for(as_meant, None))
        cause = _UNDONE
    cause = f"the cluster refuses to change {pod.title}: {cause}"
    return turns.give_up(drain, pod.workload_title, cause, run.now)


def _reattach(run: Invocation, drain: Drain, change: Change) -> None:
    """Gives a detached pod back to its ReplicaSet, and has the ReplicaSet remove the successor."""
    pod = change.pod
    if change.displaces is not None:
        _register_node(run, drain, change.displaces)  # Its health checks now keep requests away.
        # If the cluster refuses, the ReplicaSet chooses, and it mostly takes its newest pod.
        with suppress_codes(*_REFUSALS):
            pods.have_removed_first(run.kube, change.displaces)
    if pods.patch(run.kube, pod, detachment.patch_for(pod, None)).detached:
        raise ApiError(f"giving {pod.title} back to its ReplicaSet", _UNDONE)
    drain.note(run.now, f"Gave {pod.title} back to its ReplicaSet")


def _unlist(run: Invocation, drain: Drain, change: Change) -> None:
    """Takes a running pod out of its Services and target groups.

    It sets the pod unready, changes one of its labels, or deregisters its address.
    """
    if change.asks and not _ask(run, drain, change):
        return None
    pod = change.pod
    method = UnlistMethod.READINESS
    unlisting = tracking.record_unlisting(drain, change, run.now)
    try:
        if change.sets_unready:
            pod = pods.set_readiness(run.kube, pod, ready=False)
            if not pod.set_unready:
                return tracking.cannot_unlist(drain, pod, method, _UNDONE, run.now)
            unlisting.out_since = run.now
        method = UnlistMethod.LABEL
        if change.to is not None:
            pod = pods.patch(run.kube, pod, detachment.patch_for(pod, change.to))
            if not all(pod.has_left([key]) for key in change.to.labels if key != HASH):
                tracking.cannot_unlist(drain, pod, method, _UNDONE, run.now)
        method = UnlistMethod.DEREGISTRATION
        leaving = {group.id: unlisting.taken_out[group.id] for group in change.leaves}
        _change_targets(run, leaving, register=False)
    except ApiError as error:
        if not (isinstance(error, DeniedError) or error.status in _REFUSALS):
            raise
        cause = _OLD_RBAC if is_denied_by_rbac(error) else error.cause
        tracking.cannot_unlist(drain, pod, method, cause, run.now)
    return None


def _deregister_node(run: Invocation, drain: Drain, change: Change) -> None:
    pod = change.pod
    node = nodes.get_node(run.kube, pod.node)
    if node is None or node.instance_id is None:
        why = "its node is not an EC2 instance"
        return tracking.cannot_unlist(drain, pod, UnlistMethod.DEREGISTRATION, why, run.now)
    targets: dict[str, list[Target]] = {
        group: [{"Id": node.instance_id, "Port": port} for port in ports]
        for group, ports in change.ports.items()
    }
    try:
        _change_targets(run, targets, register=False)
    except DeniedError as error:
        tracking.cannot_unlist(drain, pod, UnlistMethod.DEREGISTRATION, error.cause, run.now)
    else:
        unlisting = tracking.begin_unlisting(drain, pod, change.lag, run.now)
        if not unlisting.node_taken_out:
            unlisting.left_at = run.now
        unlisting.node_taken_out = targets
    return None


def _register_node(run: Invocation, drain: Drain, successor: Pod) -> None:
    if unlisting := drain.state_of(successor).unlisting:
        _change_targets(run, unlisting.node_taken_out, register=True)


def _relist(run: Invocation, drain: Drain, change: Change) -> None:
    """Puts a pod back into the Services and target groups that lastcall took it out of."""
    pod = change.pod
    _register_node(run, drain, pod)
    if change.to is not None:
        pod = pods.patch(run.kube, pod, detachment.patch_for(pod, change.to))
    if pod.set_unready:
        pods.set_readiness(run.kube, pod, ready=True)
    unlisting = drain.state_of(pod).unlisting
    if unlisting and UnlistMethod.DEREGISTRATION not in drain.state_of(pod).refused_means:
        _change_targets(run, unlisting.taken_out, register=True)
    tracking.end_unlisting(drain, pod, run.now)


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


def _change_targets(
    run: Invocation, by_group: Mapping[str, list[Target]], *, register: bool
) -> None:
    """Registers or deregisters these targets, which are keyed by their target group's ARN."""
    calls = run.runtime.balancers
    write = calls.register if register else calls.deregister
    for group, targets in by_group.items():
        write(Balancer(group, group, "nlb"), targets, run.rate_wait_ends)
