"""What the API server fills in, and what it leaves out. A drawn scenario needs neither."""

import itertools

from tests.handover.model.patches import merge

_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
_POD = {
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}
_SPECS = {
    "Deployment": {"replicas": 1, "strategy": _ROLLING},
    "Job": {"backoffLimit": 6},
    "Node": {},
    "Pod": _POD,
    "Service": {"type": "ClusterIP"},
    "StatefulSet": {"replicas": 1, "podManagementPolicy": "OrderedReady"},
}
_node_ports = itertools.cycle(range(31000, 32768))


def with_defaults(thing):
    kind = thing["kind"]
    if kind not in _SPECS:
        return thing
    spec = merge(_SPECS[kind], thing.get("spec", {}))
    if kind == "Pod":
        spec["priority"] = _PRIORITIES.get(spec.get("priorityClassName"), 0)
    if kind == "Service":
        spec["ports"] = [_port(port, spec["type"]) for port in spec.get("ports", [])]
    return thing | {"spec": spec}


def without_empty_fields(thing):
    parts = {"metadata": ("annotations",), "spec": ("taints", "unschedulable")}
    empty = {
        part: {key: None for key in keys if not thing[part].get(key)}
        for part, keys in parts.items()
        if part in thing
    }
    return merge(thing, empty)


def _port(port, service_type):
    on_nodes = {} if service_type == "ClusterIP" else {"nodePort": next(_node_ports)}
    return {"name": "", "protocol": "TCP", "targetPort": port["port"]} | on_nodes | port
