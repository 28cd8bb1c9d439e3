"""The Kubernetes objects of a scenario's workload."""

from lastcall_sandbox.cluster.kubelet import APP_LABEL, READINESS_GATE, SHUTDOWN, START

SCHEDULER = "handover"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
KARPENTER_TAINT = "karpenter.sh/disrupted"
VERSION = "example.com/version"
ROLLOUT = "argoproj.io/v1alpha1", "Rollout"
_ROLLOUT_HASH = {"rollouts-pod-template-hash": "6b7c"}
_KEYS = {"app": APP_LABEL, "release": "release"}
_LIMITS = {
    "surge": {"maxSurge": "25%", "maxUnavailable": "25%"},
    "no-surge": {"maxSurge": 0, "maxUnavailable": 1},
}


def labels(workload, *keys):
    return {_KEYS[key]: workload.name for key in keys}


def service_selector(workload):
    """Returns the Service's selector. For a Rollout, Argo adds the template's hash to it."""
    pinned = _ROLLOUT_HASH if workload.owner == "Rollout" else {}
    return labels(workload, *workload.service_selects) | pinned


def owner(workload):
    if workload.owner == "Session":
        return _session(workload)
    spec = {"template": _template(workload)}
    if workload.owner == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        spec |= {"backoffLimit": workload.retries, "completions": 1, "parallelism": 1}
        return _manifest("batch/v1", "Job", workload, spec)
    spec |= {"selector": _selector(workload), "minReadySeconds": workload.min_ready}
    if workload.owner == "DaemonSet":
        limits = _LIMITS["no-surge"]
        spec["updateStrategy"] = {"type": "RollingUpdate", "rollingUpdate": limits}
        return _manifest("apps/v1", "DaemonSet", workload, spec)
    spec["replicas"] = workload.replicas
    if workload.owner == "Rollout":
        spec["strategy"] = {"canary": _LIMITS[workload.strategy]}
        return _manifest(*ROLLOUT, workload, spec)
    if workload.owner == "StatefulSet":
        order = "OrderedReady" if workload.strategy == "ordered" else "Parallel"
        spec |= {"serviceName": workload.name, "podManagementPolicy": order}
        spec["updateStrategy"] = {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}
    elif workload.strategy == "recreate":
        spec["strategy"] = {"type": "Recreate"}
    else:
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": _LIMITS[workload.strategy]}
    return _manifest("apps/v1", workload.owner, workload, spec)


def replica_set_of(rollout, workload):
    """Returns the ReplicaSet that Argo's controller makes for a Rollout with no pending update."""
    template = _template(workload)
    template["metadata"]["labels"] |= _ROLLOUT_HASH
    selector = {"matchLabels": labels(workload, "app") | _ROLLOUT_HASH}
    spec = {"replicas": workload.replicas, "minReadySeconds": workload.min_ready}
    spec |= {"selector": selector, "template": template}
    reference = {"apiVersion": ROLLOUT[0], "kind": ROLLOUT[1], "name": workload.name}
    reference |= {"uid": rollout["metadata"]["uid"], "controller": True}
    metadata = {"name": f"{workload.name}-6b7c", "ownerReferences": [reference]}
    metadata["labels"] = template["metadata"]["labels"]
    return _manifest("apps/v1", "ReplicaSet", workload, spec) | {"metadata": metadata}


def new_version(*, is_stuck):
    """Returns a patch that starts a rollout. The pods of a stuck rollout never start."""
    annotations = {VERSION: "new"} | ({START: "100h"} if is_stuck else {})
    return {"spec": {"template": {"metadata": {"annotations": annotations}}}}


def service(workload, node_port):
    port = {"name": "http", "protocol": "TCP", "port": 80, "targetPort": 8080}
    spec = {"type": "ClusterIP", "selector": service_selector(workload), "ports": [port]}
    if workload.target in ("instance", "local"):
        port["nodePort"] = node_port
        policy = "Local" if workload.target == "local" else "Cluster"
        spec |= {"type": "NodePort", "externalTrafficPolicy": policy}
    return _manifest("v1", "Service", workload, spec)


def budget(workload):
    spec = dict([workload.budget], selector=_selector(workload))
    return _manifest("policy/v1", "PodDisruptionBudget", workload, spec)


def policy(workload):
    engine, key = workload.policy
    pods = {"matchLabels": labels(workload, key)}
    expression = f"{_KEYS[key]} == '{workload.name}'"
    api_version, kind, spec = {
        "kubernetes": ("networking.k8s.io/v1", "NetworkPolicy", {"podSelector": pods}),
        "cilium": ("cilium.io/v2", "CiliumNetworkPolicy", {"endpointSelector": pods}),
        "calico": ("crd.projectcalico.org/v1", "NetworkPolicy", {"selector": expression}),
        "istio": ("security.istio.io/v1", "AuthorizationPolicy", {"selector": pods}),
        "linkerd": ("policy.linkerd.io/v1beta3", "Server", {"podSelector": pods, "port": 8080}),
        "eks": ("networking.k8s.aws/v1alpha1", "ApplicationNetworkPolicy", {"podSelector": pods}),
    }[engine]
    return _manifest(api_version, kind, workload, spec)


def _session(workload):
    """Returns a user's pod as JupyterHub starts it, with no owner."""
    pod = _template(workload)
    pod["metadata"]["name"] = workload.name
    pod["metadata"]["labels"]["component"] = "singleuser-server"
    return {"apiVersion": "v1", "kind": "Pod"} | pod


def _template(workload):
    container = {"name": "main", "image": "sandbox.invalid/none"}
    if workload.target:
        container["ports"] = [{"containerPort": 8080, "protocol": "TCP"}]
    if workload.pre_stop:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": workload.pre_stop}}}
    spec = {"containers": [container], "schedulerName": SCHEDULER, "restartPolicy": "Always"}
    spec["terminationGracePeriodSeconds"] = workload.grace
    if workload.gated:
        spec["readinessGates"] = [{"conditionType": READINESS_GATE}]
    if workload.tolerates_all:
        spec["tolerations"] = [{"operator": "Exists"}]
    if workload.tolerates_karpenter:
        spec["tolerations"] = [{"key": KARPENTER_TAINT, "operator": "Exists"}]
    if workload.apart:
        term = {"labelSelector": _selector(workload), "topologyKey": "kubernetes.io/hostname"}
        rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": rule}
    annotations = {START: f"{workload.start}s", SHUTDOWN: "1s", VERSION: "old"}
    if workload.do_not_disrupt:
        annotations[DO_NOT_DISRUPT] = f"{workload.do_not_disrupt}s"
    metadata = {"labels": labels(workload, "app", "release"), "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def _selector(workload):
    return {"matchLabels": labels(workload, "app")}


def _manifest(api_version, kind, workload, spec):
    metadata = {"name": workload.name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
