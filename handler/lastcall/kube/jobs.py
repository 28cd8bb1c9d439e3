"""Jobs, as far as a teardown must tell uninstall hooks from other work."""

import re

from lastcall.kube.client import Kube

# The annotations that make a Job or a pod an uninstall hook, with a pattern for their values.
UNINSTALL_HOOKS = {
    "helm.sh/hook": "(pre|post)-delete",
    "argocd.argoproj.io/hook": "(Pre|Post)Delete",
}
_ENDS = {"Complete", "Failed"}


def unfinished_jobs(kube: Kube) -> dict[str, bool]:
    """By UID: whether each is an uninstall hook."""
    found = {}
    for job in kube.list("/apis/batch/v1/jobs"):
        conditions = job.get("status", {}).get("conditions") or []
        if not {one["type"] for one in conditions if one["status"] == "True"} & _ENDS:
            annotations = job["metadata"].get("annotations", {})
            found[job["metadata"]["uid"]] = any(
                re.search(pattern, annotations.get(key, ""))
                for key, pattern in UNINSTALL_HOOKS.items()
            )
    return found
