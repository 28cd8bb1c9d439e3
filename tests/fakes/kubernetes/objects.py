"""Questions about Kubernetes objects that several parts of the model ask."""

import math

from lastcall.clock import parse_time

CORDON_TAINT = "node.kubernetes.io/unschedulable"


def name_of(manifest):
    return manifest["metadata"]["name"]


def uid_of(manifest):
    return manifest["metadata"]["uid"]


def controller_of(manifest):
    """Returns the object's controlling owner reference, or an empty dict."""
    for reference in manifest["metadata"].get("ownerReferences", ()):
        if reference.get("controller"):
            return reference
    return {}


def is_controlled_by(manifest, owner):
    return controller_of(manifest).get("uid") == uid_of(owner)


def reference_to(owner):
    """Returns the owner reference that makes `owner` an object's controller."""
    named = {key: owner[key] for key in ("apiVersion", "kind")}
    flags = {"controller": True, "blockOwnerDeletion": True}
    return named | {"name": name_of(owner), "uid": uid_of(owner)} | flags


def condition_of(manifest, kind):
    for condition in manifest["status"].get("conditions", ()):
        if condition["type"] == kind:
            return condition
    return {}


def is_ready(manifest):
    return condition_of(manifest, "Ready").get("status") == "True"


def ready_since(pod):
    """Returns when the pod became ready, or infinity if it is not ready."""
    since = condition_of(pod, "Ready").get("lastTransitionTime")
    return (parse_time(since) or math.inf) if is_ready(pod) else math.inf


def is_terminating(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_active(pod):
    return not (is_terminating(pod) or is_finished(pod))


def scaled(amount, total, rounding=math.ceil):
    """Resolves an amount such as 2 or "25%" against the total."""
    return amount if isinstance(amount, int) else rounding(int(amount[:-1]) * total / 100)
