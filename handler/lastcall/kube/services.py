"""Services, and the endpoints of those with externalTrafficPolicy: Local."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from lastcall.drain.observed import Endpoint, LocalService, Pod, Service
from lastcall.kube.client import Json, Kube, path

IP_ANNOTATIONS = {
    "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip",
    "service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip",
}


@dataclass(frozen=True)
class Services:
    """All of a cluster's."""

    local: tuple[LocalService, ...]
    # By namespace and the first label of the selector, as a namespace can have thousands.
    by_label: Mapping[tuple[str, str, str], list[Service]]

    def selecting(self, pod: Pod) -> tuple[Service, ...]:
        near = (self.by_label.get((pod.namespace, *label), []) for label in pod.labels.items())
        return tuple(service for some in near for service in some if service.selects(pod.labels))


def list_services(kube: Kube) -> Services:
    found = kube.collect("/api/v1/services", lambda one: (_service(one), _local_service(one)))
    by_label = defaultdict(list)
    for service, _ in found:
        if service is not None:
            by_label[service.namespace, *min(service.selector.items())].append(service)
    return Services(tuple(local for _, local in found if local), dict(by_label))


def local_services(kube: Kube) -> tuple[LocalService, ...]:
    """NodePort Services count too, since ALBs target them."""
    return list_services(kube).local


def _service(service: Json) -> Service | None:
    metadata, spec = service["metadata"], service["spec"]
    if not spec.get("selector") or spec.get("type") == "ExternalName":
        return None
    return Service(
        namespace=metadata["namespace"],
        name=metadata["name"],
        selector=spec["selector"],
        headless=spec.get("clusterIP") == "None",
        forwards_from_outside=spec.get("externalTrafficPolicy") == "Cluster",
        wants_ip_targets=bool(IP_ANNOTATIONS.items() & metadata.get("annotations", {}).items()),
    )


def _local_service(service: Json) -> LocalService | None:
    spec = service["spec"]
    if spec.get("externalTrafficPolicy") != "Local":
        return None
    return LocalService(
        namespace=service["metadata"]["namespace"],
        name=service["metadata"]["name"],
        selector=spec.get("selector", {}),
        node_ports=frozenset(
            port["nodePort"] for port in spec.get("ports", []) if "nodePort" in port
        ),
    )


def with_endpoints(kube: Kube, service: LocalService) -> LocalService:
    slices = kube.list(
        path("/apis/discovery.k8s.io/v1/namespaces", service.namespace, "endpointslices"),
        labelSelector=f"kubernetes.io/service-name={service.name}",
    )
    # A set, because a dual-stack Service lists each pod twice.
    ready = {
        Endpoint(endpoint.get("targetRef", {}).get("uid", ""), endpoint.get("nodeName", ""))
        for each in slices
        for endpoint in each.get("endpoints") or []
        if endpoint.get("conditions", {}).get("ready") is not False
    }
    return replace(service, ready=tuple(ready))
