"""Makes the Kubernetes writes that the rules ask for."""

from collections import defaultdict
from collections.abc import Callable

from lastcall.drain import marks, residents
from lastcall.drain.observed import Node, Pod
from lastcall.drain.plan import Notice, Plan
from lastcall.drain.record import Drain, Entry
from lastcall.drain.verdicts import STOP_AT
from lastcall.errors import ApiError, ConflictError, OutOfTimeError
from lastcall.kube import events, nodes, pods
from lastcall.kube.client import Kube
from lastcall.reconcile.invocation import Invocation

_PATCH_ATTEMPTS = 4
_STOPS_AT_ONCE = 4  # For each drain.


def close_node(run: Invocation, node: Node, *, label: bool) -> Node:
    """Returns the Node once the marks are on it. Kubelets write to it too, so conflicts happen."""
    for attempts_left in reversed(range(_PATCH_ATTEMPTS)):
        patch = marks.close_patch(node, label=label)
        if patch is None:
            break
        try:
            return nodes.patch_node(run.kube, node.name, patch)
        except ConflictError:
            fresh = nodes.get_node(run.kube, node.name) if attempts_left else None
            if fresh is None or fresh.instance_id != node.instance_id:
                raise
            node = fresh
    return node


def carry_out(run: Invocation, drain: Drain, plan: Plan) -> None:
    """A refusal is recorded with its cause, and stops no other pod."""

    def stop(pod: Pod, how: Callable[[Kube, Pod], None], done: str) -> None:
        try:
            how(run.kube, pod)
        except ApiError as error:
            residents.refused(drain, pod, _refusal(error), run.clock.now())
        else:
            residents.signalled(drain, pod, done, run.clock.now())

    def evict_in_turn(siblings: list[Pod]) -> None:
        for pod in siblings:
            if not run.budget.spent:
                stop(pod, pods.evict, "Evicted")

    # Pods of one owner share a budget. Evicted at once, they conflict over it in the API server,
    # which then sleeps for half a second a time.
    by_owner: dict[str, list[Pod]] = defaultdict(list)
    for pod in plan.evict:
        by_owner[pod.owner_uid or pod.uid].append(pod)
    # Pods that were refused before go last, so that slow refusals cannot starve the others.
    owners = sorted(by_owner.values(), key=lambda each: each[0].uid in drain.refusals)

    budget = run.budget
    failures: list[tuple[object, Exception]] = [
        *budget.each(lambda pod: stop(pod, pods.delete, "Deleted"), plan.delete, _STOPS_AT_ONCE),
        *budget.each(evict_in_turn, owners, _STOPS_AT_ONCE),
        *budget.each(lambda notice: _give(run, notice), plan.notices, _STOPS_AT_ONCE),
    ]
    for _, error in failures:
        if not isinstance(error, OutOfTimeError):
            run.log.failure("Write to a pod failed", error, drain)


def _give(run: Invocation, notice: Notice) -> None:
    """The annotation comes last: while it is missing, the next pass tries both again."""
    entry = Entry(at=run.clock.now(), text=notice.text, reason=notice.reason, warning=True)
    events.tell_pod(run.kube, notice.pod, entry)
    if notice.stop_at:
        pods.annotate(run.kube, notice.pod, STOP_AT, notice.stop_at)


def _refusal(error: ApiError) -> str:
    if error.code == "NamespaceTerminating":
        return "its namespace is being deleted, which will remove it"
    return error.cause
