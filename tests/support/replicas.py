"""A Deployment's pods and their surroundings, for the pure rules."""

from dataclasses import replace

from lastcall.drain.model.observed import (
    HASH,
    Budget,
    Endpoint,
    IpGroup,
    Service,
    Surroundings,
    TargetHealth,
    Workload,
)
from lastcall.drain.pods import detachment
from lastcall.label_selectors import parse_selector
from tests.support.rules import NOW, pod

LEAVING = frozenset({"node"})
SERVICE = Service("shop", "web", {"app": "web"})
LABELS = {"app": "web", "tier": "front", HASH: "abc"}
REFERENCE = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "deployment"}


def replica(name="old", node="node", **fields):
    known = {"labels": LABELS, "owner_name": "web-abc", "owner_uid": "rs", "addresses": (name,)}
    return pod(name, node=node, **known | fields)


def detached(one, ready=1, lag=None, at=0):
    """With `lag`, its label `app` is changed too."""
    one = replace(one, detached=detachment.begin(one, "web", ready, NOW + at, [HASH]))
    return one if lag is None else replace(one, detached=detachment.relabelled(one, ["app"], lag))


def unready(one):
    return replace(one, set_unready=True)


def budget(least=None, most=None, *, allowed=1, healthy=1, needed=1, expected=1, of="app=web"):
    selector = parse_selector(of)
    return Budget("shop", "web", selector, least, most, expected, None, allowed, healthy, needed)


def ip_group(kind="nlb", **states):
    targets = {address: TargetHealth(state) for address, state in states.items()}
    listed = {address: [{"Id": address, "Port": 80}] for address in states}
    return IpGroup("web-ip", SERVICE.title, kind, targets, "arn:web-ip", listed)


def listing(service, pods):
    """The Service with the endpoints that these pods give it."""
    ready = (
        Endpoint(pod.uid, pod.node, pod.addresses[0])
        for pod in pods
        if service.selects(pod.labels) and pod.is_live and pod.ready
        if not (pod.set_unready or pod.has_left(service.selector))
    )
    return replace(service, ready=(*service.ready, *ready))


def around(*pods, replicas=None, surge=1, services=(), workload=(), **fields):
    """The part of an observation for a Deployment with these pods."""
    replicas = sum(not pod.detached for pod in pods) or 1 if replicas is None else replicas
    known = {name: fields.pop(name) for name in ("no_successor", "failure") if name in fields}
    known |= {"pods": pods, "replicas": replicas, "max_surge": surge, "reference": REFERENCE}
    known |= {"kind": "Deployment", "template_labels": LABELS} | dict(workload)
    surroundings = Surroundings(
        tuple(listing(service, pods) for service in services),
        workload=Workload(namespace="shop", name="web", **known),
        **fields,
    )
    return {"surroundings": {pod.uid: surroundings for pod in pods}, "leaving": LEAVING}


def plan(scene, *pods, at=0, seen=None, **fields):
    here = [pod for pod in pods if pod.node == "node"]
    return scene.plan(*here, at=at, **around(*pods, **fields) | (seen or {}))


def steps(plan):
    """Each write to a pod."""
    changes = [f"{change.step.name.lower()} {change.pod.name}" for change in plan.changes]
    return (
        changes
        + [f"evict {stopped.name}" for stopped in plan.evict]
        + [f"delete {stopped.name}" for stopped in plan.delete]
    )
