"""The fields that the API server fills in, and the empty fields that it leaves out."""

from tests.fakes.kubernetes.patches import merge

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
_OMITTED_IF_EMPTY = ("metadata", "annotations"), ("spec", "taints"), ("spec", "unschedulable")


def with_defaults(manifest, node_ports):
    """Returns a new object with its defaults. A Service takes its node ports from `node_ports`."""
    kind = manifest["kind"]
    if kind not in _SPECS:
        return manifest
    spec = merge(_SPECS[kind], manifest.get("spec", {}))
    if kind == "Pod":
        spec["priority"] = _PRIORITIES.get(spec.get("priorityClassName"), 0)
    if kind == "Deployment" and spec["strategy"]["type"] == "Recreate":
        spec["strategy"] = {"type": "Recreate"}
    if kind == "Service":
        spec["ports"] = [_port(port, spec["type"], node_ports) for port in spec.get("ports", [])]
    return manifest | {"spec": spec}


def without_empty_fields(manifest):
    for part, key in _OMITTED_IF_EMPTY:
        if not manifest.get(part, {}).get(key, True):
            manifest = merge(manifest, {part: {key: None}})
    return manifest


def _port(port, service_type, node_ports):
    defaults = {"name": "", "protocol": "TCP", "targetPort": port["port"]}
    if service_type != "ClusterIP":
        defaults["nodePort"] = next(node_ports)
    return defaults | port
