"""Says of each AWS resource whether it leaks, is kept on purpose, or goes with the cluster."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from lastcall.aws.tagged_resources import Kind, Resource
from lastcall.kube.balancer_owners import BINDING, Owner

_OWNER_TAGS = {
    "kubernetes.io/service-name": "Service",
    "service.k8s.aws/stack": "Service",
    "service.eks.amazonaws.com/stack": "Service",
    "ingress.k8s.aws/stack": "Ingress",
    "ingress.eks.amazonaws.com/stack": "Ingress",
    "gateway.k8s.aws.alb/stack": "Gateway",
    "gateway.k8s.aws.nlb/stack": "Gateway",
}
_CLAIM_TAG = "kubernetes.io/created-for/pvc/"
_DELETE = {
    Kind.BALANCER: "elbv2 delete-load-balancer --load-balancer-arn",
    Kind.CLASSIC: "elb delete-load-balancer --load-balancer-name",
    Kind.TARGET_GROUP: "elbv2 delete-target-group --target-group-arn",
    Kind.INTERFACE: "ec2 delete-network-interface --network-interface-id",
    Kind.SECURITY_GROUP: "ec2 delete-security-group --group-id",
    Kind.VOLUME: "ec2 delete-volume --volume-id",
}


class Fate(StrEnum):
    LEAKED = "leaked"
    KEPT = "kept"
    WITH_CLUSTER = "goes-with-cluster"


@dataclass(frozen=True)
class Leftover:
    resource: Resource
    fate: Fate
    reason: str
    in_use_by: Owner | None = None
    protected: bool = False

    def command(self, aws_flags: Sequence[str], kubectl_flags: Sequence[str]) -> str | None:
        """What would remove it. A controller would make it again while its owner exists."""
        if self.fate is Fate.WITH_CLUSTER:
            return None
        resource, steps = self.resource, []
        if self.protected:
            modify = "aws elbv2 modify-load-balancer-attributes --load-balancer-arn"
            off = ["--attributes", "Key=deletion_protection.enabled,Value=false"]
            steps.append([*modify.split(), resource.id, *off, *aws_flags])
        if owner := self.in_use_by:
            # Istio has a Gateway too.
            kind = owner.kind.lower() + ".gateway.networking.k8s.io" * (owner.kind == "Gateway")
            what = [kind, owner.name, "--namespace", owner.namespace]
            steps.append(["kubectl", "delete", *what, *kubectl_flags])
        else:
            steps.append(["aws", *_DELETE[resource.kind].split(), resource.id, *aws_flags])
        return " && ".join(map(shlex.join, steps))


@dataclass(frozen=True)
class Circumstances:
    cluster: str
    exists: bool
    owners: Sequence[Owner] = ()
    volumes_leak: bool = False
    retained: Collection[str] = ()  # Volumes that stay even when the others are deleted.

    def judge(self, resource: Resource) -> Leftover:
        if resource.tags.get(f"kubernetes.io/cluster/{self.cluster}") == "shared":
            return Leftover(resource, Fate.KEPT, "it is tagged as shared")
        if resource.kind is Kind.VOLUME:
            return Leftover(resource, *self._of_volume(resource))
        if resource.kind is Kind.INTERFACE:
            return Leftover(resource, *self._of_interface(resource))
        if resource.kind is Kind.SECURITY_GROUP and not _is_for_balancers(resource):
            return Leftover(resource, *self._of_cluster_group(resource))
        title = owner_title(resource)
        if owner := next((each for each in self.owners if is_owner(each, resource)), None):
            return Leftover(resource, Fate.LEAKED, f"{owner.title} still exists", owner)
        reason = f"it was made for {title}" if title else "it is tagged for the cluster"
        return Leftover(resource, Fate.LEAKED, reason)

    def _of_volume(self, volume: Resource) -> tuple[Fate, str]:
        if volume.dies_with_instance:
            return self._with_cluster("it is a node's disk")
        claim = "/".join(volume.tags.get(_CLAIM_TAG + key, "") for key in ("namespace", "name"))
        data = f"it holds the data of claim {claim}" if claim != "/" else "it may hold data"
        if not self.volumes_leak:
            return Fate.KEPT, data
        if volume.id in self.retained:
            return Fate.KEPT, f"{data}, and its reclaim policy is Retain"
        return Fate.LEAKED, f"volumes were to be deleted, and {data}"

    def _of_interface(self, interface: Resource) -> tuple[Fate, str]:
        if interface.attached:
            return self._with_cluster("it is attached to a node")
        return Fate.LEAKED, "it is attached to nothing"

    def _of_cluster_group(self, group: Resource) -> tuple[Fate, str]:
        if "aws:eks:cluster-name" in group.tags:
            return self._with_cluster("it is EKS's own security group")
        return self._with_cluster("it was made with the cluster, not by a controller")

    def _with_cluster(self, reason: str) -> tuple[Fate, str]:
        if self.exists:
            return Fate.WITH_CLUSTER, reason
        return Fate.LEAKED, f"{reason}, but the cluster is gone"


def owner_title(resource: Resource) -> str:
    """As its tags give it. An Ingress group has a name and no namespace."""
    tags = resource.tags
    return next((f"{kind} {tags[key]}" for key, kind in _OWNER_TAGS.items() if key in tags), "")


def is_owner(owner: Owner, resource: Resource) -> bool:
    title = owner_title(resource)
    groups = (each.partition("/")[2] for each in owner.finalizers if each.startswith("group."))
    return owner.kind != BINDING and title in (owner.title, *(f"Ingress {g}" for g in groups))


def _is_for_balancers(group: Resource) -> bool:
    return group.name.startswith("k8s-") or "elbv2.k8s.aws/cluster" in group.tags
