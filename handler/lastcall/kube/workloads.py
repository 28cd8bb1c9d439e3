"""What owns pods and protects them: ReplicaSets, StatefulSets, Deployments, Jobs and budgets."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lastcall.drain.model.observed import Budget, Workload, share_of
from lastcall.drain.pods.verdicts import endless_marks
from lastcall.kube.client import Kube, conditions_of, is_true, names_of, path
from lastcall.label_selectors import Selector, from_manifest
from lastcall.type_aliases import Json

KINDS = ("ReplicaSet", "StatefulSet")  # That own pods.
_SURGING = {("apps/v1", "Deployment"), ("argoproj.io/v1alpha1", "Rollout")}
_USUAL_STEP = "25%"
PINNED = "its template names its node"
HOST_LABEL = "kubernetes.io/hostname"
# The annotations that make a Job or a pod an uninstall hook, with a pattern for their values.
UNINSTALL_HOOKS = {
    "helm.sh/hook": "(pre|post)-delete",
    "argocd.argoproj.io/hook": "(Pre|Post)Delete",
}
_USUAL_RETRIES = 6


@dataclass(frozen=True)
class PodOwner:
    """A ReplicaSet or a StatefulSet: its workload, its selector, and its template's annotations."""

    workload: Workload  # Without its pods.
    selector: Selector
    template_marks: frozenset[str]


def get_owner(kube: Kube, kind: str, namespace: str, name: str) -> PodOwner | None:
    """Reads a ReplicaSet or a StatefulSet. None if that owner is gone."""
    found = kube.get(path("/apis/apps/v1/namespaces", namespace, f"{kind.lower()}s", name))
    return None if found is None else parse_owner(kind, found)


def parse_owner(kind: str, manifest: Json) -> PodOwner:
    spec, replicas = manifest["spec"], _replicas(manifest)
    template = spec["template"].get("metadata", {})
    steps = spec.get("updateStrategy", {}).get("rollingUpdate", {})
    failure = conditions_of(manifest)["ReplicaFailure"]
    why = failure.get("message", "it is not allowed to create pods")
    # Any other failure, such as a webhook that cannot be called, may end at any moment.
    is_forbidden = failure.get("reason") == "FailedCreate" and re.search(
        "forbidden|denied|invalid", why
    )
    above = (
        reference
        for reference in manifest["metadata"].get("ownerReferences", [])
        if (reference["apiVersion"], reference["kind"]) in _SURGING and kind == "ReplicaSet"
    )
    workload = Workload(
        kind,
        *names_of(manifest),
        replicas=replicas,
        template_labels=template.get("labels", {}),
        max_unavailable=max(1, int(share_of(steps.get("maxUnavailable", 1), replicas))),
        min_ready=spec.get("minReadySeconds", 0),
        reference=next(above, None),
        no_successor=PINNED if pinned_node(spec["template"]["spec"]) else "",
        failure=why if is_forbidden else "",
    )
    marks = endless_marks(template.get("annotations", {}))
    return PodOwner(workload, from_manifest(spec["selector"]), marks)


def pinned_node(pod_spec: Json) -> str:
    """The only node on which a pod with this spec can run. Empty if the pod has a choice."""
    allowed = required_values(pod_spec, (HOST_LABEL, "metadata.name"))
    return str(pod_spec.get("nodeName") or (min(allowed) if len(allowed) == 1 else ""))


def required_values(pod_spec: Json, keys: Sequence[str]) -> set[str]:
    """The values that a pod's node selector or required affinity allows for these keys of a Node.

    Empty if the pod does not restrict those keys.
    """
    if selected := {pod_spec.get("nodeSelector", {}).get(key, "") for key in keys} - {""}:
        return selected
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    by_term = [
        {
            value
            for rule in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
            if rule["key"] in keys and rule["operator"] == "In"
            for value in rule.get("values", ())
        }
        for term in required.get("nodeSelectorTerms", ())
    ]
    return set[str]().union(*by_term) if all(by_term) else set()


def get_above(kube: Kube, namespace: str, reference: Mapping[str, str]) -> Json:
    """The replicas, selector and strategy of the Deployment or Argo Rollout that owns a ReplicaSet.

    Empty if that owner does not exist.
    """
    plural = f"{reference['kind'].lower()}s"
    url = path(f"/apis/{reference['apiVersion']}/namespaces", namespace, plural, reference["name"])
    found = kube.get_if_installed(url)
    return {} if found is None else parse_above(found)


def parse_above(found: Json) -> Json:
    spec = found.get("spec", {})
    return {"replicas": _replicas(found)} | {key: spec.get(key) for key in ("selector", "strategy")}


def under(replica_set: PodOwner, above: Json) -> PodOwner:
    """The ReplicaSet's workload, widened to the Deployment or Argo Rollout that owns it.

    A Deployment's ReplicaSets count as one workload. A Rollout's count apart, because each version
    has its own Services.
    """
    workload, strategy = replica_set.workload, above.get("strategy") or {}
    assert workload.reference is not None
    kind, name = workload.reference["kind"], workload.reference["name"]
    selector, replicas = replica_set.selector, workload.replicas
    if kind == "Deployment" and not above:
        return replace(replica_set, workload=replace(workload, reference=None))
    if kind == "Deployment":
        selector, replicas = from_manifest(above["selector"]), above["replicas"]
    steps = strategy.get("rollingUpdate") or strategy.get("canary") or {}
    surge = math.ceil(share_of(steps.get("maxSurge", _USUAL_STEP), replicas))
    no_successor = workload.no_successor if surge else f"its {kind} has maxSurge: 0"
    workload = replace(
        workload,
        kind=kind,
        name=name,
        replicas=replicas,
        max_surge=surge,
        max_unavailable=max(1, int(share_of(steps.get("maxUnavailable", _USUAL_STEP), replicas))),
        no_successor="its Deployment has the strategy Recreate"
        if strategy.get("type") == "Recreate"
        else no_successor,
    )
    return replace(replica_set, workload=workload, selector=selector)


def _replicas(owner: Json) -> int:
    wanted: int = owner.get("spec", {}).get("replicas", 1)
    return 0 if "deletionTimestamp" in owner["metadata"] else wanted


@dataclass(frozen=True)
class Job:
    """What the rules need to know of a Job."""

    is_uninstall_hook: bool = False
    has_retries: bool = False


def get_job(kube: Kube, namespace: str, name: str) -> Job | None:
    found = kube.get(path("/apis/batch/v1/namespaces", namespace, "jobs", name))
    return None if found is None else parse_job(found)


def unfinished_jobs(kube: Kube) -> dict[str, Job]:
    """The cluster's Jobs that have neither completed nor failed, by UID."""
    return {
        job["metadata"]["uid"]: parse_job(job)
        for job in kube.list("/apis/batch/v1/jobs")
        if not (is_true(job, "Complete") or is_true(job, "Failed"))
    }


def parse_job(job: Json) -> Job:
    annotations = job["metadata"].get("annotations", {})
    is_hook = any(
        re.search(pattern, annotations.get(key, "")) for key, pattern in UNINSTALL_HOOKS.items()
    )
    return Job(is_hook, _has_retries(job["spec"], job.get("status", {})))


def _has_retries(spec: Json, status: Json) -> bool:
    """Whether the Job would go on if all its running pods were evicted. They may share a node."""
    for rule in spec.get("podFailurePolicy", {}).get("rules", []):
        if any(
            condition.get("type") == "DisruptionTarget"
            for condition in rule.get("onPodConditions") or []
        ):
            if rule.get("action") != "Count":
                return bool(rule.get("action") == "Ignore")
        elif rule.get("action") in ("FailJob", "FailIndex"):
            return False  # The exit code of an evicted pod may match it.
    failures = status.get("failed", 0) + max(1, status.get("active", 0))
    if "backoffLimitPerIndex" in spec:
        return bool(spec["backoffLimitPerIndex"] > status.get("failed", 0))
    return bool(failures <= spec.get("backoffLimit", _USUAL_RETRIES))


def list_budgets(kube: Kube, namespace: str | None = None) -> list[Budget]:
    """The PodDisruptionBudgets of a namespace, or of the whole cluster, that can cover a pod."""
    within = ("namespaces", namespace) if namespace else ()
    listed = kube.list(path("/apis/policy/v1", *within, "poddisruptionbudgets"))
    return list(filter(None, map(parse_budget, listed)))


def parse_budget(budget: Json) -> Budget | None:
    """Reads a PodDisruptionBudget. None if it has no selector, and so covers no pod."""
    spec, status = budget["spec"], budget.get("status", {})
    if spec.get("selector") is None:
        return None
    allowed = conditions_of(budget)["DisruptionAllowed"]
    return Budget(
        *names_of(budget),
        selector=from_manifest(spec["selector"]),
        min_available=spec.get("minAvailable"),
        max_unavailable=spec.get("maxUnavailable"),
        allowed=status.get("disruptionsAllowed", 0),
        healthy=status.get("currentHealthy", 0),
        needed=status.get("desiredHealthy", 0),
        expected_pods=status.get("expectedPods", 0),
        evicts_unready=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        sync_failure=allowed["message"] if allowed.get("reason") == "SyncFailed" else None,
    )
