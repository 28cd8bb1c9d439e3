"""Sorts an inventory's pods by workload, and gives each its Services and PodDisruptionBudgets.

The work is linear in the number of pods, even if one Service or PodDisruptionBudget selects them
all.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter

from lastcall.drain.model.observed import Endpoint, IpGroup, Pod, Service, Workload
from lastcall.drain.model.record import BalancerKind
from lastcall.drain.pods import shinyproxy
from lastcall.kube import volumes, workloads
from lastcall.kube.services import with_members_marked
from lastcall.kube.workloads import parse_job
from lastcall.settings import Settings
from lastcall.type_aliases import Json
from lastcall_cli.check.app import App
from lastcall_cli.check.inventory import TARGET_TYPE, Inventory, PodIndex, owner_key
from lastcall_cli.check.kinds import Key, Port, parse_spec

_ALWAYS_RUNNING = ("Deployment", "StatefulSet", "Rollout")
_NO_POD = parse_spec("", {"containers": []})
# Of a Service's endpoints in other workloads, so many are kept on each of so many nodes.
_ENOUGH = 2


def gather_apps(inventory: Inventory, settings: Settings) -> list[App]:
    """The workloads that have a pod on a node or should have one, by namespace and name.

    The inventory's pods are completed with what their Services and owners say about them.
    """
    index = PodIndex(inventory.pods.values())
    services = with_members_marked(sorted(inventory.services, key=attrgetter("title")))
    for service in services:
        if service.lists_unready and not service.headless:
            for pod in index.selected(service.namespace, service.selector):
                inventory.pods[pod.uid] = pod.behind([service])

    apps = list(_group_by_workload(inventory, settings))
    app_of = {pod.uid: app for app in apps for pod in app.pods}
    for budget in sorted(inventory.budgets, key=attrgetter("name")):
        covered = inventory.covered[budget.title] = index.matching(
            budget.namespace, budget.selector
        )
        for app in {app_of[pod.uid] for pod in covered}:
            app.budgets += (budget,)
    for service in services:
        _attach_service(inventory, service, index, app_of)
    for app in apps:
        # Only a changed label takes a pod out of such a group, and a policy may select that label.
        if any(group.targets is None or settings.watch_only for group in app.ip_groups):
            policies = inventory.read_policies()
            app.policy_words = policies.about(app.key.namespace) if policies else None
            app.lacks_policies = policies is None
    return sorted(
        filter(_is_checked, apps), key=attrgetter("key.namespace", "key.name", "key.kind")
    )


def _is_checked(app: App) -> bool:
    """Whether a workload has a pod on a node, or is of a kind that always should have one."""
    manifest = app.inventory.manifests.get(app.key)
    if manifest and app.key.kind in _ALWAYS_RUNNING and workloads.parse_above(manifest)["replicas"]:
        return True
    return any(pod.node for pod in app.pods)


def _group_by_workload(inventory: Inventory, settings: Settings) -> Iterator[App]:
    """Each workload with its pods, and as yet without its Services and PodDisruptionBudgets."""
    members: dict[Key, list[Pod]] = {
        key: [] for key in inventory.manifests if key.kind in _ALWAYS_RUNNING
    }
    workloads = defaultdict[Key, dict[str | None, Workload]](dict)
    owner_of = {
        key: _parse_owner(inventory, key) for key in set(map(owner_key, inventory.pods.values()))
    }
    for uid, pod in inventory.pods.items():
        controller = owner_key(pod)
        if owner := owner_of[controller]:
            key = Key(owner.workload.kind, pod.namespace, owner.workload.name)
            workloads[key][pod.owner_uid] = owner.workload
            if owner.template_marks:
                pod = replace(pod, template_marks=owner.template_marks)
        else:
            key = _workload_without_replicas(inventory, pod)
            if controller.kind == "Job" and (job := inventory.manifests.get(controller)):
                pod = replace(pod, has_retries=parse_job(job).has_retries)
        inventory.pods[uid] = pod
        members.setdefault(key, []).append(pod)

    def sole_claim(pod: Pod) -> str:
        return volumes.sole_claim(
            pod,
            lambda name: inventory.manifests.get(Key("PersistentVolumeClaim", pod.namespace, name)),
        )

    shared_apps = tuple(filter(shinyproxy.is_shared, inventory.pods.values()))
    for key, pods in members.items():
        yield App(
            key,
            inventory,
            settings,
            tuple(pods),
            workloads[key],
            spec=inventory.specs[pods[0].uid] if pods else _NO_POD,
            template=inventory.template_of(key),
            autoscaler=inventory.autoscalers.get(key),
            sole_claim=next(filter(None, map(sole_claim, pods)), ""),
            shared_apps=shared_apps if pods and shinyproxy.is_server(pods[0], settings) else (),
        )


def _parse_owner(inventory: Inventory, key: Key) -> workloads.PodOwner | None:
    """A StatefulSet, or a ReplicaSet as part of its Deployment or Rollout. None for other kinds."""
    if key.kind not in workloads.KINDS or key not in inventory.manifests:
        return None
    owner = workloads.parse_owner(key.kind, inventory.manifests[key])
    if reference := owner.workload.reference:
        above = inventory.manifests.get(key.resolve(reference))
        return workloads.under(owner, workloads.parse_above(above) if above else {})
    return owner


def _workload_without_replicas(inventory: Inventory, pod: Pod) -> Key:
    """The workload of a pod that has no known ReplicaSet or StatefulSet. It may be the pod."""
    for above in inventory.owners_of(owner_key(pod)):
        if above.kind == "CronJob":
            return above
    if pod.owner_kind in (None, "Node"):  # A Node owns its mirror pods.
        return Key("Pod", pod.namespace, pod.name)
    kind, _, title = pod.workload_title.partition(" ")
    return Key(kind, pod.namespace, title.removeprefix(f"{pod.namespace}/"))


def _attach_service(
    inventory: Inventory, service: Service, index: PodIndex, app_of: dict[str, App]
) -> None:
    """Adds a Service to each workload that it selects or lists a pod of."""
    manifest = inventory.manifests[Key("Service", service.namespace, service.name)]
    ports = {
        port.get("targetPort") or port["port"]
        for port in manifest["spec"].get("ports", ())
        if port.get("protocol", "TCP") == "TCP"
    }
    if inventory.ingress_target_types[service.title]:
        service = replace(service, only_scraped=False)
    groups = _ip_groups(inventory, service, manifest["metadata"].get("annotations", {}))

    selected = index.selected(service.namespace, service.selector)
    own: dict[App, list[Endpoint]] = {app_of[pod.uid]: [] for pod in selected}
    on_node = defaultdict[str, list[Endpoint]](list)
    for endpoint in _endpoints_of(inventory, service, ports, index):
        if endpoint.pod_uid in app_of:
            own.setdefault(app_of[endpoint.pod_uid], []).append(endpoint)
        if not endpoint.lacks_port:
            on_node[endpoint.node].append(endpoint)

    def others_by_node(app: App) -> Iterator[list[Endpoint]]:
        for endpoints in on_node.values():
            others = (other for other in endpoints if app_of.get(other.pod_uid) is not app)
            if few := list(islice(others, _ENOUGH)):
                yield few

    for app, endpoints in own.items():
        others = list(islice(others_by_node(app), _ENOUGH))
        app.services += (replace(service, ready=tuple(chain(endpoints, *others))),)
        app.ip_groups += groups
        if service.calls(app.pods[0]) and not service.headless:
            app.target_ports |= ports
        if len(others) == 1:
            uids = (other.pod_uid for other in others[0])
            app.neighbours |= {uid: app_of[uid] for uid in uids if uid in app_of}


def _endpoints_of(
    inventory: Inventory, service: Service, ports: set[Port], index: PodIndex
) -> Iterator[Endpoint]:
    """A Service's endpoints, one for each pod, with that pod's UID and node.

    An endpoint that is kept by hand may have only an address, and a dual-stack Service lists each
    pod twice. A pod is marked if it lacks one of the named `ports` that other pods have.
    """
    names = {port for port in ports if isinstance(port, str) and service.selector}
    endpoints: dict[str, Endpoint] = {}
    served = {}
    for endpoint in inventory.endpoints[service.title]:
        uid = endpoint.pod_uid or index.by_address.get((service.namespace, endpoint.address), "")
        if pod := inventory.pods.get(uid):
            endpoint = Endpoint(uid, pod.node, endpoint.address)
            containers = inventory.specs[uid].containers
            served[uid] = {port for container in containers for port in container.ports & names}
        endpoints.setdefault(uid or endpoint.address, endpoint)
    by_any = set(chain(*served.values()))
    for uid, endpoint in endpoints.items():
        yield endpoint if served.get(uid, by_any) == by_any else replace(endpoint, lacks_port=True)


def _ip_groups(inventory: Inventory, service: Service, annotations: Json) -> tuple[IpGroup, ...]:
    """The target groups that send to a Service's pods by IP address, without their targets.

    AWS is not asked, so a group counts as an NLB's unless an Ingress leads to its Service.
    """
    title = service.title
    # The target type in a Service's own annotation overrides that of its Ingresses.
    types = {
        annotations.get(TARGET_TYPE) or given for given in inventory.ingress_target_types[title]
    }
    is_alb = "ip" in types and not service.wants_ip_targets
    kind: BalancerKind = "alb" if is_alb else "nlb"
    groups = tuple(
        IpGroup(binding.group, title)
        if binding.is_foreign or not binding.group
        else IpGroup(binding.group, title, kind, {})
        for binding in inventory.bindings[title]
    )
    if groups or not (is_alb or service.wants_ip_targets):
        return groups
    # Without a binding, lastcall cannot find an NLB's group. One that was not read is assumed.
    is_visible = is_alb or "TargetGroupBinding" in inventory.unread
    return (IpGroup(title, title, kind, {} if is_visible else None),)
