"""Does what Kubernetes' controllers would: makes pods, lists them in Services, counts budgets.

The pods are ready, and placed as badly as their own rules allow.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from lastcall.drain.model.observed import HASH, ROLLOUT_HASH, Endpoint, Pod
from lastcall.errors import LastcallError
from lastcall.kube.client import Json
from lastcall.kube.owners import pinned_node
from lastcall.label_selectors import from_manifest
from lastcall_cli.check import index
from lastcall_cli.check.inventory import Inventory, Omission
from lastcall_cli.check.kinds import API_VERSIONS, SCALABLE, Key, template_of

MOST_PODS = 150_000  # As in one Kubernetes cluster.
_PODS_PER_NODE = 110  # A kubelet's default.
_HASHES = {"Deployment": HASH, "Rollout": ROLLOUT_HASH}
_IMAGINED = "imagined"
# The values of a label that an app gives its own pods, once one of them leads.
_LEADS = {"true", "leader", "master", "primary", "active"}
_FOLLOWS = {"false", "follower", "replica", "slave", "standby", "secondary"}
_LONG_AGO = "2000-01-01T00:00:00Z"
_READY = {"type": "Ready", "status": "True", "lastTransitionTime": _LONG_AGO}


def run_manifests(inventory: Inventory, bare_pods: Iterable[Json]) -> None:
    """Takes an inventory that has no pods yet."""
    lent = {_lender(key, found) for key, found in inventory.controllers.items()}
    for found in bare_pods:
        _add_pod(inventory, Key.of("Pod", found), found, None, "node 0")
    for key, found in list(inventory.controllers.items()):
        if key in lent:  # Its Rollout runs its pods.
            found["spec"]["replicas"] = 0
        else:
            _run(inventory, key, found)
    _list_in_services(inventory)
    _give_roles(inventory)
    _count_budgets(inventory)


def run_idle_cron_jobs(inventory: Inventory) -> None:
    """Gives a cluster's CronJobs that are between two runs the pod of their next."""
    jobs = {
        pod.owner_name for pod in inventory.pods.values() if pod.owner_kind == "Job" and pod.node
    }
    running = {
        Key(above["kind"], key.namespace, above["name"])
        for key, job in inventory.controllers.items()
        if key.kind == "Job" and key.name in jobs
        for above in job["metadata"].get("ownerReferences", ())
    }
    for key, found in list(inventory.controllers.items()):
        if key.kind == "CronJob" and key not in running:
            _run(inventory, key, found)


def _lender(key: Key, found: Json) -> Key | None:
    referred = found["spec"].get("workloadRef") if key.kind == "Rollout" else None
    return (
        Key(referred.get("kind", ""), key.namespace, referred.get("name", "")) if referred else None
    )


def _run(inventory: Inventory, key: Key, found: Json) -> None:
    lender = _lender(key, found)
    source = inventory.controllers.get(lender) if lender else found
    template = source and template_of((lender or key).kind, source)
    if source is None or template is None:
        found["spec"]["replicas"] = 0
        cause = "Its pod template is not in the files"
        inventory.omissions.append(Omission(key.title, cause, source=inventory.sources.get(key)))
        return
    count, owner = _count(inventory, key, found), key
    if len(inventory.pods) + count > MOST_PODS:
        where = inventory.sources.get(key, key.title)
        raise LastcallError(
            f"{where}: with this, there are over {MOST_PODS} pods, which is the limit."
        )
    if key.kind in _HASHES:
        metadata = template.get("metadata", {})
        labels = metadata.get("labels", {}) | {_HASHES[key.kind]: _IMAGINED}
        template = template | {"metadata": metadata | {"labels": labels}}
        spec = {"template": template, "replicas": count, "selector": {"matchLabels": labels}}
        owner = _add_child(inventory, key, "ReplicaSet", spec)
    elif key.kind == "CronJob":
        owner = _add_child(inventory, key, "Job", found["spec"]["jobTemplate"]["spec"])
    if owner.kind == "Job":
        inventory.controllers[owner]["status"] = {"active": count}
    per_node = _most_per_node(key, template, count)
    first = None
    for number in range(count):
        name = f"{owner.name}-{number}"
        pod = _of_stateful_set(found, name, number) if key.kind == "StatefulSet" else template
        node = pinned_node(template["spec"]) or f"node {number // per_node}"
        if first is None or key.kind == "StatefulSet":
            first = _add_pod(inventory, Key("Pod", key.namespace, name), pod, owner, node)
        else:  # A copy is quicker than parsing the template again.
            uid = f"{first.uid} {number}"
            inventory.pods[uid] = replace(first, name=name, uid=uid, node=node, addresses=(uid,))
            inventory.specs[uid] = inventory.specs[first.uid]


def _count(inventory: Inventory, key: Key, found: Json) -> int:
    """How many pods run at once. Under an HPA, that is the fewest that it allows."""
    spec = found["spec"]
    if key.kind == "DaemonSet":
        return 2  # One on the node that leaves, and one that stays.
    if key.kind in ("Job", "CronJob"):
        job = spec["jobTemplate"]["spec"] if key.kind == "CronJob" else spec
        at_once = job.get("parallelism", 1)
        return int(min(at_once, job.get("completions", at_once), _PODS_PER_NODE))
    if autoscaler := inventory.autoscalers.get(key):
        spec["replicas"] = autoscaler.least
    return int(spec.get("replicas", 1))


def _most_per_node(key: Key, template: Json, count: int) -> int:
    spec, labels = template["spec"], template.get("metadata", {}).get("labels", {})

    def counts_itself(rule: Json) -> bool:
        return "labelSelector" in rule and from_manifest(rule["labelSelector"]).matches(labels)

    apart = spec.get("affinity", {}).get("podAntiAffinity", {})
    ports = [port for container in spec["containers"] for port in container.get("ports", ())]
    if (
        key.kind == "DaemonSet"
        or any(map(counts_itself, apart.get("requiredDuringSchedulingIgnoredDuringExecution", ())))
        or any(port.get("hostPort") or spec.get("hostNetwork") for port in ports)
    ):
        return 1
    # Over two nodes or zones, one can be ahead of the other by the skew.
    spread = (
        (count + rule.get("maxSkew", 1)) // 2
        for rule in spec.get("topologySpreadConstraints", ())
        if rule.get("whenUnsatisfiable", "DoNotSchedule") == "DoNotSchedule" and counts_itself(rule)
    )
    return max(1, min([_PODS_PER_NODE, *spread]))


def _of_stateful_set(stateful_set: Json, name: str, number: int) -> Json:
    """The pod with its own labels, and with its own claims."""
    template = stateful_set["spec"]["template"]
    metadata, spec = template.get("metadata", {}), template["spec"]
    own = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(number)}
    claims = [
        {"name": "claim", "persistentVolumeClaim": {"claimName": f"claim-{name}"}}
        for _ in stateful_set["spec"].get("volumeClaimTemplates", ())[:1]
    ]
    return {
        "metadata": metadata | {"labels": metadata.get("labels", {}) | own},
        "spec": spec | {"volumes": [*spec.get("volumes", ()), *claims]},
    }


def _add_child(inventory: Inventory, owner: Key, kind: str, spec: Json) -> Key:
    key = Key(kind, owner.namespace, f"{owner.name}-{_IMAGINED}")
    inventory.add(kind, {"metadata": _metadata(key, owner), "spec": spec})
    return key


def _add_pod(inventory: Inventory, key: Key, template: Json, owner: Key | None, node: str) -> Pod:
    written = template.get("metadata", {})
    metadata = {part: written[part] for part in ("labels", "annotations") if part in written}
    metadata |= _metadata(key, owner)
    if owner is None:
        metadata["ownerReferences"] = written.get("ownerReferences", [])
    status = {
        "phase": "Running",
        "startTime": _LONG_AGO,
        "conditions": [_READY],
        "podIPs": [{"ip": metadata["uid"]}],
    }
    spec = template["spec"] | {"nodeName": node}
    inventory.add("Pod", {"metadata": metadata, "spec": spec, "status": status})
    return inventory.pods[metadata["uid"]]


def _metadata(key: Key, owner: Key | None) -> Json:
    metadata: Json = {"name": key.name, "namespace": key.namespace, "uid": key.title}
    if owner is not None:
        metadata["uid"] += f" of {owner.kind}"
        reference = {"apiVersion": API_VERSIONS[owner.kind], "kind": owner.kind, "name": owner.name}
        metadata["ownerReferences"] = [reference | {"uid": owner.title, "controller": True}]
    return metadata


def _lasting(inventory: Inventory) -> list[Pod]:
    """A chart's Jobs often have the app's labels, and must not pass for its spare replicas."""
    return [pod for pod in inventory.pods.values() if not pod.runs_to_completion]


def _give_roles(inventory: Inventory) -> None:
    """Labels a leader and its followers, where a Service selects a role that no template has."""
    for service in inventory.services.values():
        if service.title in inventory.endpoints or not service.selector:
            continue
        role = {key: word for key, word in service.selector.items() if word in _LEADS | _FOLLOWS}
        rest = service.selector.items() - role.items()
        candidates = [
            pod
            for pod in (_lasting(inventory) if role and rest else ())
            if pod.namespace == service.namespace and rest <= pod.labels.items()
        ]
        chosen = candidates[:1] if _LEADS.intersection(role.values()) else candidates[1:]
        chosen = [pod for pod in chosen if role.items() <= {**role, **pod.labels}.items()]
        for pod in chosen:
            inventory.pods[pod.uid] = replace(pod, labels={**pod.labels, **role})
            inventory.endpoints[service.title].append(Endpoint(pod.uid, pod.node, pod.uid))
        found = "no pod in the files"
        if chosen:
            found = f"a label that {chosen[0].workload_title} is taken to set at run time"
        inventory.notes.append(f"Service {service.title} selects {found}")


def _list_in_services(inventory: Inventory) -> None:
    services = index.of_services(inventory.services.values())
    for pod in _lasting(inventory):
        for service in services.selecting(pod):
            inventory.endpoints[service.title].append(Endpoint(pod.uid, pod.node, pod.uid))


def _count_budgets(inventory: Inventory) -> None:
    budgets = index.of_budgets(inventory.budgets)
    owners = {budget.title: Counter[str | None]() for budget in inventory.budgets}
    for pod in _lasting(inventory):
        for budget in budgets.selecting(pod):
            owners[budget.title][pod.owner_kind] += 1
    for place, budget in enumerate(inventory.budgets):
        kinds = owners[budget.title]
        healthy = expected = kinds.total()
        if not isinstance(budget.min_available, int):  # It goes by its pods' owners.
            expected -= kinds[None]
            if unscalable := sorted(filter(None, kinds.keys() - set(SCALABLE))):
                failure = f"a {unscalable[0]} does not say how many pods it should have"
                budget, expected, healthy = replace(budget, sync_failure=failure), 0, 0
        inventory.budgets[place] = budget.counted(expected, healthy)
