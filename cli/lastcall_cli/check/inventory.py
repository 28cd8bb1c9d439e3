"""The Kubernetes objects to check, whether they came from a cluster or from manifests.

They are parsed by the same code as in a drain, so a check and a drain see the same pod.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from lastcall.drain.model.observed import Budget, Endpoint, Observation, Pod, Service
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.policies import PolicyWords
from lastcall.kube.services import Binding, parse_binding, parse_service, parse_slice
from lastcall.kube.workloads import parse_budget
from lastcall.label_selectors import Selector, from_manifest
from lastcall.type_aliases import Json, Labels
from lastcall_cli.check.kinds import CONTROLLERS, MINIMUM_FIELDS, Key, PodFacts, parse_spec

STDIN = "standard input"
WAIVE = "lastcall/waive"  # The annotation for all kinds of gap. `-KIND` after it names one kind.
TARGET_TYPE = "alb.ingress.kubernetes.io/target-type"
_FORWARDS_TO = re.compile(r'"serviceName"\s*:\s*"([^"]+)"', re.IGNORECASE)

Progress = Callable[[str, str], None]  # Takes the step under way, and how far it is.


class Location(NamedTuple):
    """The file and line at which an object is written."""

    file: str
    line: int
    template: str = ""  # The file of the Helm chart from which the object was rendered.

    def __str__(self) -> str:
        return self.template if self.template and self.file == STDIN else f"{self.file}:{self.line}"


class Scaler(NamedTuple):
    """The HorizontalPodAutoscaler or KEDA ScaledObject that scales a workload."""

    key: Key
    minimum: int
    maximum: int


@dataclass(frozen=True)
class Omission:
    """An object, a file or a kind of object that was not checked, with the cause."""

    subject: str
    cause: str
    hides_gaps: bool = True  # False: the other results are complete without it.
    source: Location | None = None
    waived: str = ""  # The waiver's reason.


class Inventory:
    """All objects that one check looks at. Services' facts are keyed by namespace/name."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # The pods that run or will run, by UID.
        self.specs: dict[str, PodFacts] = {}  # By pod UID.
        self.manifests: dict[Key, Json] = {}  # Of controllers, Services and claims.
        self.autoscalers: dict[Key, Scaler] = {}  # By workload.
        self.budgets: list[Budget] = []
        self.covered: dict[str, list[Pod]] = {}  # Each PodDisruptionBudget's pods, by its title.
        self.waivers: dict[tuple[str, str], str] = {}  # Reasons, by object title and annotation.

        self.services: list[Service] = []
        self.endpoints = defaultdict[str, list[Endpoint]](list)
        self.bindings = defaultdict[str, list[Binding]](list)
        self.ingress_target_types = defaultdict[str, set[str]](set)

        # Few workloads depend on these two, so they are read on demand.
        self.read_policies: Callable[[], PolicyWords | None] = lambda: None  # None: not allowed.
        self.read_node: Callable[[str], Observation] = lambda name: Observation(None)

        self.unread: set[str] = set()  # The kinds of which objects may exist that are not known.
        self.omissions: list[Omission] = []
        self.notes: list[str] = []  # What was assumed.

        # Only manifests have these.
        self.locations: dict[Key, Location] = {}
        self.without_namespace: set[Key] = set()

    def add(self, kind: str, manifest: Json) -> None:
        """Adds an object in the API server's form. The items of its lists name no kind."""
        metadata = manifest["metadata"]
        key = Key(kind, metadata["namespace"], metadata["name"])
        annotations = metadata.get("annotations", {})
        if kind in CONTROLLERS or kind == "Pod":
            self.add_waivers(key, annotations)
        match kind:
            case "Pod" if (pod := parse_pod(manifest)).is_live:
                self.pods[pod.uid] = pod
                self.specs[pod.uid] = parse_spec(pod.name, manifest["spec"])
            case "Service" if service := parse_service(manifest):
                self.services.append(service)
                self.manifests[key] = manifest
            case "EndpointSlice":
                name, _, endpoints = parse_slice(manifest)
                self.endpoints[f"{key.namespace}/{name}"] += endpoints
            case "PodDisruptionBudget" if budget := parse_budget(manifest):
                self.budgets.append(budget)
            case "TargetGroupBinding" if (binding := parse_binding(manifest)).is_ip:
                self.bindings[binding.service].append(binding)
            case "HorizontalPodAutoscaler" | "ScaledObject":
                self._add_autoscaler(key, manifest)
            case "Ingress":
                for name in _backends_of(manifest.get("spec", {}), annotations):
                    target_type = annotations.get(TARGET_TYPE, "instance")
                    self.ingress_target_types[f"{key.namespace}/{name}"].add(target_type)
            case _ if kind in CONTROLLERS or kind == "PersistentVolumeClaim":
                self.manifests[key] = manifest
        metadata.pop("managedFields", None)  # It is most of a manifest's size.

    def add_waivers(self, key: Key, annotations: Json) -> None:
        """Keeps the reason from each of an object's `lastcall/waive` annotations."""
        for annotation, reason in annotations.items():
            if annotation.startswith(WAIVE) and isinstance(reason, str):
                self.waivers[key.title, annotation] = reason.strip()

    def spec_of(self, key: Key) -> Json:
        """The spec of a controller or a Service. Empty if the object is not known."""
        spec: Json = self.manifests.get(key, {}).get("spec", {})
        return spec

    def owners_of(self, key: Key) -> list[Key]:
        """The owners of a controller, such as the CronJob that owns a Job."""
        return key.owners_in(self.manifests.get(key, {}))

    def template_holder(self, workload: Key) -> Key:
        """The object that has a workload's pod template. A Rollout may use a Deployment's."""
        reference = self.spec_of(workload).get("workloadRef")
        return workload.resolve(reference) if reference else workload

    def template_of(self, workload: Key) -> Json:
        """A workload's pod template. Empty if that is not known."""
        holder = self.template_holder(workload)
        spec = self.spec_of(holder)
        if holder.kind == "CronJob" and spec:
            spec = spec["jobTemplate"]["spec"]
        template: Json = spec.get("template", {})
        is_whole = holder.kind in CONTROLLERS and template.get("spec", {}).get("containers")
        return template if is_whole else {}

    def _add_autoscaler(self, key: Key, manifest: Json) -> None:
        spec = manifest["spec"]
        minimum = spec.get(MINIMUM_FIELDS[key.kind]) or 1  # With no pod, there is nothing to harm.
        maximum = spec.get("maxReplicas", minimum)
        if key.kind == "ScaledObject":
            maximum = spec.get("maxReplicaCount", 100)
        # KEDA makes a HorizontalPodAutoscaler of its own, and would undo a change to that.
        keda = (owner for owner in key.owners_in(manifest) if owner.kind == "ScaledObject")
        workload = key.resolve(spec["scaleTargetRef"])
        self.autoscalers[workload] = Scaler(next(keda, key), minimum, maximum)


def owner_key(pod: Pod) -> Key:
    """The key of the controller that owns a pod. Its kind is empty if the pod has no owner."""
    return Key(pod.owner_kind or "", pod.namespace, pod.owner_name or "")


def _backends_of(spec: Json, annotations: Labels) -> list[str]:
    """The names of the Services to which an Ingress sends requests."""
    backends = [spec.get("defaultBackend", {})]
    for rule in spec.get("rules", ()):
        backends += [path.get("backend", {}) for path in rule.get("http", {}).get("paths", ())]
    names = [backend["service"]["name"] for backend in backends if "service" in backend]
    for annotation, action in annotations.items():
        if annotation.startswith("alb.ingress.kubernetes.io/actions."):
            names += _FORWARDS_TO.findall(action)
    return names


class PodIndex:
    """Finds pods by a label selector or by an IP address, without trying each of thousands."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        # Each pod is filed under its namespace alone, and under that with each of its labels.
        self._filed = defaultdict[object, list[Pod]](list)
        self.by_address: dict[tuple[str, str], str] = {}  # Pod UIDs, by namespace and IP address.
        for pod in pods:
            for address in pod.addresses:
                self.by_address[pod.namespace, address] = pod.uid
            self._filed[pod.namespace].append(pod)
            for label, value in pod.labels.items():
                self._filed[pod.namespace, label, value].append(pod)

    def matching(self, namespace: str, selector: Selector) -> list[Pod]:
        """The pods that match. Only the pods with the selector's rarest label are tried."""
        by_requirement = (
            [self._filed[namespace, rule.key, value] for value in rule.values]
            for rule in selector.requirements
            if rule.values and not rule.negated
        )
        rarest = min(
            by_requirement, key=lambda lists: sum(map(len, lists)), default=[self._filed[namespace]]
        )
        return [pod for pod in chain(*rarest) if selector.matches(pod.labels)]

    def selected(self, namespace: str, labels: Labels) -> list[Pod]:
        """The pods that a Service with this selector has. An empty selector selects no pod."""
        return self.matching(namespace, from_manifest({"matchLabels": labels})) if labels else []
