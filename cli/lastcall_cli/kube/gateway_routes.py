"""The Gateway API's routes. AWS's controller does not delete a Gateway that still has a route."""

from lastcall.kube.client import Kube
from lastcall_cli.kube.balancer_owners import KubeObject, list_objects

GROUP = "gateway.networking.k8s.io"
KINDS = {f"{kind.lower()}routes": f"{kind}Route" for kind in ("HTTP", "GRPC", "TCP", "UDP", "TLS")}


def list_routes(kube: Kube) -> list[KubeObject]:
    """The Gateway API's routes, of every kind that is installed."""
    return [
        route
        for plural, kind in KINDS.items()
        for route in list_objects(kube, f"{plural}.{GROUP}", kind)
    ]


def gateways_of(route: KubeObject) -> set[str]:
    """The Gateways that a route is attached to, each as `Gateway namespace/name`."""
    return {
        f"Gateway {parent.get('namespace', route.namespace)}/{parent.get('name')}"
        for parent in route.spec.get("parentRefs", [])
        if parent.get("group", GROUP) == GROUP and parent.get("kind", "Gateway") == "Gateway"
    }
