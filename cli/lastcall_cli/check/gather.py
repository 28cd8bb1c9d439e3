"""Sorts an inventory's pods by workload, and finds what is around each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from lastcall.drain.model.observed import Budget, Endpoint, IpGroup, Pod, Service
from lastcall.drain.model.record import BalancerKind
from lastcall.drain.pods import shinyproxy, successors
from lastcall.kube import owners
from lastcall.kube.client import Json
from lastcall.kube.jobs import parse_job
from lastcall.kube.services import with_members_marked
from lastcall.kube.volumes import sole_claim
from lastcall.settings import Settings
from lastcall_cli.check import index
from lastcall_cli.check.app import App, Neighbour
from lastcall_cli.check.inventory import Inventory
from lastcall_cli.check.kinds import CONTROLLERS, Key, plural, template_of
from lastcall_cli.check.pod_specs import PodSpec

_NEEDED_BY_ALL = ("Pod", "Service", "EndpointSlice", "PodDisruptionBudget")
_MEANT_TO_RUN = ("Deployment", "StatefulSet", "Rollout")
_ENOUGH = 2  # Of other workloads' endpoints: the nodes, and those on each.


class Gatherer:
    """All its work is linear in the pods, even if one Service or budget selects them all."""

    def __init__(self, inventory: Inventory, settings: Settings) -> None:
        self._inventory = inventory
        self._settings = settings
        services = [
            replace(service, only_scraped=False)
            if service.title in inventory.ingress_targets
            else service
            for service in with_members_marked(list(inventory.services.values()))
        ]
        self._by_title = {service.title: service for service in services}
        self._services = index.of_services(services)
        self._budgets = index.of_budgets(inventory.budgets)
        self._owners: dict[str | None, owners.PodOwner | None] = {}
        self._key_of: dict[str, Key] = {}  # By pod UID.
        self._pods: dict[str, Pod] = {}  # With what their owners say.
        self._members = defaultdict[Key, list[Pod]](list)
        for pod in map(self._with_owner, inventory.pods.values()):
            key = self._key_of[pod.uid] = self._workload_of(pod)
            self._pods[pod.uid] = pod
            self._members[key].append(pod)
        self._shared_apps = tuple(filter(shinyproxy.is_shared, self._pods.values()))
        self._on_node: dict[str, dict[str, list[Endpoint]]] = {}  # By Service, and then by node.
        self._listings = defaultdict[str, dict[str, Endpoint]](dict)  # By pod UID, then by Service.
        self._index_endpoints()

    def keys(self) -> list[Key]:
        """The workloads that have a pod on a node, or that should have one."""
        placed = {key for key, pods in self._members.items() if any(pod.node for pod in pods)}
        wanted = {
            key
            for key, found in self._inventory.controllers.items()
            if key.kind in _MEANT_TO_RUN and owners.parse_above(found)["replicas"]
        }
        return sorted(placed | wanted, key=lambda key: (key.namespace, key.name, key.kind))

    def app(self, key: Key) -> App:
        inventory, pods = self._inventory, self._members.get(key, [])
        found = inventory.controllers.get(key, {})
        template_in = self._template_in(key, found)
        services, neighbours = self._services_of(key, pods)
        groups = tuple(group for service in services for group in self._ip_groups(service))
        needs_label = any(group.targets is None or self._settings.watch_only for group in groups)
        policies = inventory.policies() if needs_label else None
        is_server = any(shinyproxy.is_server(pod, self._settings) for pod in pods[:1])
        app = App(
            key,
            tuple(pods),
            labels=found.get("metadata", {}).get("labels", {}),
            owners={pod.owner_uid: owner.workload for pod in pods if (owner := self._owner(pod))},
            services=services,
            local=tuple(filter(None, (inventory.local.get(service.title) for service in services))),
            ip_groups=groups,
            neighbours=neighbours,
            budgets=self._budgets_of(pods),
            sole_claim=next(filter(None, map(self._sole_claim, pods)), ""),
            policy_words=policies.about(key.namespace) if policies else None,
            lacks_policies=needs_label and policies is None,
            shared_apps=self._shared_apps if is_server else (),
            template=template_in
            and template_of(template_in.kind, inventory.controllers[template_in]),
            template_in=key if key.kind == "Pod" else template_in,
            spec=inventory.specs[pods[0].uid] if pods else PodSpec(()),
            target_ports=frozenset(
                port
                for service in services
                if service.calls(pods[0]) and not service.headless
                for port in inventory.target_ports[service.title]
            ),
            strategy=found.get("spec", {}).get("strategy") or {},
            autoscaler=inventory.autoscalers.get(key),
        )
        unknown = self._why_unknown(app)
        return replace(app, unknown=unknown) if unknown else app

    def _why_unknown(self, app: App) -> str:
        unread = self._inventory.unread
        needed = {*_NEEDED_BY_ALL, *(pod.owner_kind for pod in app.pods)} - {"DaemonSet"}
        if app.key.kind in ("Deployment", "Rollout"):
            needed.add(app.key.kind)
        if app.sole_claim and app.services and successors.may_have_a_surging_owner(app.pods[0]):
            needed.add("PersistentVolumeClaim")
        if lacking := sorted(unread & needed):
            return f"its {' and '.join(map(plural, lacking))} may not be read"
        if any(pod.owner_kind == "ReplicaSet" and not self._owner(pod) for pod in app.pods):
            return "its ReplicaSet was not found"
        return "" if any(pod.node for pod in app.pods) else "it has no pod on a node"

    def _owner(self, pod: Pod) -> owners.PodOwner | None:
        """Its ReplicaSet or StatefulSet, as part of what owns that."""
        if pod.owner_uid not in self._owners:
            controllers, kind = self._inventory.controllers, pod.owner_kind or ""
            found = controllers.get(Key(kind, pod.namespace, pod.owner_name or ""))
            owner = owners.parse_owner(kind, found) if found and kind in owners.KINDS else None
            if owner and (reference := owner.workload.reference):
                above = controllers.get(Key(reference["kind"], pod.namespace, reference["name"]))
                owner = owners.under(owner, owners.parse_above(above) if above else {})
            self._owners[pod.owner_uid] = owner
        return self._owners[pod.owner_uid]

    def _job(self, pod: Pod) -> Json | None:
        key = Key("Job", pod.namespace, pod.owner_name or "")
        return self._inventory.controllers.get(key) if pod.owner_kind == "Job" else None

    def _with_owner(self, pod: Pod) -> Pod:
        pod = pod.behind(self._services.selecting(pod))
        if (owner := self._owner(pod)) and owner.template_marks:
            return replace(pod, template_marks=owner.template_marks)
        if job := self._job(pod):
            return replace(pod, has_retries=parse_job(job).has_retries)
        return pod

    def _workload_of(self, pod: Pod) -> Key:
        if owner := self._owner(pod):
            return Key(owner.workload.kind, pod.namespace, owner.workload.name)
        for above in (self._job(pod) or {}).get("metadata", {}).get("ownerReferences", ()):
            if above["kind"] == "CronJob":
                return Key("CronJob", pod.namespace, above["name"])
        if pod.owner_kind in (None, "Node"):  # A mirror pod's.
            return Key("Pod", pod.namespace, pod.name)
        kind, _, title = pod.workload_title.partition(" ")
        return Key(kind, pod.namespace, title.removeprefix(f"{pod.namespace}/"))

    def _template_in(self, key: Key, found: Json) -> Key | None:
        """The object that has its pods' template. A Rollout may take a Deployment's."""
        if referred := found.get("spec", {}).get("workloadRef"):
            key = Key(referred.get("kind", ""), key.namespace, referred.get("name", ""))
        return key if key.kind in CONTROLLERS and key in self._inventory.controllers else None

    def _budgets_of(self, pods: Iterable[Pod]) -> tuple[Budget, ...]:
        found = {budget.name: budget for pod in pods for budget in self._budgets.selecting(pod)}
        return tuple(found[name] for name in sorted(found))

    def _sole_claim(self, pod: Pod) -> str:
        return sole_claim(pod, lambda name: self._inventory.claims.get((pod.namespace, name)))

    def _index_endpoints(self) -> None:
        """One that is kept by hand may give nothing but an address."""
        at_address = {
            (pod.namespace, address): pod
            for pod in self._pods.values()
            for address in pod.addresses
        }
        for title, service in self._inventory.services.items():
            on_node = self._on_node[title] = defaultdict(list)
            lacking = self._lacking_ports(title)
            for endpoint in self._inventory.endpoints.get(title, ()):
                pod = self._pods.get(endpoint.pod_uid)
                if not endpoint.pod_uid:
                    pod = at_address.get((service.namespace, endpoint.address))
                if pod is None:
                    on_node[endpoint.node].append(endpoint)
                elif title not in self._listings[pod.uid]:  # A dual-stack Service lists it twice.
                    listed = Endpoint(pod.uid, pod.node, endpoint.address, pod.uid in lacking)
                    self._listings[pod.uid][title] = listed
                    if not listed.lacks_port:
                        on_node[pod.node].append(listed)

    def _lacking_ports(self, service: str) -> set[str]:
        """The Service's pods that lack one of the named ports which its other pods have."""
        inventory = self._inventory
        names = {port for port in inventory.target_ports[service] if isinstance(port, str)}
        served = {
            endpoint.pod_uid: names & inventory.specs[endpoint.pod_uid].port_names
            for endpoint in inventory.endpoints.get(service, ())
            if names and endpoint.pod_uid in inventory.specs
        }
        by_any = set[str]().union(*served.values())
        return {uid for uid, own in served.items() if own != by_any}

    def _services_of(
        self, key: Key, pods: Sequence[Pod]
    ) -> tuple[tuple[Service, ...], tuple[Neighbour, ...]]:
        own = defaultdict[str, list[Endpoint]](list)
        for pod in pods:
            for service in self._services.selecting(pod):
                own.setdefault(service.title, [])
            for title, endpoint in self._listings.get(pod.uid, {}).items():
                own[title].append(endpoint)
        services, neighbours = [], dict[str, Neighbour]()
        nodes = {pod.node for pod in pods}
        for title in sorted(own):
            others = list(islice(self._others(title, key), _ENOUGH))
            ready = (*own[title], *(endpoint for some in others for endpoint in some))
            services.append(replace(self._by_title[title], ready=ready))
            if len(others) == 1 and others[0][0].node in nodes:
                known = filter(None, (self._pods.get(endpoint.pod_uid) for endpoint in others[0]))
                neighbours |= {pod.uid: self._neighbour(pod) for pod in known}
        return tuple(services), tuple(neighbours.values())

    def _others(self, service: str, key: Key) -> Iterator[list[Endpoint]]:
        """For each node, a few of the Service's endpoints that are not this workload's."""
        for endpoints in self._on_node[service].values():
            others = (found for found in endpoints if self._key_of.get(found.pod_uid) != key)
            if some := list(islice(others, _ENOUGH)):
                yield some

    def _neighbour(self, pod: Pod) -> Neighbour:
        owner, workload = self._owner(pod), None
        if owner is not None:
            workload = replace(owner.workload, pods=tuple(self._members[self._key_of[pod.uid]]))
        return Neighbour(pod, workload, self._budgets_of([pod]), self._sole_claim(pod))

    def _ip_groups(self, service: Service) -> list[IpGroup]:
        """Without AWS, a group counts as an NLB's unless an Ingress leads to its Service."""
        inventory, title = self._inventory, service.title
        is_alb = inventory.is_ip_target_of_ingress(title) and not service.wants_ip_targets
        kind: BalancerKind = "alb" if is_alb else "nlb"
        groups = [
            IpGroup(binding.group, title)
            if binding.is_foreign or not binding.group
            else IpGroup(binding.group, title, kind, {})
            for binding in inventory.bindings.get(title, ())
        ]
        if groups or not (is_alb or service.wants_ip_targets):
            return groups
        return [IpGroup(title, title, kind, {} if is_alb or inventory.expects_bindings else None)]
