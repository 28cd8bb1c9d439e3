"""Says of each AWS resource whether it leaks, is kept on purpose, or goes with the cluster."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from lastcall_cli.aws.cluster_machines import pool_of
from lastcall_cli.aws.tagged_resources import Kind, Resource, clusters_in
from lastcall_cli.kube.balancer_owners import BINDING, Owner

_OWNER_TAGS = {
    "kubernetes.io/service-name": "Service",
    "service.k8s.aws/stack": "Service",
    "service.eks.amazonaws.com/stack": "Service",
    "ingress.k8s.aws/stack": "Ingress",
    "ingress.eks.amazonaws.com/stack": "Ingress",
    "gateway.k8s.aws.alb/stack": "Gateway",
    "gateway.k8s.aws.nlb/stack": "Gateway",
}
_CONTROLLER_TAGS = ("elbv2.k8s.aws/cluster", "ingress.k8s.aws/cluster", *_OWNER_TAGS)
# The cloud controller tags a group for the cluster alone, and names it after the Service's UID.
_OF_CLOUD_CONTROLLER = re.compile(r"k8s-elb-a[0-9a-f]+")
_CLAIM_TAG = "kubernetes.io/created-for/pvc/"
_BY_NO_CONTROLLER = "it was made with the cluster, not by a controller"
_DELETE = {
    Kind.BALANCER: "elbv2 delete-load-balancer --load-balancer-arn",
    Kind.CLASSIC: "elb delete-load-balancer --load-balancer-name",
    Kind.TARGET_GROUP: "elbv2 delete-target-group --target-group-arn",
    Kind.INSTANCE: "ec2 terminate-instances --instance-ids",
    Kind.INTERFACE: "ec2 delete-network-interface --network-interface-id",
    Kind.SECURITY_GROUP: "ec2 delete-security-group --group-id",
    Kind.VOLUME: "ec2 delete-volume --volume-id",
    Kind.RECORD: "route53 change-resource-record-sets --hosted-zone-id",
}


class Fate(StrEnum):
    LEAKED = "leaked"
    KEPT = "kept"
    WITH_CLUSTER = "goes-with-cluster"
    BLOCKS_VPC = "blocks-vpc"


@dataclass(frozen=True)
class LeftoverResource:
    resource: Resource
    fate: Fate
    reason: str
    in_use_by: Owner | None = None
    protected: bool = False
    in_use: bool = False  # Or it may be.

    @property
    def is_removable(self) -> bool:
        return not (self.in_use or self.in_use_by) and self.fate in (Fate.LEAKED, Fate.KEPT)

    def command(self, aws_flags: Sequence[str]) -> str | None:
        """What would remove it. There is none for what is in use, as it might be pasted."""
        if not self.is_removable:
            return None
        resource, steps = self.resource, []
        if self.protected:
            modify = "aws elbv2 modify-load-balancer-attributes --load-balancer-arn"
            off = ["--attributes", "Key=deletion_protection.enabled,Value=false"]
            steps.append([*modify.split(), resource.id, *off, *aws_flags])
        what = resource.arguments or (resource.id,)
        steps.append(["aws", *_DELETE[resource.kind].split(), *what, *aws_flags])
        return " && ".join(map(shlex.join, steps))


@dataclass(frozen=True)
class Circumstances:
    cluster: str
    exists: bool
    owners: Sequence[Owner] = ()
    volumes_leak: bool = False
    retained: Collection[str] = ()  # Volumes that stay even when the others are deleted.
    emptied: bool = False  # A teardown has stopped its workloads.
    pools_stay: bool = False  # The caller will delete the NodePools.
    deleted: Collection[str] = ()  # By that teardown.
    bound: Collection[str] = ()  # Volumes that a PersistentVolume stands for.
    other_clusters: Mapping[str, str] = field(default_factory=dict)  # Each with "exists" or so.

    @property
    def is_live(self) -> bool:
        return self.exists and not self.emptied

    def judge(self, resource: Resource) -> LeftoverResource:
        claim = resource.tags.get(f"kubernetes.io/cluster/{self.cluster}", "owned")
        if claim == "shared":
            return LeftoverResource(resource, Fate.KEPT, "it is tagged as shared", in_use=True)
        if claim != "owned" and not _is_a_controllers(resource) and not pool_of(resource):
            reason = f"its tag for the cluster says {claim!r}, and not 'owned'"
            return LeftoverResource(resource, Fate.KEPT, reason, in_use=True)
        if others := sorted(clusters_in(resource.tags) & self.other_clusters.keys()):
            reason = f"it is tagged for cluster {others[0]} too, which "
            return LeftoverResource(
                resource, Fate.KEPT, reason + self.other_clusters[others[0]], in_use=True
            )
        if resource.kind is Kind.VOLUME:
            is_bound = self.is_live and resource.id in self.bound
            fate, reason = self._of_volume(resource)
            # Another cluster can adopt a volume and leave its tags as they are.
            in_use = resource.attached or is_bound or fate is Fate.KEPT
            return LeftoverResource(resource, fate, reason, in_use=in_use)
        if resource.kind is Kind.INTERFACE:
            # The CNI makes an interface some time before it attaches it.
            in_use = resource.attached or self.is_live
            return LeftoverResource(resource, *self._of_interface(resource), in_use=in_use)
        if resource.kind is Kind.INSTANCE:
            return self._of_instance(resource)
        if resource.kind is Kind.SECURITY_GROUP and not _is_a_controllers(resource):
            return LeftoverResource(resource, *self._of_cluster_group(resource))
        return self._of_balancing(resource)

    def _of_balancing(self, resource: Resource) -> LeftoverResource:
        if owner := next((owner for owner in self.owners if is_owner(owner, resource)), None):
            return LeftoverResource(resource, Fate.LEAKED, f"{owner.title} still exists", owner)
        if title := owner_title(resource):
            return LeftoverResource(resource, Fate.LEAKED, f"it was made for {title}")
        if not _is_a_controllers(resource):
            return LeftoverResource(resource, *self._with_cluster(_BY_NO_CONTROLLER))
        return LeftoverResource(
            resource, Fate.LEAKED, "it is tagged for the cluster", in_use=self.is_live
        )

    def _of_instance(self, instance: Resource) -> LeftoverResource:
        if not (pool := pool_of(instance)):
            fate, reason = self._with_cluster("it was made with the cluster")
            return LeftoverResource(
                instance, fate, reason, in_use=True
            )  # A bastion has other work too.
        reason = f"it belongs to NodePool {pool}, and no group takes it along"
        found = LeftoverResource(instance, Fate.LEAKED, reason, in_use=self.is_live)
        return replace(found, fate=Fate.KEPT, in_use=True) if self.pools_stay else found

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
        return self._with_cluster(_BY_NO_CONTROLLER)

    def _with_cluster(self, reason: str) -> tuple[Fate, str]:
        if self.exists:
            return Fate.WITH_CLUSTER, reason
        return Fate.LEAKED, f"{reason}, but the cluster is gone"


def owner_title(resource: Resource) -> str:
    """The object that its tags say it was made for. An Ingress group has no namespace."""
    tags = resource.tags
    return next((f"{kind} {tags[key]}" for key, kind in _OWNER_TAGS.items() if key in tags), "")


def is_owner(owner: Owner, resource: Resource) -> bool:
    title = owner_title(resource)
    groups = (
        finalizer.partition("/")[2]
        for finalizer in owner.finalizers
        if finalizer.startswith("group.")
    )
    return owner.kind != BINDING and (
        title in (owner.title, *(f"Ingress {g}" for g in groups)) or resource.host in owner.hosts
    )


def _is_a_controllers(resource: Resource) -> bool:
    """Whether a balancer controller made it."""
    return any(key in resource.tags for key in _CONTROLLER_TAGS) or bool(
        _OF_CLOUD_CONTROLLER.fullmatch(resource.name)
    )
