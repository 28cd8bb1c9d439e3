"""Says what a node's removal costs a workload: under a plain `kubectl drain`, and with lastcall.

The drain's rules find the harm. This module adds what no forecast can know, such as that a pod
will never end by itself or that it keeps data without a volume, and puts each cost in words.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from lastcall.drain.context import Context
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster
from lastcall.drain.forecast.plain_evictions import evict_at_once
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.pod_state import Exposure
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import MIRROR, OVERRIDE, Action, Judged, accepts_gap, judge
from lastcall.drain.stops import exposure
from lastcall.durations import format_duration
from lastcall.evictors import Evictor, profile_of
from lastcall_cli.check.app import App, NodeRemoval
from lastcall_cli.check.forecasts import SharedForecast
from lastcall_cli.check.kinds import MANAGED_LABELS, SCALABLE

# The kinds of cost that a drain does not record as a disruption.
BLOCKED = "blocked"
WAITS = "waits"
STARTS_EMPTY = "starts-empty"
STATE_LOST = "state-lost"
NO_PROBE = "no-readiness-probe"

_EKS_WAITS = profile_of(Evictor.EKS).patience or 0.0
# For a harm of which no more is known than its kind.
_GENERAL_TEXTS = {
    Kind.LAST_REPLICA: "one of its Services is down until a new pod is ready",
    Kind.UNCOVERED_LAG: "requests fail while a pod stops",
    Kind.WORK_CUT_SHORT: "its pod is stopped before it finishes, and its work is lost",
    Kind.WAIT_GIVEN_UP: "the drain stops waiting before its pods have moved, so requests may fail",
}


@dataclass(frozen=True)
class Cost:
    """One thing that a node's removal costs a workload, such as an outage or a long wait."""

    kind: str
    text: str
    accepted: bool = False  # By the pod annotation lastcall/accept-gap.
    waived: str = ""  # The waiver's reason.

    @property
    def is_gap(self) -> bool:
        """Whether the cost fails the check: it does harm, and is neither accepted nor waived."""
        return self.kind not in (WAITS, STARTS_EMPTY) and not (self.accepted or self.waived)


def plain_costs(removal: NodeRemoval) -> Iterator[Cost]:
    """The costs of `kubectl drain`.

    It evicts at once every pod that PodDisruptionBudgets allow, and leaves the pods of DaemonSets
    to die with the node.
    """
    evicted = tuple(judged.pod for judged in removal.pods if not _is_left_by_kubectl(judged.pod))
    going: Iterable[str] = [pod.uid for pod in evicted]
    refusals = {}
    if removal.budgets:
        cluster = ImaginedCluster(Observation(None, evicted), removal.budgets)
        refusals = {pod.uid: cluster.refusal(pod) for pod in evicted}
        going = evict_at_once(cluster, evicted, removal.now)
    for judged, exposed in _exposures(removal, going):
        pod = judged.pod
        verdict = judged.verdict
        if refusal := refusals.get(pod.uid):
            yield Cost(BLOCKED, f"the drain hangs: {refusal}")
            continue
        if verdict.is_shinyproxy_server:
            yield Cost(
                Kind.SESSION_LOST, "the ShinyProxy server stops, which ends all its sessions"
            )
        elif verdict.action is Action.WAIT and not (verdict.is_work or pod.is_daemon):
            loss = "whatever it was doing is lost" if pod.owner_kind else "nothing starts it again"
            yield Cost(Kind.SESSION_LOST, f"its pod is stopped at once, and {loss}")
        if _is_left_by_kubectl(pod):
            if exposed.serves:
                yield Cost(Kind.DIED_SERVING, _dies_serving(exposed))
        elif exposed.last_of:
            yield Cost(Kind.LAST_REPLICA, _is_down(exposed))
        elif exposed.lag_of:
            lag = format_duration(exposed.lag - pod.pre_stop)
            text = f"requests to Service {exposed.lag_of} fail for up to {lag} when a pod stops"
            yield Cost(Kind.UNCOVERED_LAG, text)
        if exposed.work:
            then = "its Job starts it again" if pod.has_retries else "it is not tried again"
            yield Cost(Kind.WORK_CUT_SHORT, f"its work is lost, and {then}")


def lastcall_costs(removal: NodeRemoval, played: SharedForecast) -> Iterator[Cost]:
    """The costs of a drain by lastcall: the forecast's disruptions, and waits of unknown length.

    A forecast assumes that each awaited pod ends, and that each new pod can start on another node.
    The workload's manifests may show otherwise, which adds a disruption.
    """
    harms = dict(played.harms)
    if any(_never_ends(removal, judged) for judged in removal.own):
        harms[Kind.SESSION_LOST] = False
    is_tied = removal.app.pinned_to or removal.app.sole_claim
    exposures = []
    if harms or is_tied:
        # The pods stop alone, then together, then with their neighbours. In that order, the first
        # Service that is down is one that the drain cannot keep up.
        for going in ([], removal.own, removal.pods):
            exposures += [
                exposed for _, exposed in _exposures(removal, [judged.pod.uid for judged in going])
            ]
    if is_tied and any(exposed.last_of for exposed in exposures):
        harms[Kind.LAST_REPLICA] = all(accepts_gap(judged.pod) for judged in removal.own)
    if Kind.LAST_REPLICA in harms:  # The failed requests are part of that outage.
        harms[Kind.LAST_REPLICA] &= harms.pop(Kind.UNCOVERED_LAG, True)
    for kind, accepted in harms.items():
        yield Cost(kind, _describe_harm(kind, removal, exposures), accepted)
    for judged in removal.own:
        if text := _describe_wait(removal, judged):
            yield Cost(WAITS, text)


def one_of_each_kind(app: App, costs: Iterable[Cost], prefix: str) -> list[Cost]:
    """One cost of each kind, from the costs of a workload's removals and those of any move.

    A cost that is not accepted is preferred, and comes first. `prefix` is put before each text.
    """
    costs = list(costs)
    costs += _costs_of_any_move(app, is_down=any(cost.kind == Kind.LAST_REPLICA for cost in costs))
    by_kind: dict[str, Cost] = {}
    for cost in sorted(costs, key=lambda cost: cost.accepted):
        by_kind.setdefault(cost.kind, replace(cost, text=prefix + cost.text))
    return list(by_kind.values())


def _costs_of_any_move(app: App, *, is_down: bool) -> Iterator[Cost]:
    """The costs that follow from the pod's spec, whoever moves the pod. No drain can see them."""
    spec = app.spec
    pod = app.pods[0]
    if pod.owner_kind is None or pod.is_daemon or pod.runs_to_completion:
        return
    peers_may_have_copies = pod.owner_kind != "ReplicaSet" and len(app.pods) > 1
    if spec.data_store and app.services and not spec.has_disk:
        kind = STARTS_EMPTY if spec.is_cache or peers_may_have_copies else STATE_LOST
        text = f"its {spec.data_store} has no persistent volume, so the new pod starts with no data"
        yield Cost(kind, text)
    elif spec.scratch_data and not spec.has_disk:
        yield Cost(STARTS_EMPTY, f"the new pod starts with nothing in emptyDir {spec.scratch_data}")
    if app.target_ports and not is_down and (container := spec.unprobed(app.target_ports)):
        yield Cost(
            NO_PROBE,
            f"container {container.name} has no readiness probe, "
            "so a new pod gets requests before it listens",
        )


def _is_left_by_kubectl(pod: Pod) -> bool:
    return pod.owner_kind == "DaemonSet" or MIRROR in pod.annotations


def _exposures(removal: NodeRemoval, going: Iterable[str]) -> Iterator[tuple[Judged, Exposure]]:
    """One of each set of alike pods, with what would be harmed if it were simply evicted.

    `going` has the UIDs of the pods that stop at the same time.
    """
    context = Context(removal.new_drain(), removal.seen, removal.settings, removal.now)
    peers = Peers(removal.seen.leaving, set(going), removal.now)
    for judged in removal.sample(1):
        evicted = Judged(judged.pod, replace(judged.verdict, action=Action.EVICT))
        yield judged, exposure.of_pod(context, evicted, peers, is_deleted=True)


def _never_ends(removal: NodeRemoval, judged: Judged) -> bool:
    """Whether the drain waits for a pod that neither ends by itself nor is ended by anyone."""
    pod = judged.pod
    if judged.verdict.action is not Action.WAIT or pod.runs_to_completion:
        return False
    if pod.owner_kind is None:
        evicting = removal.settings.model_copy(update={"bare_pods": "evict"})
        return judge(pod, evicting, removal.now).action is Action.EVICT
    if pod.owner_kind not in SCALABLE and not pod.is_daemon:
        return False
    annotations = removal.app.template.get("metadata", {}).get("annotations", {})
    return bool(judged.verdict.warning) or OVERRIDE in annotations


def _describe_harm(kind: Kind, removal: NodeRemoval, exposures: list[Exposure]) -> str:
    """The text for one kind of disruption, with its cause where that is known."""
    app = removal.app
    for exposed in exposures:
        match kind:
            case Kind.LAST_REPLICA if exposed.last_of:
                cause = sole_claim_problem(app) or exposed.no_twin
                return _with_cause(_is_down(exposed), cause)
            case Kind.UNCOVERED_LAG if exposed.lag_of:
                text = f"requests to Service {exposed.lag_of} fail while a pod stops"
                return _with_cause(text, exposed.no_unlisting)
            case Kind.DIED_SERVING if exposed.serves:
                skipped = (judged.verdict.reason for judged in removal.own if not judged.blocks)
                return _with_cause(_dies_serving(exposed), next(skipped, ""))
            case Kind.SESSION_LOST if exposed.shared_apps:
                return f"the ShinyProxy server stops, and ends {exposed.shared_apps} shared apps"
    for judged in removal.own:
        if kind is Kind.SESSION_LOST and _never_ends(removal, judged):
            return (
                f"its pod never ends, so it holds the node for {_longest_wait(removal)} and is "
                f"then stopped. lastcall waits for it because {judged.verdict.reason}"
            )
    if kind is Kind.WAIT_GIVEN_UP and app.budgets:
        names = " and ".join(f"PodDisruptionBudget {budget.title}" for budget in app.budgets)
        holds = f"{names} {'hold' if len(app.budgets) > 1 else 'holds'} the node"
        limit = _hold_limit(removal)
        if not limit.after_budget:
            return f"{holds} for ever, because Karpenter never bypasses a PodDisruptionBudget"
        wait = limit.describe(app.settings.budget_wait or math.inf)
        return f"{holds} for {wait}, {limit.after_budget}"
    return _GENERAL_TEXTS.get(kind, kind.value)


def _describe_wait(removal: NodeRemoval, judged: Judged) -> str:
    """Says for how long the node may wait for a Job or a session. Empty for any other pod."""
    verdict = judged.verdict
    if verdict.is_shinyproxy_server:
        return f"the node waits for its sessions to end, for up to {_longest_wait(removal)}"
    if verdict.action is not Action.WAIT or _never_ends(removal, judged):
        return ""
    if verdict.is_work and judged.pod.has_retries:
        wait = _longest_wait(removal, removal.settings.job_wait)
        return (
            f"the node waits for the Job to finish, for up to {wait}. "
            f"If the Job needs longer, annotate its pods with {OVERRIDE}: wait"
        )
    return (
        f"the node waits for the pod to end, for up to {_longest_wait(removal)}, "
        f"because {verdict.reason}"
    )


def _longest_wait(removal: NodeRemoval, at_most: float = math.inf) -> str:
    """The longest time for which a pod of the workload can hold the node, as text."""
    return _hold_limit(removal).describe(
        min(at_most, removal.app.settings.max_hold_in(removal.app.key.namespace))
    )


class _HoldLimit(NamedTuple):
    """The longest time for which a node can be held.

    That differs between a self-managed group, a managed node group and a NodePool.
    """

    seconds: float
    remark: str = ""  # Where the limit comes from, or what else it may be.
    after_budget: str = "and then the pods are deleted"  # Empty: a refused eviction waits for ever.

    def describe(self, wait: float) -> str:
        """The length of a wait as text, cut to this limit. The remark is added if it may matter."""
        if wait <= min(self.seconds, _EKS_WAITS):
            return format_duration(wait)
        return format_duration(min(wait, self.seconds)) + self.remark


def _hold_limit(removal: NodeRemoval) -> _HoldLimit:
    """How long the node can be held, judged by the Node, or else by the pod's node selector.

    An Auto Scaling group's `lastcall/max-hold` tag is known only to AWS, so it is left out.
    """
    app = removal.app
    max_hold = app.settings.max_hold
    seen = app.inventory.read_node(removal.node)
    node = seen.node
    if node.labels.keys() & MANAGED_LABELS if node else app.spec.needs_managed_group:
        return _HoldLimit(
            _EKS_WAITS, " (a managed node group's limit)", "and then an upgrade fails"
        )
    if node is None and max_hold > _EKS_WAITS:
        return _HoldLimit(max_hold, f" ({format_duration(_EKS_WAITS)} on a managed node group)")
    if node is None or NODE_POOL_LABEL not in node.labels:
        return _HoldLimit(max_hold)
    max_hold = Policy.of(node, app.settings).max_hold
    if seen.claim and seen.claim.grace is not None and seen.claim.grace < max_hold:
        return _HoldLimit(seen.claim.grace, " (its NodePool's terminationGracePeriod)")
    return _HoldLimit(max_hold, after_budget="")


def sole_claim_problem(app: App) -> str:
    """Says that only one node can mount the workload's volume, if so. Otherwise empty."""
    return app.sole_claim and f"only one node can mount its PersistentVolumeClaim {app.sole_claim}"


def _is_down(exposed: Exposure) -> str:
    return f"{exposed.last_in} is down until a new pod is ready"


def _dies_serving(exposed: Exposure) -> str:
    return f"its pod dies with the node while Service {exposed.serves} still sends it requests"


def _with_cause(text: str, cause: str) -> str:
    return f"{text}, because {cause}" if cause else text
