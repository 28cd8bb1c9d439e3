"""Questions about Kubernetes objects that several parts of the model ask."""

import math

from lastcall.clock import parse_time

CORDON_TAINT = "node.kubernetes.io/unschedulable"


def name_of(thing):
    return thing["metadata"]["name"]


def uid_of(thing):
    return thing["metadata"]["uid"]


def controller_of(thing):
    """Its controlling owner reference. Empty if it has none."""
    for reference in thing["metadata"].get("ownerReferences", ()):
        if reference.get("controller"):
            return reference
    return {}


def is_controlled_by(thing, owner):
    return controller_of(thing).get("uid") == uid_of(owner)


def reference_to(owner):
    named = {key: owner[key] for key in ("apiVersion", "kind")}
    flags = {"controller": True, "blockOwnerDeletion": True}
    return named | {"name": name_of(owner), "uid": uid_of(owner)} | flags


def condition_of(thing, kind):
    for condition in thing["status"].get("conditions", ()):
        if condition["type"] == kind:
            return condition
    return {}


def is_ready(thing):
    return condition_of(thing, "Ready").get("status") == "True"


def ready_since(pod):
    """Infinite for a pod that is not ready."""
    since = condition_of(pod, "Ready").get("lastTransitionTime")
    return (parse_time(since) or math.inf) if is_ready(pod) else math.inf


def is_terminating(thing):
    return "deletionTimestamp" in thing["metadata"]


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_active(pod):
    return not (is_terminating(pod) or is_finished(pod))


def scaled(amount, total, rounding=math.ceil):
    """A whole number, or a percentage of the total."""
    return amount if isinstance(amount, int) else rounding(int(amount[:-1]) * total / 100)
