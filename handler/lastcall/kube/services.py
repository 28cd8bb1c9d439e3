"""Services with externalTrafficPolicy: Local, and their endpoints."""

from dataclasses import replace

from lastcall.drain.observed import Endpoint, LocalService
from lastcall.kube.client import Json, Kube, path


def local_services(kube: Kube) -> tuple[LocalService, ...]:
    """NodePort Services count too, since ALBs target them."""
    return kube.collect("/api/v1/services", _local_service)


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
