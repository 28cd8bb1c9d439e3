"""ReplicaSets, StatefulSets and what owns those, as far as their pods' fate depends on them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lastcall.drain.model.observed import Workload, share_of
from lastcall.drain.pods.verdicts import endless_marks
from lastcall.kube.client import Json, Kube, path
from lastcall.label_selectors import Selector, from_manifest

KINDS = ("ReplicaSet", "StatefulSet")  # That own pods.
_SURGING = {("apps/v1", "Deployment"), ("argoproj.io/v1alpha1", "Rollout")}
_USUAL_STEP = "25%"
PINNED = "its template names its node"
HOST_LABEL = "kubernetes.io/hostname"


@dataclass(frozen=True)
class PodOwner:
    workload: Workload  # Without its pods.
    selector: Selector
    template_marks: frozenset[str]


def get_owner(kube: Kube, kind: str, namespace: str, name: str) -> PodOwner | None:
    """Reads a ReplicaSet or a StatefulSet. None if it is gone."""
    found = kube.get(path("/apis/apps/v1/namespaces", namespace, f"{kind.lower()}s", name))
    return None if found is None else parse_owner(kind, found)


def parse_owner(kind: str, found: Json) -> PodOwner:
    namespace, name = found["metadata"]["namespace"], found["metadata"]["name"]
    spec, replicas = found["spec"], _replicas(found)
    template = spec["template"].get("metadata", {})
    steps = spec.get("updateStrategy", {}).get("rollingUpdate", {})
    failures = (
        condition.get("message", "it cannot make pods")
        for condition in found.get("status", {}).get("conditions") or []
        if (condition["type"], condition.get("reason")) == ("ReplicaFailure", "FailedCreate")
        # Any other failure, such as a webhook that cannot be called, may pass at any moment.
        if re.search("forbidden|denied|invalid", condition.get("message", "forbidden"))
    )
    above = (
        reference
        for reference in found["metadata"].get("ownerReferences", [])
        if (reference["apiVersion"], reference["kind"]) in _SURGING and kind == "ReplicaSet"
    )
    workload = Workload(
        kind,
        namespace,
        name,
        replicas=replicas,
        template_labels=template.get("labels", {}),
        max_unavailable=max(1, int(share_of(steps.get("maxUnavailable", 1), replicas))),
        min_ready=spec.get("minReadySeconds", 0),
        reference=next(above, None),
        no_successor=PINNED if pinned_node(spec["template"]["spec"]) else "",
        failure=next(failures, ""),
    )
    marks = endless_marks(template.get("annotations", {}))
    return PodOwner(workload, from_manifest(spec["selector"]), marks)


def pinned_node(pod_spec: Json) -> str:
    """The one node on which a pod of this spec can run. Empty if it has a choice."""
    allowed = required_values(pod_spec, (HOST_LABEL, "metadata.name"))
    return str(pod_spec.get("nodeName") or (min(allowed) if len(allowed) == 1 else ""))


def required_values(pod_spec: Json, keys: Sequence[str]) -> set[str]:
    """The values to which a pod's node selector or affinity limits these keys of a Node."""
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
    """What the rules need of a ReplicaSet's Deployment or Rollout. Empty if there is none."""
    plural = f"{reference['kind'].lower()}s"
    url = path(f"/apis/{reference['apiVersion']}/namespaces", namespace, plural, reference["name"])
    found = kube.get_if_installed(url)
    return {} if found is None else parse_above(found)


def parse_above(found: Json) -> Json:
    spec = found.get("spec", {})
    return {"replicas": _replicas(found)} | {key: spec.get(key) for key in ("selector", "strategy")}


def under(replica_set: PodOwner, above: Json) -> PodOwner:
    """The whole Deployment. A Rollout's versions have their own Services, so they count apart."""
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
