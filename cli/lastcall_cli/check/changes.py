"""The changes that may close a gap. Each has its YAML, and the workload as it would then be."""

import math
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

from lastcall.drain.model import marks
from lastcall.drain.model.observed import share_of
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods import callers
from lastcall.drain.pods.verdicts import ACCEPT_GAP, MIRROR, OVERRIDE
from lastcall.kube.client import Json
from lastcall.kube.containers import serves_on_for
from lastcall.kube.owners import HOST_LABEL, PINNED
from lastcall.settings import Settings
from lastcall_cli.check.app import App
from lastcall_cli.check.costs import NO_PROBE, STATE_LOST
from lastcall_cli.check.kinds import SCALABLE, Key

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")


@dataclass(frozen=True)
class Change:
    text: str
    app: App  # As it would be.
    target: Key | None = None  # None: the pods of a controller that is not known.
    patch: Json | None = None  # To merge into the target. None: no YAML can say it.
    restarts: bool = False  # It changes the pod template.


def proposals(app: App, gaps: Set[str], settings: Settings) -> Iterator[Change]:
    """Those that may help with these gaps, the smallest first."""
    for kinds, propose in _PROPOSALS:
        if not gaps.isdisjoint(kinds):
            yield from propose(app, settings)


def acceptance(app: App, gaps: Set[str]) -> Change:
    """Accepting the gaps, with why more replicas are not advised."""
    why = "lastcall knows no safe change that closes the gap"
    if Kind.LAST_REPLICA in gaps and (harm := _harm_of_second_replica(app)):
        why = f"Do not just add a replica: {harm}. If its chart has an HA mode, use that"
    return _annotate(app, ACCEPT_GAP, "true", f"{why}. If the gap is bearable, accept it")


def _harm_of_second_replica(app: App) -> str:
    if app.sole_claim:
        return f"only one node can mount its claim {app.sole_claim}"
    if app.replicas != 1 or app.may_run_twice:
        return ""
    if app.spec.has_disk or app.spec.data_store:
        return "that would start empty, and the Service would split the writes between the two"
    return "nothing in its manifests shows that two may run at once"


def _recover(app: App, settings: Settings) -> Iterator[Change]:
    ready = sum(pod.ready for pod in app.pods)
    if 0 < ready < app.replicas:
        text = f"Only {ready} of its {app.replicas} replicas are ready. Get the others ready"
        yield Change(text, app.resized(app.replicas))


def _unpin(app: App, settings: Settings) -> Iterator[Change]:
    """Not for a pod that may be there for the node's files, or for the node's local volume."""
    if not (app.pinned_to and app.template) or app.spec.uses_host_files or app.spec.has_disk:
        return
    spec = app.template["spec"]
    patch: Json = {"nodeName": None} if "nodeName" in spec else {}
    if HOST_LABEL in spec.get("nodeSelector", {}):
        patch["nodeSelector"] = {HOST_LABEL: None}
    owners = {
        uid: replace(owner, no_successor=owner.no_successor.replace(PINNED, ""))
        for uid, owner in app.owners.items()
    }
    free = app.template | {"spec": spec | {"nodeName": "", "nodeSelector": {}, "affinity": {}}}
    unpinned = replace(app, owners=owners, template=free)
    text = f"Remove what ties its pods to node {app.pinned_to}, so that they can run on another"
    yield _in_template(unpinned, text, {"spec": patch}) if patch else Change(text, unpinned)


def _add_replica(app: App, settings: Settings) -> Iterator[Change]:
    if app.replicas != 1 or not app.may_run_twice or not any(pod.ready for pod in app.pods):
        return
    target, field = app.key, "replicas"
    text = "Run a second replica. Its own rollouts run two at once already"
    if app.autoscaler:
        target, text = app.autoscaler.key, "Keep two replicas. Its autoscaler allows that already"
        field = "minReplicaCount" if target.kind == "ScaledObject" else "minReplicas"
    if app.autoscaler is None or app.autoscaler.most > 1:
        yield Change(text, app.resized(2), target, {"spec": {field: 2}})


def _loosen_budget(app: App, settings: Settings) -> Iterator[Change]:
    if len(app.budgets) != 1:
        return
    (budget,) = app.budgets
    spec: dict[str, Any] = {"maxUnavailable": 1, "minAvailable": None}
    expected = max(budget.expected_pods, app.replicas)
    if any(pod.owner_kind not in SCALABLE for pod in app.pods):
        # Only a whole number of pods works where no owner says how many there should be.
        expected = max(budget.healthy, sum(pod.ready for pod in app.pods))
        spec = {"minAvailable": max(0, expected - 1), "maxUnavailable": None}
    elif share_of(budget.max_unavailable or 0, expected) and not budget.sync_failure:
        return  # It is as loose as that already.
    loosened = replace(
        budget,
        min_available=spec["minAvailable"],
        max_unavailable=spec["maxUnavailable"],
        sync_failure=None,
    )
    healthy = max(budget.healthy, sum(pod.ready and budget.covers(pod) for pod in app.pods))
    had = {"minAvailable": budget.min_available, "maxUnavailable": budget.max_unavailable}
    yield Change(
        f"Let budget {budget.title} allow one disruption",
        replace(app, budgets=(loosened.counted(expected, healthy),)),
        Key("PodDisruptionBudget", budget.namespace, budget.name),
        {"spec": {key: value for key, value in spec.items() if (value, had[key]) != (None, None)}},
    )


def _keep_one_budget(app: App, settings: Settings) -> Iterator[Change]:
    if len(app.budgets) > 1:
        kept = max(app.budgets, key=lambda budget: len(budget.selector.requirements))
        others = " and ".join(budget.title for budget in app.budgets if budget is not kept)
        text = (
            "Kubernetes evicts no pod that has several budgets. "
            f"Keep {kept.title}, and delete {others} or narrow the selector"
        )
        yield Change(text, replace(app, budgets=(kept,)))


def _delay_stop(app: App, settings: Settings) -> Iterator[Change]:
    """A preStop sleep, for each lag that there is. A container that was injected cannot get one."""
    if any(service.lists_unready and not service.headless for service in app.services):
        return  # Such a Service sends the pod requests all through its preStop hook.
    running = [{"name": one.name, "lifecycle": one.lifecycle} for one in app.spec.containers]
    written = app.template["spec"]["containers"] if app.template else running
    names = {container.get("name") for container in written}
    injected = [serves_on_for(found) for found in running if found["name"] not in names]
    lags = {settings.endpoint_lag, *(callers.group_lag(group, settings) for group in app.ip_groups)}
    before = min(pod.pre_stop for pod in app.pods)
    for lag in sorted(math.ceil(lag) for lag in lags if before < lag <= min(injected, default=lag)):
        short = [container for container in written if serves_on_for(container) < lag]
        hooks = [_delayed(container, lag) for container in short]
        if not all(hooks):
            return
        grace = math.ceil(max(pod.grace - pod.pre_stop for pod in app.pods) + lag)
        containers = [
            {"name": container.get("name"), "lifecycle": {"preStop": hook}}
            for container, hook in zip(short, hooks, strict=True)
        ]
        spec = {"terminationGracePeriodSeconds": grace}
        pods = tuple(replace(pod, pre_stop=lag, grace=grace) for pod in app.pods)
        text = f"Have it serve on for {lag}s once it is told to stop"
        patch = {"spec": spec | ({"containers": containers} if containers else {})}
        yield _in_template(replace(app, pods=pods), text, patch)


def _delayed(container: Json, lag: int) -> Json | None:
    """The container's preStop hook with a sleep first.

    None if that would need a shell, and nothing shows that the image has one.
    """
    hook = container.get("lifecycle", {}).get("preStop", {})
    match hook.get("exec", {}).get("command"):
        case None if hook.keys() <= {"sleep"}:
            return {"sleep": {"seconds": lag}}
        case [program, _] if program.rpartition("/")[2] == "sleep" and serves_on_for(container):
            return {"exec": {"command": [program, str(lag)]}}
        case [shell, "-c", script, *rest] if shell.rpartition("/")[2] in _SHELLS:
            return {"exec": {"command": [shell, "-c", f"sleep {lag}; {script}", *rest]}}
    return None


def _let_evict(app: App, settings: Settings) -> Iterator[Change]:
    pod = app.pods[0]
    if MIRROR in pod.annotations or (pod.is_daemon and marks.tolerates_our_taint(pod)):
        return
    text = "Let lastcall evict its pods"
    if pod.owner_kind is None:
        text = "Run it under a Deployment. Or, if it may be lost, let lastcall evict it"
    yield _annotate(app, OVERRIDE, "evict", text)


def _narrow_tolerations(app: App, settings: Settings) -> Iterator[Change]:
    """No YAML is given, as a daemon would leave each node whose taint the YAML did not name."""
    if app.pods[0].is_daemon and marks.tolerates_our_taint(app.pods[0]):
        text = (
            "List by key each taint that it must tolerate, or it leaves the nodes with that taint. "
            f"Then remove the toleration that covers {marks.TAINT['key']}"
        )
        yield Change(
            text, replace(app, pods=tuple(replace(pod, tolerations=()) for pod in app.pods))
        )


def _add_probe(app: App, settings: Settings) -> Iterator[Change]:
    """With several ports, a probe could wait for ever for one that the app does not open."""
    container = app.spec.unprobed(app.target_ports)
    assert container is not None
    probed = tuple(replace(one, has_probe=True) for one in app.spec.containers)
    changed = replace(app, spec=replace(app.spec, containers=probed))
    text = f"Give container {container.name} a readiness probe"
    if len(app.target_ports) == 1 and len(probed) == 1:
        probe = {"tcpSocket": {"port": min(app.target_ports)}, "periodSeconds": 2}
        patch = {"spec": {"containers": [{"name": container.name, "readinessProbe": probe}]}}
        yield _in_template(changed, text, patch)
    else:
        yield Change(f"{text}, on a port that it always opens", changed)


def _add_disk(app: App, settings: Settings) -> Iterator[Change]:
    """Only the app's owner can move the data, and a disk gives the pod a gap that lastcall hid."""
    text = (
        "Back its data up, since any restart loses that. Then give it a PersistentVolumeClaim, "
        "as its chart's persistence option does, and the strategy Recreate. It is then down "
        "while it moves. If the data may be lost, waive this"
    )
    yield Change(text, replace(app, spec=replace(app.spec, has_disk=True)))


def _await_work(app: App, settings: Settings) -> Iterator[Change]:
    yield _annotate(app, OVERRIDE, "wait", "Have the node wait for its work")


def _annotate(app: App, key: str, value: str, text: str) -> Change:
    pods = tuple(replace(pod, annotations={**pod.annotations, key: value}) for pod in app.pods)
    patch = {"metadata": {"annotations": {key: value}}}
    return _in_template(replace(app, pods=pods), text, patch)


def _in_template(app: App, text: str, patch: Json) -> Change:
    """Takes a patch of a pod."""
    target = app.template_in
    if target is None:
        return Change(
            f"{text}. Have its {app.key.kind} set this on its pods", app, None, patch, True
        )
    if target.kind != "Pod":
        patch = {"spec": {"template": patch}}
    if target.kind == "CronJob":
        patch = {"spec": {"jobTemplate": patch}}
    return Change(text, app, target, patch, restarts=True)


_DOWN_OR_HELD = Kind.LAST_REPLICA, Kind.WAIT_GIVEN_UP
_PROPOSALS: tuple[tuple[tuple[str, ...], Callable[[App, Settings], Iterator[Change]]], ...] = (
    ((STATE_LOST,), _add_disk),
    (_DOWN_OR_HELD, _recover),
    ((Kind.WAIT_GIVEN_UP,), _keep_one_budget),
    ((Kind.WAIT_GIVEN_UP,), _loosen_budget),
    ((Kind.LAST_REPLICA,), _unpin),
    (_DOWN_OR_HELD, _add_replica),
    ((Kind.UNCOVERED_LAG,), _delay_stop),
    ((Kind.DIED_SERVING, Kind.SESSION_LOST), _let_evict),
    ((Kind.DIED_SERVING,), _narrow_tolerations),
    ((Kind.WORK_CUT_SHORT,), _await_work),
    ((NO_PROBE,), _add_probe),
)
