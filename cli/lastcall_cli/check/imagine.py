"""Turns manifests into the pods that Kubernetes' controllers would make of them.

The pods are ready, and share nodes as far as their own scheduling rules allow, which is the worst
case. They are then listed as endpoints of their Services, and counted by their
PodDisruptionBudgets, so that the rest of the check cannot tell manifests from a cluster.
"""

from collections import Counter
from dataclasses import replace

from lastcall.drain.model.observed import HASH, ROLLOUT_HASH, Budget, Endpoint, Pod, Service
from lastcall.errors import LastcallError
from lastcall.kube.workloads import pinned_node
from lastcall.label_selectors import from_manifest
from lastcall.type_aliases import Json
from lastcall_cli.check.inventory import Inventory, Omission, PodIndex, owner_key
from lastcall_cli.check.kinds import API_VERSIONS, CONTROLLERS, SCALABLE, Key

MOST_PODS = 150_000  # The limit of one Kubernetes cluster.
_PODS_PER_NODE = 110  # A kubelet's default.
_HASH_LABELS = {"Deployment": HASH, "Rollout": ROLLOUT_HASH}
# The values of a label that an app puts on its own pods, once one of them is elected leader.
_LEADER_ROLES = {"true", "leader", "master", "primary", "active"}
_ROLES = {*_LEADER_ROLES, "false", "follower", "replica", "slave", "standby", "secondary"}
_LONG_AGO = "2000-01-01T00:00:00Z"
_READY = {"type": "Ready", "status": "True", "lastTransitionTime": _LONG_AGO}


def run_manifests(inventory: Inventory) -> None:
    """Makes the pods of every controller, then fills in endpoints and PodDisruptionBudgets."""
    controllers = [key for key in inventory.manifests if key.kind in CONTROLLERS]
    run_by_rollouts = {
        holder for key in controllers if (holder := inventory.template_holder(key)) != key
    }
    for key in controllers:
        if key in run_by_rollouts:
            inventory.spec_of(key)["replicas"] = 0
        else:
            _run_controller(inventory, key)
    index = _index_lasting_pods(inventory)
    for service in inventory.services:
        pods = index.selected(service.namespace, service.selector)
        if service.selector and not pods:
            pods = _assign_role(inventory, service, index)
        inventory.endpoints[service.title] = [Endpoint(pod.uid, pod.node, pod.uid) for pod in pods]
    index = _index_lasting_pods(inventory)  # Now with their roles.
    inventory.budgets = [_with_status(budget, index) for budget in inventory.budgets]


def run_idle_cron_jobs(inventory: Inventory) -> None:
    """Gives each CronJob of a cluster that is between two runs the pods of its next run."""
    controllers = {owner_key(pod) for pod in inventory.pods.values() if pod.node}
    running = {owner for key in controllers for owner in inventory.owners_of(key)}
    for key in list(inventory.manifests):
        if key.kind == "CronJob" and key not in running:
            _run_controller(inventory, key)


def add_running_pod(inventory: Inventory, metadata: Json, spec: Json, node: str) -> None:
    """Adds a pod that has long been ready on the node. Its UID serves as its IP address."""
    status = {
        "phase": "Running",
        "startTime": _LONG_AGO,
        "conditions": [_READY],
        "podIPs": [{"ip": metadata["uid"]}],
    }
    kept = ("name", "namespace", "uid", "labels", "annotations", "ownerReferences")
    metadata = {field: metadata[field] for field in kept if field in metadata}
    manifest = {"metadata": metadata, "spec": spec | {"nodeName": node}, "status": status}
    inventory.add("Pod", manifest)


def _run_controller(inventory: Inventory, key: Key) -> None:
    """Makes a controller's pods, and the ReplicaSet or Job that stands between the two."""
    spec = inventory.spec_of(key)
    location = inventory.locations.get(key)
    if not (template := inventory.template_of(key)):
        spec["replicas"] = 0
        cause = "The Deployment that has its pod template is not in the files"
        inventory.omissions.append(Omission(key.title, cause, source=location))
        return
    owner = key
    if key.kind == "CronJob":
        owner = _add_child(inventory, key, "Job", spec["jobTemplate"]["spec"])
    count = _settle_count(inventory, owner)
    if len(inventory.pods) + count > MOST_PODS:
        raise LastcallError(
            f"{location or key.title}: with this workload, there are over {MOST_PODS} pods, "
            "which is the limit. Check the manifests in parts."
        )
    metadata = {"labels": {}} | template.get("metadata", {})
    if key.kind in _HASH_LABELS:
        labels = metadata["labels"] = metadata["labels"] | {_HASH_LABELS[key.kind]: "imagined"}
        template = template | {"metadata": metadata}
        child = {"template": template, "replicas": count, "selector": {"matchLabels": labels}}
        owner = _add_child(inventory, key, "ReplicaSet", child)
    _add_pods(inventory, owner, metadata, template["spec"], count)


def _add_pods(inventory: Inventory, owner: Key, metadata: Json, spec: Json, count: int) -> None:
    """Adds so many pods with a template's metadata and spec, filling one node after another."""
    per_node = 1 if owner.kind == "DaemonSet" else _most_per_node(spec, metadata["labels"], count)
    pinned_to = pinned_node(spec)
    volumes = spec.get("volumes", ())
    first = None
    for number in range(count):
        name = f"{owner.name}-{number}"
        node = pinned_to or f"node {number // per_node}"
        if first and owner.kind != "StatefulSet":  # A copy is quicker than parsing the template.
            uid = f"{first.uid} {number}"
            inventory.pods[uid] = replace(first, name=name, uid=uid, node=node, addresses=(uid,))
            inventory.specs[uid] = inventory.specs[first.uid]
            continue
        own = metadata | _owned_metadata(Key("Pod", owner.namespace, name), owner)
        if owner.kind == "StatefulSet":  # Each of its pods has its own labels and claims.
            own["labels"] = own["labels"] | {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(number),
            }
            if inventory.spec_of(owner).get("volumeClaimTemplates"):
                claim = {"name": "claim", "persistentVolumeClaim": {"claimName": f"claim-{name}"}}
                spec = spec | {"volumes": [*volumes, claim]}
        add_running_pod(inventory, own, spec, node)
        first = inventory.pods[own["uid"]]


def _settle_count(inventory: Inventory, key: Key) -> int:
    """Returns how many pods a controller runs at once, and writes that into its manifest.

    Under an autoscaler, that is the fewest that the autoscaler allows.
    """
    spec = inventory.spec_of(key)
    if key.kind == "DaemonSet":
        return 2  # One on the node that leaves, and one on a node that stays.
    if key.kind == "Job":
        parallelism: int = spec.get("parallelism", 1)
        active: int = min(parallelism, spec.get("completions", parallelism), _PODS_PER_NODE)
        inventory.manifests[key]["status"] = {"active": active}
        return active
    if autoscaler := inventory.autoscalers.get(key):
        spec["replicas"] = autoscaler.minimum
    return int(spec.get("replicas", 1))


def _most_per_node(spec: Json, labels: Json, count: int) -> int:
    """How many of `count` pods with this spec and these labels may be scheduled on one node."""

    def selects_itself(rule: Json) -> bool:
        return "labelSelector" in rule and from_manifest(rule["labelSelector"]).matches(labels)

    apart = spec.get("affinity", {}).get("podAntiAffinity", {})
    if any(map(selects_itself, apart.get("requiredDuringSchedulingIgnoredDuringExecution", ()))):
        return 1
    ports = (port for container in spec["containers"] for port in container.get("ports", ()))
    if any(port.get("hostPort") or spec.get("hostNetwork") for port in ports):
        return 1
    # Of two nodes or zones, one can be ahead of the other by the skew.
    spread = (
        (count + rule.get("maxSkew", 1)) // 2
        for rule in spec.get("topologySpreadConstraints", ())
        if rule.get("whenUnsatisfiable", "DoNotSchedule") == "DoNotSchedule"
        and selects_itself(rule)
    )
    return max(1, min([_PODS_PER_NODE, *spread]))


def _add_child(inventory: Inventory, owner: Key, kind: str, spec: Json) -> Key:
    """Adds the ReplicaSet of a Deployment or a Rollout, or the Job of a CronJob."""
    key = Key(kind, owner.namespace, f"{owner.name}-imagined")
    inventory.add(kind, {"metadata": _owned_metadata(key, owner), "spec": spec})
    return key


def _owned_metadata(key: Key, owner: Key) -> Json:
    reference = {"apiVersion": API_VERSIONS[owner.kind], "uid": owner.title, "controller": True}
    return key._asdict() | {
        "uid": f"{key.title} of {owner.kind}",
        "ownerReferences": [owner._asdict() | reference],
    }


def _index_lasting_pods(inventory: Inventory) -> PodIndex:
    """Indexes the pods that run until they are stopped.

    A chart's Jobs often have the app's labels, and must not pass for spare replicas of the app.
    """
    return PodIndex(pod for pod in inventory.pods.values() if not pod.runs_to_completion)


def _assign_role(inventory: Inventory, service: Service, index: PodIndex) -> list[Pod]:
    """Labels and returns the pods that would have the role that a Service selects.

    No pod template has a label such as `role: primary`, because the app sets it at run time. The
    first pod is taken to be the leader, and the others its followers.
    """
    role = {label: value for label, value in service.selector.items() if value in _ROLES}
    candidates = index.selected(service.namespace, dict(service.selector.items() - role.items()))
    chosen = []
    holders = candidates[:1] if _LEADER_ROLES & {*role.values()} else candidates[1:]
    for candidate in holders:
        pod = inventory.pods[candidate.uid]  # Another Service may have given it a role.
        if service.selects(labels := {**role, **pod.labels}):
            inventory.pods[pod.uid] = replace(pod, labels=labels)
            chosen.append(pod)
    selected = "no pod in the files"
    if chosen:
        selected = f"a label that {chosen[0].workload_title} is assumed to set at run time"
    inventory.notes.append(f"Service {service.title} selects {selected}")
    return chosen


def _with_status(budget: Budget, index: PodIndex) -> Budget:
    """The PodDisruptionBudget as Kubernetes' disruption controller would count it."""
    owners = Counter(pod.owner_kind for pod in index.matching(budget.namespace, budget.selector))
    healthy = owners.total()
    if isinstance(budget.min_available, int):
        return budget.counted(healthy, healthy)
    # Any other limit is relative to the replicas of the pods' owners.
    if unscalable := sorted(filter(None, owners.keys() - SCALABLE)):
        failure = f"a {unscalable[0]} does not say how many pods it should have"
        return replace(budget, sync_failure=failure).counted(0, 0)
    return budget.counted(healthy - owners[None], healthy)
