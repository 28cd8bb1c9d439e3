"""What a removal costs a workload: under a plain `kubectl drain`, and with lastcall."""

import math
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace

from lastcall.drain.context import Context
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster
from lastcall.drain.forecast.plain_evictions import evict_at_once
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.pod_state import Exposure
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import MIRROR, OVERRIDE, Action, Judged, accepts_gap, judge
from lastcall.drain.stops import exposure
from lastcall.durations import format_duration
from lastcall_cli.check.app import App
from lastcall_cli.check.forecasts import Forecasts
from lastcall_cli.check.kinds import SCALABLE
from lastcall_cli.check.limits import Limit
from lastcall_cli.check.removal import Removal, first_of_each_sort

# The kinds of cost that a drain does not record as a disruption.
BLOCKED, WAITS, STARTS_EMPTY = "blocked", "waits", "starts-empty"
STATE_LOST, NO_PROBE = "state-lost", "no-readiness-probe"


@dataclass(frozen=True)
class Cost:
    kind: str
    text: str
    accepted: bool = False
    waived: str = ""  # The waiver's reason.

    @property
    def is_gap(self) -> bool:
        return self.kind not in (WAITS, STARTS_EMPTY) and not (self.accepted or self.waived)


def plain_costs(removal: Removal) -> Iterator[Cost]:
    """kubectl evicts at once all that budgets allow, with no handover, and leaves daemons."""
    evicted = [judged for judged in removal.pods if not _is_left_by_kubectl(judged.pod)]
    going, refusals = _first_to_go(removal, [judged.pod for judged in evicted])
    for judged in removal.own:
        pod, verdict = judged.pod, judged.verdict
        if refusal := refusals.get(pod.uid):
            yield Cost(BLOCKED, f"the drain hangs: {refusal}")
        elif verdict.is_shinyproxy_server:
            yield Cost(Kind.SESSION_LOST, "the server stops, which ends all its sessions")
        elif verdict.action is Action.WAIT and not (verdict.is_work or pod.is_daemon):
            lost = "nothing starts it again" if pod.owner_kind is None else "what it held is lost"
            yield Cost(Kind.SESSION_LOST, f"its pod is stopped at once, and {lost}")
    stopped = [judged for judged in removal.own if judged.pod.uid not in refusals]
    for judged, exposed in _exposures(removal, stopped, going):
        if _is_left_by_kubectl(judged.pod):
            if exposed.serves:
                yield Cost(Kind.DIED_SERVING, _dies_serving(exposed))
        elif exposed.last_of:
            yield Cost(Kind.LAST_REPLICA, _is_down(exposed))
        elif exposed.lag_of:
            seconds = format_duration(exposed.lag - judged.pod.pre_stop)
            text = f"requests to Service {exposed.lag_of} fail for up to {seconds} as a pod stops"
            yield Cost(Kind.UNCOVERED_LAG, text)
        if exposed.work:
            then = "it starts again" if judged.pod.has_retries else "it is not tried again"
            yield Cost(Kind.WORK_CUT_SHORT, f"its work is lost, and {then}")


def costs_of_any_move(app: App, *, is_down: bool) -> Iterator[Cost]:
    """What follows from the pod's spec, whoever moves the pod. No drain can see these."""
    spec, pod = app.spec, app.pods[0]
    if pod.owner_kind is None or pod.is_daemon or pod.runs_to_completion:
        return
    is_member = pod.owner_kind != "ReplicaSet" and len(app.pods) > 1  # Its peers may have copies.
    if spec.data_store and app.services and not spec.has_disk:
        kind = STARTS_EMPTY if spec.is_cache or is_member else STATE_LOST
        yield Cost(kind, f"its {spec.data_store} has no volume, so the new pod starts empty")
    elif spec.scratch_data and not spec.has_disk:
        yield Cost(STARTS_EMPTY, f"the new pod starts with an empty volume {spec.scratch_data}")
    if app.target_ports and not is_down and (container := spec.unprobed(app.target_ports)):
        text = f"container {container.name} has no readiness probe"
        yield Cost(NO_PROBE, f"{text}, so a new pod gets requests before it listens")


def lastcall_harms(removal: Removal, forecasts: Forecasts) -> dict[Kind, bool]:
    """The kinds of disruption, each with whether the owner accepts it.

    A forecast lets each awaited pod end, and each new pod start elsewhere. Here it is known which
    never will.
    """
    harms = dict(forecasts.of(removal).harms)
    if any(never_ends(removal, judged) for judged in removal.own):
        harms[Kind.SESSION_LOST] = False
    is_tied = removal.app.pinned_to or removal.app.sole_claim
    if is_tied and any(exposed.last_of for exposed in _if_they_stop(removal)):
        harms[Kind.LAST_REPLICA] = all(accepts_gap(judged.pod) for judged in removal.own)
    if Kind.LAST_REPLICA in harms:
        harms[Kind.LAST_REPLICA] &= harms.pop(Kind.UNCOVERED_LAG, True)  # That is part of it.
    return harms


def lastcall_costs(
    removal: Removal, forecasts: Forecasts, limit: Callable[[], Limit]
) -> Iterator[Cost]:
    """`limit` may have to read the Node, so it is called only where a text needs it."""
    harms = lastcall_harms(removal, forecasts)
    exposures = _if_they_stop(removal) if harms else []
    for kind, accepted in harms.items():
        yield Cost(kind, _describe(kind, removal, exposures, limit), accepted)
    for judged in removal.own:
        if text := _wait_for(removal, judged, limit):
            yield Cost(WAITS, text)


def never_ends(removal: Removal, judged: Judged) -> bool:
    """Whether it is waited for, although neither it nor anyone else is going to end it."""
    pod, verdict = judged.pod, judged.verdict
    if verdict.action is not Action.WAIT or pod.runs_to_completion:
        return False
    if pod.owner_kind is None:
        evicting = removal.settings.model_copy(update={"bare_pods": "evict"})
        return judge(pod, evicting, removal.now).action is Action.EVICT
    if pod.owner_kind not in SCALABLE and not pod.is_daemon:
        return False
    template = (removal.app.template or {}).get("metadata", {})
    return bool(verdict.warning) or OVERRIDE in template.get("annotations", {})


def _is_left_by_kubectl(pod: Pod) -> bool:
    return pod.owner_kind == "DaemonSet" or MIRROR in pod.annotations


def _first_to_go(removal: Removal, pods: list[Pod]) -> tuple[set[str], dict[str, str]]:
    """The pods that go at once, and those that are refused even before any has gone."""
    if not removal.budgets:
        return {pod.uid for pod in pods}, {}
    cluster = ImaginedCluster(removal.seen, removal.budgets)
    refusals = {pod.uid: refusal for pod in pods if (refusal := cluster.refusal(pod))}
    return set(evict_at_once(cluster, pods, removal.now)), refusals


def _if_they_stop(removal: Removal) -> list[Exposure]:
    """What its pods expose if each stops alone, then if all do, then with their neighbours.

    In that order, the first Service that is down is one that the drain cannot keep up.
    """
    groups = (), removal.own, removal.pods
    return [
        exposed
        for going in dict.fromkeys(frozenset(one.pod.uid for one in group) for group in groups)
        for _, exposed in _exposures(removal, removal.own, going)
    ]


def _exposures(
    removal: Removal, pods: Iterable[Judged], going: Set[str]
) -> Iterator[tuple[Judged, Exposure]]:
    """What each sort of pod exposes if it is stopped with no handover, along with those going."""
    context = Context(removal.drain(), removal.seen, removal.settings, removal.now)
    peers = Peers(removal.seen.leaving, going, removal.now)
    for judged in first_of_each_sort(removal.app, pods, 1):
        evicted = Judged(judged.pod, replace(judged.verdict, action=Action.EVICT))
        yield judged, exposure.of_pod(context, evicted, peers, is_deleted=True)


def _describe(
    kind: Kind, removal: Removal, exposures: list[Exposure], limit: Callable[[], Limit]
) -> str:
    app, settings = removal.app, removal.settings
    reasons = [judged.verdict.reason for judged in removal.own if never_ends(removal, judged)]
    for exposed in exposures:
        if kind is Kind.LAST_REPLICA and exposed.last_of:
            shared = app.sole_claim and f"only one node can mount its claim {app.sole_claim}"
            return _is_down(exposed) + _because(shared or exposed.no_twin)
        if kind is Kind.UNCOVERED_LAG and exposed.lag_of:
            text = f"requests to Service {exposed.lag_of} fail as a pod stops"
            return text + _because(exposed.no_unlisting)
        if kind is Kind.DIED_SERVING and exposed.serves:
            skipped = (judged.verdict.reason for judged in removal.own if not judged.blocks)
            return _dies_serving(exposed) + _because(next(skipped, ""))
        if kind is Kind.SESSION_LOST and exposed.shared_apps:
            return f"the server stops with {exposed.shared_apps} shared containers"
    if kind is Kind.SESSION_LOST and reasons:
        hold = limit().describe(settings.max_hold_in(app.key.namespace))
        return f"it never ends, so it holds the node for {hold} and is then stopped: {reasons[0]}"
    if kind is Kind.WAIT_GIVEN_UP and app.budgets:
        names = " and ".join(budget.title for budget in app.budgets)
        who = f"budgets {names} hold" if len(app.budgets) > 1 else f"budget {names} holds"
        if not (then := limit().after_budget):
            return f"{who} the node for ever, as Karpenter waits for every budget"
        return f"{who} the node for {limit().describe(settings.budget_wait or math.inf)}, {then}"
    return _IN_SHORT.get(kind, kind.value)


_IN_SHORT = {
    Kind.LAST_REPLICA: "a Service of its is down until a new pod is ready",
    Kind.UNCOVERED_LAG: "requests fail as a pod stops",
    Kind.WORK_CUT_SHORT: "its work is lost",
    Kind.WAIT_GIVEN_UP: "the drain gives up a wait, and requests may fail",
}


def _wait_for(removal: Removal, judged: Judged, limit: Callable[[], Limit]) -> str:
    """What the node is held for, where nobody can tell how long that takes."""
    settings, verdict = removal.settings, judged.verdict
    at_most = settings.max_hold_in(judged.pod.namespace)
    if verdict.is_shinyproxy_server:
        return f"the node waits for its sessions to end, for up to {limit().describe(at_most)}"
    if verdict.action is not Action.WAIT or never_ends(removal, judged):
        return ""
    if verdict.is_work and judged.pod.has_retries:
        wait = limit().describe(min(settings.job_wait, at_most))
        return (
            f"the node waits for it to finish, for up to {wait}. "
            f"If it needs longer, annotate its pods {OVERRIDE}: wait"
        )
    return (
        f"the node waits for it to end, for up to {limit().describe(at_most)}, as {verdict.reason}"
    )


def _is_down(exposed: Exposure) -> str:
    return f"{exposed.last_in} is down until a new pod is ready"


def _dies_serving(exposed: Exposure) -> str:
    return f"its pod dies with the node while Service {exposed.serves} lists it"


def _because(reason: str) -> str:
    return f", as {reason}" if reason else ""
