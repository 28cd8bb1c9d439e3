"""Makes the load balancer of a LoadBalancer Service carry traffic, as its annotations ask."""

import re
from dataclasses import dataclass

from lastcall_sandbox.aws.balancers import Balancers, Pool
from lastcall_sandbox.cluster.admin import Json
from lastcall_sandbox.cluster.cluster import Cluster
from lastcall_sandbox.network import Listener, Network

_PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"
_BUILT_IN_ATTRIBUTES = {"preserve_client_ip.enabled", "proxy_protocol_v2.enabled"}


def target_type(owner: Json) -> str:
    """Returns "ip" or "instance" for a Service, an Ingress or a Gateway."""
    annotations = owner["metadata"].get("annotations", {})
    if annotations.get(f"{_PREFIX}type") == "nlb-ip":
        return "ip"
    keys = f"{_PREFIX}nlb-target-type", "alb.ingress.kubernetes.io/target-type"
    return "ip" if "ip" in map(annotations.get, keys) else "instance"


def is_refused(owner: Json) -> bool:
    """Whether EKS's built-in controller would create no load balancer for this Service.

    That controller serves the type `nlb`, and supports only two target group attributes.
    """
    annotations = owner["metadata"].get("annotations", {})
    pairs = annotations.get(f"{_PREFIX}target-group-attributes", "").split(",")
    attributes = {pair.partition("=")[0].strip() for pair in pairs if pair.strip()}
    return annotations.get(f"{_PREFIX}type") == "nlb" and not attributes <= _BUILT_IN_ATTRIBUTES


@dataclass
class ServiceBalancers:
    """Connects each LoadBalancer Service's target group to its nodes or pods."""

    cluster: Cluster
    balancers: Balancers
    network: Network
    nlb_lag: float = 120.0
    check_time: float = 20.0

    def __post_init__(self) -> None:
        self._open: dict[str, tuple[Pool, Listener | None]] = {}  # By the Service's UID.

    def open(self, service: Json, target_group: str) -> str | None:
        """Registers the Service's targets. Returns a loopback address for HTTP, or None."""
        metadata = service["metadata"]
        port = service["spec"]["ports"][0]
        attributes = metadata.get("annotations", {}).get(f"{_PREFIX}target-group-attributes", "")
        delay = re.search(r"deregistration_delay\.timeout_seconds=([0-9]+)", attributes)
        is_ip = target_type(service) == "ip"
        if is_ip:
            number = port["targetPort"] if isinstance(port["targetPort"], int) else port["port"]
        else:
            number = port.get("nodePort", 0)
        pool = self.balancers.adopt(
            target_group, "ip" if is_ip else "nlb", number, int(delay[1]) if delay else 300
        )
        pool.nlb_lag = self.nlb_lag
        pool.check_time = self.check_time
        if is_ip:
            self.cluster.ip_controller.bind_service(pool, metadata["namespace"], metadata["name"])
        else:
            self.cluster.controller.manage(pool, healthy=False)
        front = self.network.open_front(pool, port["port"])
        self._open[metadata["uid"]] = pool, front
        return front.address if front else None

    def close(self, service: Json) -> None:
        pool, front = self._open.pop(service["metadata"]["uid"], (None, None))
        if front is not None:
            front.close(cut=True)
        if pool is not None:
            self.cluster.ip_controller.unbind(pool)
            del self.balancers.pools[pool.id]
