"""The changes that may close a gap. Each has its YAML, and the workload as it would then be."""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

from lastcall.check.app import App
from lastcall.check.budgets import SCALABLE, counted
from lastcall.check.kinds import Key
from lastcall.drain.model import marks
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods import callers
from lastcall.drain.pods.verdicts import ACCEPT_GAP, MIRROR, OVERRIDE, REPLACE
from lastcall.kube.client import Json
from lastcall.kube.containers import serves_on_for
from lastcall.kube.owners import share_of
from lastcall.settings import Settings

_TWICE = "For a moment, two then run at once"
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")


@dataclass(frozen=True)
class Change:
    text: str
    app: App  # As it would be.
    target: Key | None = None  # None: the pods of a controller that is not known.
    patch: Json | None = None  # To merge into the target. None: no YAML can say it.


def proposals(app: App, gaps: Set[Kind], settings: Settings) -> Iterator[Change]:
    """Those that may help with these gaps, the smallest first."""
    for kinds, propose in _PROPOSALS:
        if not gaps.isdisjoint(kinds):
            yield from propose(app, settings)


def acceptance(app: App) -> Change:
    why = "lastcall knows no change that closes the gap"
    if app.sole_claim:
        why = f"It cannot run twice while only one node can mount its claim {app.sole_claim}"
    return _annotate(app, ACCEPT_GAP, "true", f"{why}. If the gap is bearable, accept it")


def _recover(app: App, settings: Settings) -> Iterator[Change]:
    ready = sum(pod.ready for pod in app.pods)
    if 0 < ready < app.replicas:
        text = f"Only {ready} of its {app.replicas} replicas are ready. Get the others ready"
        yield Change(text, app.resized(app.replicas))


def _allow_successor(app: App, settings: Settings) -> Iterator[Change]:
    if any(pod.annotations.get(REPLACE, "true") != "true" for pod in app.pods):
        text = f"Let lastcall start a successor first. {_TWICE}"
        yield _annotate(app, REPLACE, "true", text)


def _allow_surge(app: App, settings: Settings) -> Iterator[Change]:
    if app.pinned_to or not any(owner.no_successor for owner in app.owners.values()):
        return
    strategy: Json = {"canary" if app.key.kind == "Rollout" else "rollingUpdate": {"maxSurge": 1}}
    if app.strategy.get("type") == "Recreate":
        strategy = {"type": "RollingUpdate"}
    owners = {
        uid: replace(owner, no_successor="", max_surge=1) for uid, owner in app.owners.items()
    }
    text = f"Allow one extra pod, so that a successor starts first. {_TWICE}"
    yield Change(text, replace(app, owners=owners), app.key, {"spec": {"strategy": strategy}})


def _unpin(app: App, settings: Settings) -> Iterator[Change]:
    if app.pinned_to and app.template:
        owners = {
            uid: replace(owner, no_successor="" if owner.max_surge else owner.no_successor)
            if app.strategy.get("type") != "Recreate"
            else owner
            for uid, owner in app.owners.items()
        }
        template = app.template | {"spec": app.template["spec"] | {"nodeName": ""}}
        unpinned = replace(app, owners=owners, template=template)
        text = "Remove nodeName, so that its pods can run on another node"
        yield _in_template(unpinned, text, {"spec": {"nodeName": None}})


def _add_replica(app: App, settings: Settings) -> Iterator[Change]:
    if app.replicas != 1 or app.sole_claim or not any(pod.ready for pod in app.pods):
        return
    text = "Run a second replica, if the app can"
    if app.autoscaler is None:
        yield Change(text, app.resized(2), app.key, {"spec": {"replicas": 2}})
        return
    spec = {"minReplicas": 2}
    if app.autoscaler["spec"].get("maxReplicas", 0) < 2:
        spec["maxReplicas"] = 2
    key = Key.of("HorizontalPodAutoscaler", app.autoscaler)
    yield Change(text, app.resized(2), key, {"spec": spec})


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
        replace(app, budgets=(counted(loosened, expected, healthy),)),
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
    written = app.template["spec"]["containers"] if app.template else app.containers
    names = {container.get("name") for container in written}
    injected = [serves_on_for(found) for found in app.containers if found["name"] not in names]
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
    """The container's preStop hook with a sleep first. None if it has one that cannot take that."""
    hook = container.get("lifecycle", {}).get("preStop", {})
    match hook.get("exec", {}).get("command"):
        case None if hook.keys() <= {"sleep"}:
            return {"sleep": {"seconds": lag}}
        case [program, _] if program.rpartition("/")[2] == "sleep" and serves_on_for(container):
            return {"exec": {"command": [program, str(lag)]}}
        case [shell, "-c", script, *rest] if shell.rpartition("/")[2] in _SHELLS:
            return {"exec": {"command": [shell, "-c", f"sleep {lag}; {script}", *rest]}}
        case [*command]:
            return {"exec": {"command": ["sh", "-c", f'sleep {lag}; exec "$@"', "sh", *command]}}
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
    model = app.pods[0]
    if not (model.is_daemon and marks.tolerates_our_taint(model) and app.template):
        return
    kept: list[Mapping[str, Any]] = []
    for toleration in app.template["spec"].get("tolerations", ()):
        if not marks.tolerates_our_taint(replace(model, tolerations=(toleration,))):
            kept.append(toleration)
        elif not toleration.get("key") and not toleration.get("effect"):
            kept.append({**toleration, "effect": "NoExecute"})
    pods = tuple(replace(pod, tolerations=tuple(kept)) for pod in app.pods)
    text = (
        f"Stop tolerating the taint {marks.TAINT['key']}, so that lastcall can evict its pods. "
        "Add each NoSchedule taint that it must tolerate by its key"
    )
    yield _in_template(replace(app, pods=pods), text, {"spec": {"tolerations": kept}})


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
        return Change(f"{text}. Have its {app.key.kind} set this on its pods", app, None, patch)
    if target.kind != "Pod":
        patch = {"spec": {"template": patch}}
    if target.kind == "CronJob":
        patch = {"spec": {"jobTemplate": patch}}
    return Change(text, app, target, patch)


_DOWN_OR_HELD = Kind.LAST_REPLICA, Kind.WAIT_GIVEN_UP
_PROPOSALS: tuple[tuple[tuple[Kind, ...], Callable[[App, Settings], Iterator[Change]]], ...] = (
    (_DOWN_OR_HELD, _recover),
    ((Kind.WAIT_GIVEN_UP,), _keep_one_budget),
    ((Kind.WAIT_GIVEN_UP,), _loosen_budget),
    ((Kind.LAST_REPLICA,), _unpin),
    ((Kind.LAST_REPLICA,), _allow_surge),
    ((Kind.LAST_REPLICA,), _allow_successor),
    (_DOWN_OR_HELD, _add_replica),
    ((Kind.UNCOVERED_LAG,), _delay_stop),
    ((Kind.DIED_SERVING, Kind.SESSION_LOST), _let_evict),
    ((Kind.DIED_SERVING,), _narrow_tolerations),
    ((Kind.WORK_CUT_SHORT,), _await_work),
)
