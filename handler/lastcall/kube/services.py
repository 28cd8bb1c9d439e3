"""Services, their endpoints, and the TargetGroupBindings that put them behind load balancers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lastcall.drain.model.observed import Endpoint, Pod, Service, Services
from lastcall.kube.client import Kube, names_of, path
from lastcall.type_aliases import Json

BINDING_APIS = ("elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1")  # The second is Auto Mode's.
IP_ANNOTATIONS = {
    "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip",
    "service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip",
}
_POD_NAME = "statefulset.kubernetes.io/pod-name"
_POD_INDEX = "apps.kubernetes.io/pod-index"
# KEDA's `metricsservice` is an API that its other pods call.
_OF_METRICS = re.compile(r"metrics(?!service)|servicemonitor|exporter|scrape")
_OF_PROFILING = re.compile(r"profiling|pprof")
_FOR_METRICS = re.compile(r"-metrics(-service)?$")
# The usual charts of fluent-bit, external-dns, node-exporter, cert-manager and fluentd.
_EXPORTER_PORTS = {2020, 2021, 7979, 9100, 9402, 24231}
_API_PORTS = {80, 3100, 3200}  # Loki, Mimir and Tempo call theirs http-metrics.


@dataclass(frozen=True)
class ServiceIndex:
    """All of a cluster's Services, indexed so that a pod's Services are found quickly."""

    local: Services
    # By namespace and the first label of the selector, as a namespace can have thousands.
    by_label: Mapping[tuple[str, str, str], list[Service]]
    without_selector: Mapping[str, list[Service]]  # By namespace.

    def selecting(self, pod: Pod) -> Services:
        near = (self.by_label.get((pod.namespace, *label), []) for label in pod.labels.items())
        return tuple(service for some in near for service in some if service.selects(pod.labels))


class Slice(NamedTuple):
    """An EndpointSlice's Service, its ports and its ready endpoints."""

    service: str
    ports: set[str]  # Their names.
    ready: list[Endpoint]


def list_services(kube: Kube) -> ServiceIndex:
    found = kube.collect("/api/v1/services", parse_service)
    by_label, without_selector = defaultdict(list), defaultdict(list)
    for service in with_members_marked(found):
        if service.selector:
            by_label[service.namespace, *min(service.selector.items())].append(service)
        elif service.title != "default/kubernetes":
            without_selector[service.namespace].append(service)
    local = tuple(service for service in found if service.is_local)
    return ServiceIndex(local, by_label, without_selector)


def with_members_marked(services: Sequence[Service]) -> list[Service]:
    """The same Services, with a flag on each that selects just one member of a StatefulSet.

    The flag is set only where other members have such a Service too.
    """

    def member(service: Service) -> tuple[str, str]:
        """The set and the member that it selects, if any."""
        stem, _, index = service.selector.get(_POD_NAME, "").rpartition("-")
        others = sorted(
            item for item in service.selector.items() if item[0] not in (_POD_NAME, _POD_INDEX)
        )
        return f"{service.namespace} {stem} {others}", index or service.selector.get(_POD_INDEX, "")

    members = {
        service.title: member(service)
        for service in services
        if {_POD_NAME, _POD_INDEX} & service.selector.keys()
    }
    sizes = Counter(group for group, _ in set(members.values()))
    marked = {title for title, (group, _) in members.items() if sizes[group] > 1}
    return [
        replace(service, is_for_one_member=True) if service.title in marked else service
        for service in services
    ]


def selector_of(kube: Kube, namespace: str, name: str) -> str:
    """A Service's selector as text for a query.

    Empty if the Service has no selector, or is gone.
    """
    url = path("/api/v1/namespaces", namespace, "services")
    found = kube.list(url, fieldSelector=f"metadata.name={name}")  # RBAC allows only a list.
    labels = (label for service in found for label in service["spec"].get("selector", {}).items())
    return ",".join(f"{key}={value}" for key, value in labels)


def parse_service(service: Json) -> Service | None:
    metadata, spec = service["metadata"], service["spec"]
    if spec.get("type") == "ExternalName":
        return None
    return Service(
        *names_of(service),
        selector=spec.get("selector") or {},
        is_local=spec.get("externalTrafficPolicy") == "Local",
        node_ports=frozenset(
            port["nodePort"] for port in spec.get("ports", []) if "nodePort" in port
        ),
        headless=spec.get("clusterIP") == "None",
        stays_on_node=spec.get("internalTrafficPolicy") == "Local"
        and spec.get("externalTrafficPolicy") != "Cluster",
        only_scraped=_is_only_scraped(metadata["name"], spec),
        lists_unready=spec.get("publishNotReadyAddresses", False),
        wants_ip_targets=bool(IP_ANNOTATIONS.items() & metadata.get("annotations", {}).items()),
    )


def _is_only_scraped(name: str, spec: Json) -> bool:
    """Whether a Service serves only metrics that are scraped.

    Metrics over UDP are pushed, and can be lost.
    """
    ports = [
        port for port in spec.get("ports", []) if not _OF_PROFILING.search(str(port.get("name")))
    ]

    def is_for_metrics(port: Json) -> bool:
        is_named = _OF_METRICS.search(f"{port.get('name')} {port.get('targetPort')}")
        if port.get("port") in _API_PORTS and str(port.get("name")).endswith("http-metrics"):
            is_named = None
        is_all = len(ports) == 1 and _FOR_METRICS.search(name)
        is_scraped = is_named or is_all or port.get("port") in _EXPORTER_PORTS
        return bool(is_scraped) and port.get("protocol", "TCP") == "TCP"

    is_internal = spec.get("type", "ClusterIP") == "ClusterIP"
    return is_internal and bool(ports) and all(map(is_for_metrics, ports))


def with_endpoints(kube: Kube, service: Service) -> Service:
    """The Service with its ready endpoints, read from its EndpointSlices."""
    selector = f"kubernetes.io/service-name={service.name}"
    listed = endpoints_in(kube, service.namespace, selector).get(service.name, ())
    # A set, because a dual-stack Service lists each pod twice.
    ready = {Endpoint(pod.pod_uid, pod.node) for pod in listed if not pod.lacks_port}
    return replace(service, ready=tuple(ready))


def endpoints_in(
    kube: Kube, namespace: str, selector: str = ""
) -> Mapping[str, tuple[Endpoint, ...]]:
    """A namespace's ready endpoints by their Service's name, from the matching EndpointSlices."""
    url = path("/apis/discovery.k8s.io/v1/namespaces", namespace, "endpointslices")
    return endpoints_by_service(kube.collect(url, parse_slice, labelSelector=selector))


def endpoints_by_service(slices: Sequence[Slice]) -> Mapping[str, tuple[Endpoint, ...]]:
    """Sorts the ready endpoints of EndpointSlices by the name of their Service.

    An endpoint is flagged if its slice lacks one of the Service's ports, which means that its pod
    lacks that named port.
    """
    ports, found = defaultdict[str, set[str]](set), defaultdict[str, list[Endpoint]](list)
    for part in slices:
        ports[part.service] |= part.ports
    for part in slices:
        lacks_port = part.ports != ports[part.service]
        found[part.service] += [replace(endpoint, lacks_port=lacks_port) for endpoint in part.ready]
    return {name: tuple(endpoints) for name, endpoints in found.items()}


def parse_slice(part: Json) -> Slice:
    service = part["metadata"].get("labels", {}).get("kubernetes.io/service-name", "")
    ready = [
        Endpoint(
            endpoint.get("targetRef", {}).get("uid", ""), endpoint.get("nodeName", ""), address
        )
        for endpoint in part.get("endpoints") or []
        for address in endpoint["addresses"][:1]
        if _serves(endpoint.get("conditions", {}))
    ]
    return Slice(service, {port.get("name", "") for port in part.get("ports") or []}, ready)


def _serves(conditions: Json) -> bool:
    """Whether an endpoint's conditions let it take traffic.

    `ready` alone is not enough, because publishNotReadyAddresses makes it always true.
    """
    is_ready = False not in (conditions.get("ready"), conditions.get("serving"))
    return is_ready and not conditions.get("terminating")


@dataclass(frozen=True)
class Binding:
    """A TargetGroupBinding, which makes a Service's pods or nodes the targets of a target group."""

    service: str  # As namespace/name.
    group: str  # The target group's ARN or name.
    is_foreign: bool  # The target group is in another account.
    is_ip: bool  # The targets are pods, not instances.


def list_bindings(kube: Kube) -> tuple[Binding, ...]:
    """The cluster's TargetGroupBindings. There are none if no controller for them is installed."""
    return tuple(
        parse_binding(binding)
        for api in BINDING_APIS
        for binding in kube.list_if_installed(f"/apis/{api}/targetgroupbindings")
    )


def parse_binding(binding: Json) -> Binding:
    spec = binding.get("spec", {})
    return Binding(
        f"{binding['metadata']['namespace']}/{spec.get('serviceRef', {}).get('name')}",
        spec.get("targetGroupARN") or spec.get("targetGroupName") or "",
        bool(spec.get("iamRoleArnToAssume")),
        spec.get("targetType") == "ip",
    )
