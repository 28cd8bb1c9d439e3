"""Finds the fewest changes to a workload that close its gaps.

Each function in `_PROPOSALS` proposes a fix, where the manifests show that the fix is safe. A fix
comes with its YAML, and with a copy of the workload as it would then be. The search checks that
copy again, so a remedy is given only if the drain's own rules find that it works.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from lastcall.drain.model import marks
from lastcall.drain.model.observed import share_of
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods.verdicts import ACCEPT_GAP, MIRROR, OVERRIDE, REPLACE
from lastcall.kube.pod_manifests import serves_on_for
from lastcall.kube.workloads import HOST_LABEL, PINNED
from lastcall.type_aliases import Json
from lastcall_cli.check.app import App
from lastcall_cli.check.costs import NO_PROBE, STATE_LOST, sole_claim_problem
from lastcall_cli.check.kinds import API_VERSIONS, MINIMUM_FIELDS, SCALABLE, Key

# The kinds of gap that the pod annotation lastcall/accept-gap can accept.
ACCEPTABLE = {Kind.LAST_REPLICA, Kind.UNCOVERED_LAG, Kind.DIED_SERVING}
_MOST_FIXES = 4
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")


class Remedy(NamedTuple):
    """What to do about a workload's gaps, in words and as patches for its manifests."""

    steps: Sequence[str]
    patches: Sequence[Json] = ()  # One for each object to change. Each names its object.
    accepts: bool = False  # The last step accepts a gap that the other steps leave open.


class _Fix(NamedTuple):
    """One change that may close a gap."""

    text: str
    app: App  # The workload as it would be afterwards.
    target: Key | None = None  # The object to patch. None: the pods of an unknown controller.
    patch: Json | None = None  # None: the change cannot be written as YAML.
    restarts: bool = False  # It changes the pod template.


def find_remedy(app: App, gaps: Set[str], gaps_of: Callable[[App], Set[str]]) -> Remedy | None:
    """The fewest fixes after which `gaps_of` finds no gap. The search is breadth-first.

    If there are none, the remedy ends in accepting the gaps. None if that is not possible either.
    """
    queue = deque[tuple[list[_Fix], App, Set[str]]]([([], app, gaps)])
    tried = set()
    last_resort = None
    while queue:
        earlier, changed, gaps = queue.popleft()
        if last_resort is None and gaps <= ACCEPTABLE:
            last_resort = _as_remedy(app, [*earlier, _accept(changed, gaps)])._replace(accepts=True)
        proposals = (propose(changed) for propose, kinds in _PROPOSALS if gaps & kinds)
        for fix in chain(*proposals):
            fixes = [*earlier, fix]
            if (texts := frozenset(step.text for step in fixes)) in tried:
                continue
            tried.add(texts)
            if not (left := gaps_of(fix.app)):
                return _as_remedy(app, fixes)
            if len(fixes) < _MOST_FIXES:
                queue.append((fixes, fix.app, left))
    return last_resort


def _as_remedy(app: App, fixes: Sequence[_Fix]) -> Remedy:
    """Collects the fixes' texts, and merges their patches into one for each object.

    A patch of the pod template is left out if the restart that it causes would lose data."""
    spec = app.spec
    steps = [fix.text for fix in fixes]
    may_lose_data = (spec.data_store or spec.scratch_data) and not (spec.has_disk or spec.is_cache)
    if may_lose_data and any(fix.restarts for fix in fixes):
        fixes = [fix for fix in fixes if not fix.restarts]
        steps.append(
            "A change to its pod template restarts it without its data, so no YAML is given for "
            "that. A waiver restarts nothing"
        )
    patches: dict[Key | None, Json] = {}
    for fix in fixes:
        if fix.patch:
            so_far = patches.get(fix.target) or _header(app, fix.target)
            patches[fix.target] = _merged(so_far, fix.patch)
    return Remedy(steps, list(patches.values()))


def _header(app: App, key: Key | None) -> Json:
    """The start of a patch, which names its object as the object's own manifest does."""
    if key is None:
        return {}
    metadata = {"name": key.name}
    if key not in app.inventory.without_namespace:
        metadata["namespace"] = key.namespace
    return {"apiVersion": API_VERSIONS[key.kind], "kind": key.kind, "metadata": metadata}


def _merged(first: Json, second: Json) -> Json:
    return first | {
        key: _merged(first[key], value) if isinstance(first.get(key), dict) else value
        for key, value in second.items()
    }


def _accept(app: App, gaps: Set[str]) -> _Fix:
    """The annotation that accepts the gaps, with why another replica is not advised."""
    why = "lastcall knows no safe change that closes the gap"
    if Kind.LAST_REPLICA in gaps and (harm := _harm_of_second_replica(app)):
        why = f"Do not just add a replica, because {harm}. If its chart has an HA mode, use that"
    return _annotate(app, ACCEPT_GAP, "true", f"{why}. If you can live with the gap, accept it")


def _harm_of_second_replica(app: App) -> str:
    """Why a second replica of a single pod may be unsafe. Empty if its manifests show it safe."""
    if app.sole_claim or app.replicas != 1:
        return sole_claim_problem(app)
    surges = any(owner.max_surge and not owner.no_successor for owner in app.owners.values())
    scales_up = app.autoscaler and app.autoscaler.maximum > 1
    is_allowed = all(pod.annotations.get(REPLACE, "true") == "true" for pod in app.pods)
    if is_allowed and (scales_up or (surges and not app.spec.data_store)):
        return ""
    if app.spec.has_disk or app.spec.data_store:
        return "it would start empty, and the Service would split the writes between the two"
    return "nothing in its manifests shows that two pods may run at once"


def _recover(app: App) -> Iterator[_Fix]:
    if 0 < (ready := len(app.ready_pods)) < app.replicas:
        text = f"Only {ready} of its {app.replicas} replicas are ready. Get the others ready"
        yield _Fix(text, app.resized(app.replicas))


def _unpin(app: App) -> Iterator[_Fix]:
    """Frees the pods from their one node, unless they may need that node's files or disk."""
    if not app.pinned_to or app.spec.uses_host_files or app.spec.has_disk:
        return
    spec = app.template["spec"]
    patch: Json = {"nodeName": None} if "nodeName" in spec else {}
    if HOST_LABEL in spec.get("nodeSelector", {}):
        patch["nodeSelector"] = {HOST_LABEL: None}
    owners = {
        uid: replace(owner, no_successor=owner.no_successor.replace(PINNED, ""))
        for uid, owner in app.owners.items()
    }
    template = app.template | {"spec": {"containers": spec["containers"]}}
    unpinned = replace(app, owners=owners, template=template)
    text = f"Remove what ties its pods to node {app.pinned_to}, so that they can run on another"
    yield _in_template(unpinned, text, {"spec": patch}) if patch else _Fix(text, unpinned)


def _add_replica(app: App) -> Iterator[_Fix]:
    if app.replicas != 1 or _harm_of_second_replica(app) or not app.ready_pods:
        return
    if app.autoscaler is None:
        text = "Run a second replica. Its own rollouts already run two pods at once"
        yield _Fix(text, app.resized(2), app.key, {"spec": {"replicas": 2}})
    elif app.autoscaler.maximum > 1:
        key = app.autoscaler.key
        text = "Keep two replicas at all times. Its autoscaler already allows that many"
        yield _Fix(text, app.resized(2), key, {"spec": {MINIMUM_FIELDS[key.kind]: 2}})


def _loosen_budget(app: App) -> Iterator[_Fix]:
    if len(app.budgets) != 1:
        return
    (budget,) = app.budgets
    expected = max(budget.expected_pods, app.replicas)
    spec: Json = {"maxUnavailable": 1}
    loosened = replace(budget, min_available=None, max_unavailable=1, sync_failure=None)
    healthy = max(budget.healthy, sum(map(budget.covers, app.ready_pods)))
    covered = app.inventory.covered[budget.title]  # Other workloads may share the budget.
    if any(pod.owner_kind not in SCALABLE for pod in covered):
        # Only a whole minAvailable works where no owner says how many pods there should be.
        expected = healthy = max(healthy, sum(pod.ready for pod in covered))
        loosened = replace(loosened, min_available=max(0, expected - 1), max_unavailable=None)
        spec = {"minAvailable": loosened.min_available}
    elif share_of(budget.max_unavailable or 0, expected) and not budget.sync_failure:
        return  # It allows one disruption already.
    if budget.min_available is not None:
        spec.setdefault("minAvailable", None)
    if budget.max_unavailable is not None:
        spec.setdefault("maxUnavailable", None)
    yield _Fix(
        f"Let PodDisruptionBudget {budget.title} allow one disruption",
        replace(app, budgets=(loosened.counted(expected, healthy),)),
        Key("PodDisruptionBudget", budget.namespace, budget.name),
        {"spec": spec},
    )


def _keep_one_budget(app: App) -> Iterator[_Fix]:
    if len(app.budgets) > 1:
        kept = max(app.budgets, key=lambda budget: len(budget.selector.requirements))
        others = " and ".join(budget.title for budget in app.budgets if budget is not kept)
        text = (
            "Kubernetes cannot evict a pod that has several PodDisruptionBudgets. "
            f"Keep {kept.title}, and delete {others} or narrow the selector"
        )
        yield _Fix(text, replace(app, budgets=(kept,)))


def _delay_stop(app: App) -> Iterator[_Fix]:
    """Proposes a preStop sleep for each time that requests may still arrive, the shortest first.

    An injected container cannot be given a hook, so no sleep is longer than that container's own.
    """
    if any(service.lists_unready and not service.headless for service in app.services):
        return  # Such a Service sends the pod requests all through its preStop hook.
    running = [container._asdict() for container in app.spec.containers]
    written = app.template["spec"]["containers"] if app.template else running
    names = {container["name"] for container in written}
    injected = (container for container in running if container["name"] not in names)
    longest = min(map(serves_on_for, injected), default=math.inf)
    present = min(pod.pre_stop for pod in app.pods)
    for lag in sorted(math.ceil(lag) for lag in app.lags if present < lag <= longest):
        containers = []
        for container in written:
            if serves_on_for(container) < lag:
                if not (hook := _with_sleep(container, lag)):
                    return
                containers.append({"name": container["name"], "lifecycle": {"preStop": hook}})
        grace = math.ceil(max(pod.grace - pod.pre_stop for pod in app.pods) + lag)
        spec: Json = {"terminationGracePeriodSeconds": grace}
        if containers:
            spec["containers"] = containers
        text = f"Give its pods a preStop sleep, so that they serve on for {lag}s when told to stop"
        yield _in_template(_with_pods(app, pre_stop=lag, grace=grace), text, {"spec": spec})


def _with_sleep(container: Json, seconds: int) -> Json | None:
    """The container's preStop hook with a sleep at its start.

    None if that would need a shell, and nothing shows that the image has one.
    """
    hook = container.get("lifecycle", {}).get("preStop", {})
    match hook.get("exec", {}).get("command"):
        case None if hook.keys() <= {"sleep"}:
            return {"sleep": {"seconds": seconds}}
        case [program, _] if program.rpartition("/")[2] == "sleep" and serves_on_for(container):
            return {"exec": {"command": [program, str(seconds)]}}
        case [shell, "-c", script, *rest] if shell.rpartition("/")[2] in _SHELLS:
            return {"exec": {"command": [shell, "-c", f"sleep {seconds}; {script}", *rest]}}
    return None


def _let_evict(app: App) -> Iterator[_Fix]:
    """Proposes what lets lastcall evict pods that it would skip or wait for."""
    pod = app.pods[0]
    if MIRROR in pod.annotations or (pod.is_daemon and marks.tolerates(pod, marks.TAINT)):
        return
    text = "Let lastcall evict the workload's pods"
    if pod.owner_kind is None:
        text = "Run the pod under a Deployment. Or, if it may be lost, let lastcall evict it"
    yield _annotate(app, OVERRIDE, "evict", text)


def _narrow_tolerations(app: App) -> Iterator[_Fix]:
    """Proposes that a DaemonSet stop tolerating lastcall's taint.

    No YAML is given, because the DaemonSet would leave each node whose taint the YAML left out.
    """
    pod = app.pods[0]
    if pod.is_daemon and marks.tolerates(pod, marks.TAINT):
        text = (
            "List by key each taint that the DaemonSet must tolerate, or it will leave the nodes "
            f"with that taint. Then remove the toleration that covers {marks.TAINT['key']}"
        )
        yield _Fix(text, _with_pods(app, tolerations=()))


def _add_probe(app: App) -> Iterator[_Fix]:
    """Proposes a readiness probe, with YAML only for one container that has one port.

    With several ports, the probe could wait for ever for a port that the app does not open.
    """
    unprobed = app.spec.unprobed(app.target_ports)
    assert unprobed is not None
    probed = replace(app, target_ports=frozenset())  # Only the search for this gap reads them.
    text = f"Give container {unprobed.name} a readiness probe"
    if len(app.target_ports) == len(app.spec.containers) == 1:
        probe = {"tcpSocket": {"port": min(app.target_ports)}, "periodSeconds": 2}
        patch = {"spec": {"containers": [{"name": unprobed.name, "readinessProbe": probe}]}}
        yield _in_template(probed, text, patch)
    else:
        yield _Fix(f"{text}, on a port that it always opens", probed)


def _add_disk(app: App) -> Iterator[_Fix]:
    """Proposes a persistent volume. It has no YAML, because someone must first move the data."""
    text = (
        "Back its data up, because any restart loses the data. Then give it a "
        "PersistentVolumeClaim, as its chart's persistence option does, and the strategy Recreate. "
        "It will then be down while it moves. If the data may be lost, waive this gap"
    )
    yield _Fix(text, replace(app, spec=replace(app.spec, has_disk=True)))


def _await_work(app: App) -> Iterator[_Fix]:
    yield _annotate(app, OVERRIDE, "wait", "Have the node wait until its pods have finished")


def _with_pods(app: App, **changes: Any) -> App:
    """A copy of the workload with the same fields changed in every pod."""
    return replace(app, pods=tuple(replace(pod, **changes) for pod in app.pods))


def _annotate(app: App, key: str, value: str, text: str) -> _Fix:
    pods = tuple(replace(pod, annotations={**pod.annotations, key: value}) for pod in app.pods)
    return _in_template(replace(app, pods=pods), text, {"metadata": {"annotations": {key: value}}})


def _in_template(app: App, text: str, patch: Json) -> _Fix:
    """Turns the patch of a pod into a fix of the object that has the workload's pod template."""
    target = app.inventory.template_holder(app.key)
    if target.kind != "Pod":
        if not app.template:
            text += f". Have its {app.key.kind} set this on its pods"
            return _Fix(text, app, None, patch, restarts=True)
        patch = {"spec": {"template": patch}}
    if target.kind == "CronJob":
        patch = {"spec": {"jobTemplate": patch}}
    return _Fix(text, app, target, patch, restarts=True)


# Each with the kinds of gap that it may close. The smallest change comes first.
_PROPOSALS: list[tuple[Callable[[App], Iterator[_Fix]], Set[str]]] = [
    (_add_disk, {STATE_LOST}),
    (_recover, {Kind.LAST_REPLICA, Kind.WAIT_GIVEN_UP}),
    (_keep_one_budget, {Kind.WAIT_GIVEN_UP}),
    (_loosen_budget, {Kind.WAIT_GIVEN_UP}),
    (_unpin, {Kind.LAST_REPLICA}),
    (_add_replica, {Kind.LAST_REPLICA, Kind.WAIT_GIVEN_UP}),
    (_delay_stop, {Kind.UNCOVERED_LAG}),
    (_let_evict, {Kind.DIED_SERVING, Kind.SESSION_LOST}),
    (_narrow_tolerations, {Kind.DIED_SERVING}),
    (_await_work, {Kind.WORK_CUT_SHORT}),
    (_add_probe, {NO_PROBE}),
]
