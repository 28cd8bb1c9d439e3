"""What `doctor` reads of a whole cluster, cut down to what its checks need."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from lastcall.drain.observed import Pod
from lastcall.kube.client import Json, Kube
from lastcall.kube.nodes import NODES, parse_node
from lastcall.kube.pods import PODS, parse_pod
from lastcall.kube.server import served_at

_BINDING_APIS = ("elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1")  # The second is Auto Mode's.
_IP_ANNOTATIONS = {
    "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip",
    "service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip",
}


@dataclass(frozen=True)
class Container:
    program: str  # The image's name, without its registry and tag.
    tag: str
    command: str = field(repr=False)  # With its arguments, which can hold secrets.


@dataclass(frozen=True)
class Member:
    """A pod, and the workload that it belongs to."""

    pod: Pod
    workload: str
    containers: tuple[Container, ...]
    delays_stop: bool
    readiness_gates: tuple[str, ...]


@dataclass(frozen=True)
class Machine:
    node: str
    instance_id: str | None
    kubelet_version: str


@dataclass(frozen=True)
class IpService:
    """A Service whose pods are a load balancer's targets."""

    namespace: str
    name: str
    selector: Mapping[str, str]


def members(kube: Kube) -> list[Member]:
    """Leaves out pods that have finished or are stopping."""
    unfinished = "status.phase!=Succeeded,status.phase!=Failed"
    found = map(_member, kube.list(PODS, fieldSelector=unfinished))
    return [each for each in found if each.pod.kill_at is None]


def machines(kube: Kube) -> list[Machine]:
    return [
        Machine(
            node["metadata"]["name"],
            parse_node(node).instance_id,
            node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""),
        )
        for node in kube.list(NODES)
    ]


def ip_services(kube: Kube) -> list[IpService]:
    bound = {
        (each["metadata"]["namespace"], each["spec"].get("serviceRef", {}).get("name"))
        for each in _bindings(kube)
        if each.get("spec", {}).get("targetType") == "ip"
    }
    found = []
    for service in kube.list("/api/v1/services"):
        metadata = service["metadata"]
        key = metadata["namespace"], metadata["name"]
        if key in bound or _IP_ANNOTATIONS.items() & metadata.get("annotations", {}).items():
            found.append(IpService(*key, service["spec"].get("selector", {})))
    return found


def _bindings(kube: Kube) -> Iterator[Json]:
    for api in _BINDING_APIS:
        if f"/apis/{api}" in served_at(kube, f"targetgroupbindings.{api.partition('/')[0]}"):
            yield from kube.list(f"/apis/{api}/targetgroupbindings")


def _member(manifest: Json) -> Member:
    pod, spec = parse_pod(manifest), manifest["spec"]
    owners = manifest["metadata"].get("ownerReferences", [])
    owner = next((each["name"] for each in owners if each.get("controller")), pod.name)
    hooks = [each.get("lifecycle", {}).get("preStop") for each in spec["containers"]]
    return Member(
        pod=pod,
        # A Deployment's ReplicaSet is named after it and this label.
        workload=f"{pod.namespace}/{owner}".removesuffix(f"-{pod.labels.get('pod-template-hash')}"),
        containers=tuple(map(_container, spec["containers"])),
        delays_stop=any(hook and hook.get("sleep", {}).get("seconds") != 0 for hook in hooks),
        readiness_gates=tuple(each["conditionType"] for each in spec.get("readinessGates", [])),
    )


def _container(container: Json) -> Container:
    image = container.get("image", "").partition("@")[0]
    program, _, tag = image.rpartition("/")[2].partition(":")
    command = [*container.get("command", []), *container.get("args", [])]
    return Container(program, tag, " ".join(command))
