"""ReplicaSets, Deployments and StatefulSets, as far as their pods' fate depends on them."""

import math
from dataclasses import dataclass

from lastcall.drain.observed import Workload
from lastcall.drain.verdicts import endless_marks
from lastcall.kube.client import Json, Kube, path
from lastcall.label_selectors import from_manifest

KINDS = ("ReplicaSet", "StatefulSet")  # That own pods.


@dataclass(frozen=True)
class Owner:
    workload: Workload  # Without its pods.
    selector: str
    template_marks: frozenset[str]
    deployment: str | None  # That owns it in turn.


def get_owner(kube: Kube, kind: str, namespace: str, name: str) -> Owner | None:
    found = kube.get(path("/apis/apps/v1/namespaces", namespace, f"{kind.lower()}s", name))
    if found is None:
        return None
    spec, references = found["spec"], found["metadata"].get("ownerReferences", [])
    replicas = 0 if "deletionTimestamp" in found["metadata"] else spec.get("replicas", 1)
    surge = _max_surge(spec, replicas)
    failures = (
        condition.get("message", "it cannot make pods")
        for condition in found.get("status", {}).get("conditions") or []
        if (condition["type"], condition.get("reason")) == ("ReplicaFailure", "FailedCreate")
    )
    return Owner(
        Workload(
            kind, namespace, name, (), replicas, surge, _no_twin(spec, surge), next(failures, "")
        ),
        from_manifest(spec["selector"]).text,
        endless_marks(spec["template"].get("metadata", {}).get("annotations", {})),
        next((one["name"] for one in references if _is_deployment(one)), None),
    )


def _is_deployment(reference: Json) -> bool:
    return (reference["apiVersion"], reference["kind"]) == ("apps/v1", "Deployment")


def _max_surge(spec: Json, replicas: int) -> int:
    """Kubernetes rounds a percentage up."""
    surge: int | str = spec.get("strategy", {}).get("rollingUpdate", {}).get("maxSurge", 0)
    return surge if isinstance(surge, int) else math.ceil(int(surge.rstrip("%")) * replicas / 100)


def _no_twin(spec: Json, surge: int) -> str:
    if spec.get("strategy", {}).get("type") == "Recreate":
        return "its Deployment has the strategy Recreate"
    if spec["template"]["spec"].get("nodeName"):
        return "its template names its node"
    return "" if surge else "its Deployment has maxSurge: 0"
