"""The objects to check, from a cluster or from manifests, parsed as a drain parses them."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from lastcall.drain.model.observed import Budget, Endpoint, LocalService, Pod, Service
from lastcall.kube.budgets import parse_budget
from lastcall.kube.client import Json
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.policies import PolicyWords
from lastcall.kube.services import parse_local_service, parse_service, parse_slice
from lastcall.kube.target_group_bindings import Binding, parse_ip_binding
from lastcall_cli.check.kinds import CONTROLLERS, Key
from lastcall_cli.check.limits import Limit
from lastcall_cli.check.pod_specs import PodSpec, Port, parse_spec
from lastcall_cli.check.waivers import Waiver, on_object

STDIN = "standard input"
_ALB = "alb.ingress.kubernetes.io/"
_FORWARDS_TO = re.compile(r'"serviceName"\s*:\s*"([^"]+)"', re.IGNORECASE)

Progress = Callable[[str, str], None]  # Takes the step under way, and how far it is.


@dataclass(frozen=True)
class Source:
    """Where an object is written."""

    file: str
    line: int
    template: str = ""  # The file of the Helm chart from which it was rendered.

    def __str__(self) -> str:
        return self.template if self.template and self.file == STDIN else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Autoscaler:
    """An HPA, or KEDA's ScaledObject."""

    key: Key
    least: int
    most: int


@dataclass(frozen=True)
class Omission:
    """Something that was not checked."""

    subject: str
    cause: str
    hides_gaps: bool = True  # False: the verdicts stand without it.
    source: Source | None = None
    waived: str = ""  # The waiver's reason.


@dataclass
class Inventory:
    """Services are keyed by their titles."""

    pods: dict[str, Pod] = field(default_factory=dict)  # Those that run or will, by UID.
    specs: dict[str, PodSpec] = field(default_factory=dict)  # By pod UID.
    controllers: dict[Key, Json] = field(default_factory=dict)
    autoscalers: dict[Key, Autoscaler] = field(default_factory=dict)  # By workload.
    budgets: list[Budget] = field(default_factory=list)
    claims: dict[tuple[str, str], Json] = field(default_factory=dict)  # By namespace and name.
    waivers: dict[str, list[Waiver]] = field(default_factory=dict)  # By their object's title.

    services: dict[str, Service] = field(default_factory=dict)
    local: dict[str, LocalService] = field(default_factory=dict)
    target_ports: dict[str, list[Port]] = field(default_factory=dict)  # Those of TCP.
    endpoints: dict[str, list[Endpoint]] = field(default_factory=lambda: defaultdict(list))
    bindings: dict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    # The target type that each Ingress gives a Service, and the one that a Service asks for.
    ingress_targets: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    own_targets: dict[str, str] = field(default_factory=dict)

    # Few workloads depend on these, so they are read on demand. None: they cannot be read.
    policies: Callable[[], PolicyWords | None] = lambda: PolicyWords({})
    limit_of: Callable[..., Limit | None] = lambda node, settings: None
    expects_bindings: bool = False  # Those that a controller makes are not in the inventory.
    unread: set[str] = field(default_factory=set)  # Kinds.
    omissions: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What was assumed.

    # Only of manifests.
    sources: dict[Key, Source] = field(default_factory=dict)
    without_namespace: set[Key] = field(default_factory=set)

    def add(self, kind: str, found: Json) -> None:
        """Takes an object as the API server has it. The items of its lists name no kind."""
        if kind in CONTROLLERS or kind == "Pod":
            self.add_waivers(Key.of(kind, found), found)
        if kind in CONTROLLERS:
            found["metadata"].pop("managedFields", None)
            self.controllers[Key.of(kind, found)] = found
        else:
            _ADDERS[kind](self, found)

    def add_waivers(self, key: Key, found: Json) -> None:
        if given := on_object(found["metadata"].get("annotations", {})):
            self.waivers[key.title] = given

    def is_ip_target_of_ingress(self, service: str) -> bool:
        types = self.ingress_targets.get(service, ())
        return any(self.own_targets.get(service, its_type) == "ip" for its_type in types)


def _add_pod(inventory: Inventory, found: Json) -> None:
    pod = parse_pod(found)
    if pod.is_live:
        inventory.pods[pod.uid] = pod
        inventory.specs[pod.uid] = parse_spec(pod.name, found["spec"])


def _add_service(inventory: Inventory, found: Json) -> None:
    if service := parse_service(found):
        inventory.services[service.title] = service
        inventory.target_ports[service.title] = [
            port.get("targetPort") or port["port"]
            for port in found["spec"].get("ports", ())
            if port.get("protocol", "TCP") == "TCP"
        ]
        if local := parse_local_service(found):
            inventory.local[service.title] = local
        if its_type := found["metadata"].get("annotations", {}).get(f"{_ALB}target-type"):
            inventory.own_targets[service.title] = its_type


def _add_slice(inventory: Inventory, found: Json) -> None:
    name, _, endpoints = parse_slice(found)
    inventory.endpoints[f"{found['metadata']['namespace']}/{name}"] += endpoints


def _add_budget(inventory: Inventory, found: Json) -> None:
    if budget := parse_budget(found):
        inventory.budgets.append(budget)


def _add_claim(inventory: Inventory, found: Json) -> None:
    key = Key.of("PersistentVolumeClaim", found)
    modes = found["spec"].get("accessModes", ())
    inventory.claims[key.namespace, key.name] = {"spec": {"accessModes": modes}}


def _add_autoscaler(inventory: Inventory, found: Json) -> None:
    """KEDA makes an HPA of its own, and would undo a change to that."""
    spec, key = found["spec"], Key.of("HorizontalPodAutoscaler", found)
    for owner in found["metadata"].get("ownerReferences", ()):
        if owner["kind"] == "ScaledObject":
            key = Key(owner["kind"], key.namespace, owner["name"])
    scaled = Key(spec["scaleTargetRef"]["kind"], key.namespace, spec["scaleTargetRef"]["name"])
    least = max(1, spec.get("minReplicas", 1))
    inventory.autoscalers[scaled] = Autoscaler(key, least, spec.get("maxReplicas", least))


def _add_scaled_object(inventory: Inventory, found: Json) -> None:
    spec, key = found["spec"], Key.of("ScaledObject", found)
    target = spec["scaleTargetRef"]
    scaled = Key(target.get("kind", "Deployment"), key.namespace, target["name"])
    least = max(1, spec.get("minReplicaCount", 0))  # With no pod, there is nothing to harm.
    inventory.autoscalers[scaled] = Autoscaler(key, least, spec.get("maxReplicaCount", 100))


def _add_binding(inventory: Inventory, found: Json) -> None:
    if binding := parse_ip_binding(found):
        inventory.bindings[binding.service].append(binding)


def _add_ingress(inventory: Inventory, found: Json) -> None:
    metadata, spec = found["metadata"], found.get("spec", {})
    annotations = metadata.get("annotations", {})
    paths = (
        path for rule in spec.get("rules", ()) for path in rule.get("http", {}).get("paths", ())
    )
    backends = [spec.get("defaultBackend", {}), *(path.get("backend", {}) for path in paths)]
    names = [backend.get("service", {}).get("name") for backend in backends]
    for key, action in annotations.items():
        if key.startswith(f"{_ALB}actions."):
            names += _FORWARDS_TO.findall(action)
    for name in filter(None, names):
        its_type = annotations.get(f"{_ALB}target-type", "instance")
        inventory.ingress_targets[f"{metadata['namespace']}/{name}"].add(its_type)


_ADDERS: dict[str, Callable[[Inventory, Json], None]] = {
    "Pod": _add_pod,
    "Service": _add_service,
    "EndpointSlice": _add_slice,
    "PodDisruptionBudget": _add_budget,
    "PersistentVolumeClaim": _add_claim,
    "HorizontalPodAutoscaler": _add_autoscaler,
    "ScaledObject": _add_scaled_object,
    "TargetGroupBinding": _add_binding,
    "Ingress": _add_ingress,
}
