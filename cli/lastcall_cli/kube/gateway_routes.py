"""The routes that are attached to Gateways."""

from dataclasses import dataclass
from functools import cached_property

from lastcall.kube.client import Json, Kube
from lastcall.kube.server import served_at
from lastcall_cli.kube.balancer_owners import Owner, parse_owner

GROUP = "gateway.networking.k8s.io"
KINDS = {f"{kind.lower()}routes": f"{kind}Route" for kind in ("HTTP", "GRPC", "TCP", "UDP", "TLS")}


@dataclass(frozen=True)
class Route:
    owner: Owner
    gateways: frozenset[str]  # As namespace/name.


class Routes:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    @cached_property
    def _roots(self) -> dict[str, str]:
        found = {kind: served_at(self._kube, f"{kind}.{GROUP}") for kind in KINDS}
        return {resource: roots[0] for resource, roots in found.items() if roots}

    def find(self) -> list[Route]:
        return [
            Route(parse_owner(KINDS[resource], root, resource, thing), _gateways(thing))
            for resource, root in self._roots.items()
            for thing in self._kube.list(f"{root}/{resource}")
        ]


def _gateways(route: Json) -> frozenset[str]:
    return frozenset(
        f"{parent.get('namespace', route['metadata']['namespace'])}/{parent.get('name')}"
        for parent in route.get("spec", {}).get("parentRefs", [])
        if (parent.get("group", GROUP), parent.get("kind", "Gateway")) == (GROUP, "Gateway")
    )
