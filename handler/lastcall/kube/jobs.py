"""Jobs: whether one would start its pod again, and whether it is an uninstall hook."""

import re
from dataclasses import dataclass

from lastcall.kube.client import Json, Kube, path

# The annotations that make a Job or a pod an uninstall hook, with a pattern for their values.
UNINSTALL_HOOKS = {
    "helm.sh/hook": "(pre|post)-delete",
    "argocd.argoproj.io/hook": "(Pre|Post)Delete",
}
_ENDS = {"Complete", "Failed"}
_USUAL_RETRIES = 6


@dataclass(frozen=True)
class Job:
    is_uninstall_hook: bool = False
    has_retries: bool = False


def get_job(kube: Kube, namespace: str, name: str) -> Job | None:
    found = kube.get(path("/apis/batch/v1/namespaces", namespace, "jobs", name))
    return None if found is None else parse_job(found)


def unfinished_jobs(kube: Kube) -> dict[str, Job]:
    """The Jobs that have not ended, by UID."""
    found = {}
    for job in kube.list("/apis/batch/v1/jobs"):
        conditions = job.get("status", {}).get("conditions") or []
        if (
            not {condition["type"] for condition in conditions if condition["status"] == "True"}
            & _ENDS
        ):
            found[job["metadata"]["uid"]] = parse_job(job)
    return found


def parse_job(job: Json) -> Job:
    annotations = job["metadata"].get("annotations", {})
    is_hook = any(
        re.search(pattern, annotations.get(key, "")) for key, pattern in UNINSTALL_HOOKS.items()
    )
    return Job(is_hook, _has_retries(job["spec"], job.get("status", {})))


def _has_retries(spec: Json, status: Json) -> bool:
    """Whether it outlives the eviction of all its pods, as they may share a node."""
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
