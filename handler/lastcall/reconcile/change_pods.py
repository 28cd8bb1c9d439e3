"""Carries out the replace stage's changes to pods, and records what came of each."""

from lastcall.drain import detachment, replacements, residents
from lastcall.drain.observed import Pod
from lastcall.drain.plan import Change, Notice, Step
from lastcall.drain.record import MAX_TEXT, Drain
from lastcall.errors import ApiError, ConflictError, UnreachableError
from lastcall.kube import pods
from lastcall.reconcile.invocation import Invocation

_REFUSALS = ("(HTTP 400)", "(HTTP 403)", "(HTTP 422)")
_DONE = {
    Step.DETACH: "Detached {}, so that it gets a successor",
    Step.UNLIST: "Took {} out of its Services",
    Step.REATTACH: "Gave {} back to its ReplicaSet, as it is to stay",
}


def make_change(run: Invocation, drain: Drain, change: Change) -> None:
    pod = change.pod
    if change.step is Step.UNLIST and not _may_be_evicted(run, drain, pod):
        return
    if change.step is not Step.RECOUNT and not _patch(run, drain, change):
        return
    if change.witness is not None:
        run.writing.check()
        pods.annotate(run.kube, change.witness, detachment.RECOUNT, pod.uid)
        replacements.record_recount(drain, pod, run.clock.now())


def record_refusal(run: Invocation, drain: Drain, pod: Pod, error: ApiError) -> None:
    """For an eviction or a deletion that failed."""
    if error is run.kube.outage:
        raise error  # Nobody has refused anything.
    cause, answered = error.cause, not isinstance(error, UnreachableError)
    if error.code == "NamespaceTerminating":
        cause = "its namespace is being deleted, which will remove it"
    if pod.uid not in drain.refusals:
        text = f"Node {drain.node} is leaving, and waits until this pod can be evicted: {cause}"
        run.refused_pods.append(Notice(pod, "EvictionRefused", text[:MAX_TEXT]))
    residents.refused(drain, pod, cause, run.clock.now(), answered=answered)


def _may_be_evicted(run: Invocation, drain: Drain, pod: Pod) -> bool:
    try:
        pods.evict(run.kube, pod, dry_run=True)
    except ApiError as error:
        record_refusal(run, drain, pod, error)
        return False
    residents.allowed_to_stop(drain, pod, run.clock.now())
    return True


def _patch(run: Invocation, drain: Drain, change: Change) -> bool:
    pod, now = change.pod, run.clock.now
    try:
        pods.patch(run.kube, pod, detachment.patch_for(pod, change.to))
    except ApiError as error:
        if isinstance(error, ConflictError) or error.code == "NotFound":
            return False  # The next pass looks afresh.
        is_refusal = error.cause.endswith(_REFUSALS)
        if not is_refusal or change.step is Step.REATTACH:
            raise
        cause = f"the cluster refuses to change {pod.title}: {error.cause}"
        replacements.give_up(drain, change.workload, cause, now(), refused=True)
        return False
    if change.step is Step.DETACH:
        replacements.record_detached(drain, change.workload, now())
    drain.note(now(), _DONE[change.step].format(pod.title))
    return True
