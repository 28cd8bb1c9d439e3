"""Whether a pod needs a successor before it stops, and whether it may have one."""

from collections.abc import Iterable

from lastcall.drain.model.observed import HASH, ROLLOUT_HASH, Budget, Pod, Surroundings
from lastcall.drain.pods import callers
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import REPLACE, connection_draining
from lastcall.settings import Settings

_NO_OWNER = "only a pod of a Deployment or a Rollout can have a successor"


def may_have_a_surging_owner(pod: Pod) -> bool:
    return pod.owner_kind == "ReplicaSet" and (HASH in pod.labels or ROLLOUT_HASH in pod.labels)


def is_indispensable(pod: Pod, around: Surroundings, peers: Peers) -> bool:
    """Whether no other replica could take over, or its budget holds it until one more can."""
    return (
        not peers.replicas(pod, around).staying
        or bool(peers.stranded(pod, around))
        or any(map(_wants_a_successor, around.budgets))
    )


def is_wanted(pod: Pod, around: Surroundings, peers: Peers, settings: Settings) -> bool:
    """Whether a pod that others could stand in for gets a successor, so that they need not.

    The scheduler would count the old pod in its zone, and so send the successor to another. A
    rollout that has used up the surge may never end.
    """
    assert around.workload is not None
    return (
        (callers.lag(pod, around, settings)[1] > pod.pre_stop or connection_draining(pod) > 0)
        and not pod.spreads_over_zones
        and peers.replicas(pod, around).surplus < around.workload.max_surge
    )


def reason_in_pod(pod: Pod, settings: Settings) -> str | None:
    """Why it gets no successor, whatever is around it."""
    asked = pod.annotations.get(REPLACE, "true").strip().lower()
    if not may_have_a_surging_owner(pod):
        return _NO_OWNER
    if not settings.replace_pods:
        return "LASTCALL_REPLACE_PODS is false"
    return None if asked == "true" else f"it is annotated {REPLACE}: {asked[:20]}"


def reason_against_successor(pod: Pod, around: Surroundings, settings: Settings) -> str | None:
    """Why it must not, or cannot, run beside a successor."""
    workload = around.workload
    if reason := reason_in_pod(pod, settings):
        return reason
    if around.unread and workload is None:
        return None  # None that is known.
    if around.denied and (workload is None or workload.reference is None):
        return "lastcall lacks the rights to replace pods"
    if workload is None or workload.reference is None:
        return _NO_OWNER
    if workload.no_successor:
        return workload.no_successor
    if around.sole_claim:
        return f"only one node can mount its claim {around.sole_claim}"
    if workload.replicas > 1 and (budget := miscounting_budget(around)):
        return f"budget {budget.title} would expect twice the Rollout's pods"
    return None


def blocking_budget(around: Surroundings) -> Budget | None:
    """One that means "do not evict". A successor could get round it, so it comes last."""
    for budget in around.budgets:
        forbids = budget.max_unavailable in (0, "0%") or budget.min_available == "100%"
        is_unmeetable = budget.expected_pods < budget.needed
        if forbids or is_unmeetable or budget.sync_failure or len(around.budgets) > 1:
            return budget
    return None


def miscounting_budget(around: Surroundings) -> Budget | None:
    """One that would add a Rollout's replicas to its ReplicaSet's, while a pod is detached."""
    if around.workload is None or around.workload.kind != "Rollout":
        return None
    return next(
        (budget for budget in around.budgets if not isinstance(budget.min_available, int)), None
    )


def labels_to_detach(pod: Pod, around: Surroundings) -> list[str]:
    """The hash, unless something selects it. Rules that spread by it then forget the old pod."""
    selectors = [
        *(service.selector.keys() for service in around.services),
        *([rule.key for rule in budget.selector.requirements] for budget in around.budgets),
    ]
    is_used = any(HASH in keys for keys in selectors) or not is_free(HASH, around)
    return [HASH] if HASH in pod.labels and not is_used else []


def is_free(label: str, around: Surroundings) -> bool:
    """Whether no policy can depend on the label."""
    return around.policy_words is not None and label not in around.policy_words


def free_labels(keys: Iterable[str], around: Surroundings) -> list[str]:
    """Those of a selector's labels whose change would take a detached pod out of that selector."""
    return [key for key in sorted(keys) if key not in (HASH, ROLLOUT_HASH) and is_free(key, around)]


def room_to_surge(pod: Pod, around: Surroundings, peers: Peers) -> int:
    """How many more pods may be detached. A rollout cannot take the last pod's place."""
    assert around.workload is not None
    replicas = peers.replicas(pod, around)
    return max(1, around.workload.max_surge - replicas.surplus) - replicas.detached


def _wants_a_successor(budget: Budget) -> bool:
    return budget.min_available is not None and budget.allowed < 1 <= budget.healthy
