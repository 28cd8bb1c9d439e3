"""Pods with their containers, and the workloads that they belong to."""

from dataclasses import dataclass, field

from lastcall.drain.model.observed import Pod
from lastcall.kube.client import Json, Kube
from lastcall.kube.containers import program_of
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.pods import PODS


@dataclass(frozen=True)
class Container:
    program: str  # The image's name, without its registry and tag.
    tag: str
    command: str = field(repr=False)  # With its arguments, which can hold secrets.


@dataclass(frozen=True)
class WorkloadPod:
    """A pod, and the workload that it belongs to."""

    pod: Pod
    workload: str
    containers: tuple[Container, ...]


def list_workload_pods(kube: Kube) -> list[WorkloadPod]:
    """Every pod with its workload, but for those that have finished or are stopping."""
    unfinished = "status.phase!=Succeeded,status.phase!=Failed"
    found = map(_workload_pod, kube.list(PODS, fieldSelector=unfinished))
    return [member for member in found if member.pod.kill_at is None]


def _workload_pod(manifest: Json) -> WorkloadPod:
    pod, spec = parse_pod(manifest), manifest["spec"]
    owners = manifest["metadata"].get("ownerReferences", [])
    owner = next((owner["name"] for owner in owners if owner.get("controller")), pod.name)
    return WorkloadPod(
        pod=pod,
        # A Deployment's ReplicaSet is named after it and this label.
        workload=f"{pod.namespace}/{owner}".removesuffix(f"-{pod.labels.get('pod-template-hash')}"),
        containers=tuple(map(_container, spec["containers"])),
    )


def _container(container: Json) -> Container:
    program, tag = program_of(container)
    command = [*container.get("command", []), *container.get("args", [])]
    return Container(program, tag, " ".join(command))
