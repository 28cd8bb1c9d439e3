"""A Deployment's pods and their surroundings, for the pure rules."""

from dataclasses import replace

from lastcall.drain import detachment
from lastcall.drain.observed import Budget, IpGroup, Service, Surroundings, TargetHealth, Workload
from lastcall.label_selectors import parse_selector
from tests.support.rules import NOW, pod

LEAVING = frozenset({"node"})
SERVICE = Service("shop", "web", {"app": "web"}, forwards_from_outside=True)


def replica(name="old", node="node", **fields):
    labels = {"app": "web", "tier": "front", detachment.HASH: "abc"}
    known = {"labels": labels, "owner_name": "web-abc", "owner_uid": "rs", "addresses": (name,)}
    return pod(name, node=node, **known | fields)


def detached(one, ready=1, lag=None, at=0):
    mark = detachment.begin(one, "web", ready, NOW + at)
    if lag is not None:
        mark = replace(mark, labels={**mark.labels, "app": "web"}, lag=lag)
    return replace(one, detached=mark)


def budget(least=None, most=None, *, allowed=1, healthy=1, needed=1, expected=1, of="app=web"):
    selector = parse_selector(of)
    return Budget("shop", "web", selector, least, most, expected, None, allowed, healthy, needed)


def ip_group(kind="nlb", **states):
    targets = {address: TargetHealth(state) for address, state in states.items()}
    return IpGroup("web-ip", SERVICE.title, kind, targets)


def around(*pods, replicas=None, surge=1, no_twin="", failure="", **fields):
    """The part of an observation for a Deployment with these pods."""
    replicas = sum(not one.detached for one in pods) or 1 if replicas is None else replicas
    workload = Workload("Deployment", "shop", "web", pods, replicas, surge, no_twin, failure)
    known = {"workload": workload, "detached": tuple(one for one in pods if one.detached)}
    surroundings = Surroundings(**known | fields)
    return {"surroundings": {one.uid: surroundings for one in pods}, "leaving": LEAVING}


def plan(scene, *pods, at=0, seen=None, **fields):
    here = [one for one in pods if one.node == "node"]
    return scene.plan(*here, at=at, **around(*pods, **fields) | (seen or {}))


def steps(plan):
    """Each write to a pod."""
    changes = [f"{change.step.name.lower()} {change.pod.name}" for change in plan.changes]
    return (
        changes
        + [f"evict {one.name}" for one in plan.evict]
        + [f"delete {one.name}" for one in plan.delete]
    )
