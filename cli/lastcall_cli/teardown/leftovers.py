"""Decides what becomes of each AWS resource when its cluster is deleted.

A resource leaks, is kept on purpose, or is deleted together with the cluster. These rules do no
I/O. They also decide whether it is safe to print a command that deletes the resource: users paste
such commands, so there is none for a resource that is or may be in use.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from lastcall.aws.cluster_tags import CLUSTER_TAG_PREFIX
from lastcall_cli.aws.tagged_resources import Kind, Resource
from lastcall_cli.kube.balancer_owners import BINDING, KubeObject
from lastcall_cli.kube.external_dns import ExternalDns

# The tags that name the Kubernetes object for which a resource was made, with that object's kind.
_OWNER_TAGS = {
    "kubernetes.io/service-name": "Service",
    "service.k8s.aws/stack": "Service",
    "service.eks.amazonaws.com/stack": "Service",
    "ingress.k8s.aws/stack": "Ingress",
    "ingress.eks.amazonaws.com/stack": "Ingress",
    "gateway.k8s.aws.alb/stack": "Gateway",
    "gateway.k8s.aws.nlb/stack": "Gateway",
}
_CONTROLLER_TAGS = {"elbv2.k8s.aws/cluster", "ingress.k8s.aws/cluster", *_OWNER_TAGS}
# The cloud controller tags a security group only for the cluster, and names it by a Service's UID.
_OF_CLOUD_CONTROLLER = re.compile(r"k8s-elb-a[0-9a-f]+")
_CLAIM_TAG = "kubernetes.io/created-for/pvc/"
_DELETE_COMMANDS = {
    Kind.BALANCER: "aws elbv2 delete-load-balancer --load-balancer-arn",
    Kind.CLASSIC: "aws elb delete-load-balancer --load-balancer-name",
    Kind.TARGET_GROUP: "aws elbv2 delete-target-group --target-group-arn",
    Kind.INSTANCE: "aws ec2 terminate-instances --instance-ids",
    Kind.INTERFACE: "aws ec2 delete-network-interface --network-interface-id",
    Kind.SECURITY_GROUP: "aws ec2 delete-security-group --group-id",
    Kind.VOLUME: "aws ec2 delete-volume --volume-id",
    Kind.RECORD: "aws route53 change-resource-record-sets --hosted-zone-id",
}


class Fate(StrEnum):
    """What becomes of an AWS resource when its cluster is deleted."""

    LEAKED = "leaked"
    KEPT = "kept"
    WITH_CLUSTER = "goes-with-cluster"
    BLOCKS_VPC = "blocks-vpc"


@dataclass
class LeftoverResource:
    """An AWS resource in a report, with its fate and the reason for that fate."""

    resource: Resource
    fate: Fate
    reason: str
    in_use: bool = True  # Only a rule that shows the resource to be safe to delete clears it.
    protected: bool = False  # It has deletion protection.
    arguments: Sequence[str] = ()  # What its delete command takes, if that is not its ID.

    def command(self, aws_flags: Sequence[str]) -> str | None:
        """The AWS CLI command that deletes the resource, or None if the resource may be in use."""
        if self.in_use:
            return None
        target = shlex.join(self.arguments or [self.resource.id])
        flags = shlex.join(aws_flags)
        delete = f"{_DELETE_COMMANDS[self.resource.kind]} {target} {flags}"
        if not self.protected:
            return delete
        return (
            f"aws elbv2 modify-load-balancer-attributes --load-balancer-arn {target} "
            f"--attributes Key=deletion_protection.enabled,Value=false {flags} && {delete}"
        )


@dataclass
class Circumstances:
    """What is known about a cluster and its teardown, by which each resource's fate is judged."""

    cluster: str
    exists: bool
    owners: Sequence[KubeObject] = ()  # Of load balancers.
    volumes_leak: bool = False  # The user wants the volumes deleted.
    bound: Collection[str] = ()  # The EBS volumes that have a PersistentVolume.
    retained: Collection[str] = ()  # The EBS volumes whose reclaim policy keeps them.
    emptied: bool = False  # A teardown has stopped the cluster's workloads.
    deleted: Collection[str] = ()  # The objects that this teardown has deleted.
    pools_stay: bool = False  # The user will delete the NodePools.
    dns_controllers: Sequence[ExternalDns] = ()  # Whose DNS records belong in the report.
    # Other clusters that share a resource, each with "exists" or why that is not known.
    other_clusters: dict[str, str] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        """Whether the cluster still runs its workloads."""
        return self.exists and not self.emptied

    def judge(self, resource: Resource) -> LeftoverResource:
        """Decides the fate of a resource that is tagged for the cluster."""
        if reason := self._reason_to_keep(resource):
            return LeftoverResource(resource, Fate.KEPT, reason)
        if resource.kind is Kind.VOLUME:
            return self._judge_volume(resource)
        if resource.kind is Kind.INTERFACE:
            if resource.described["Status"] != "available":
                return self._with_cluster(resource, "it is attached to a node")
            # The CNI makes an interface some time before it attaches it.
            reason = "it is attached to nothing"
            return LeftoverResource(resource, Fate.LEAKED, reason, in_use=self.is_live)
        if resource.kind is Kind.INSTANCE:
            return self._judge_instance(resource)
        return self._judge_balancing(resource)

    def _reason_to_keep(self, resource: Resource) -> str | None:
        """Why the resource's tags show that it is not this cluster's alone, or None."""
        value = resource.tags.get(CLUSTER_TAG_PREFIX + self.cluster, "owned")
        if value == "shared":
            return "it is tagged as shared"
        if value != "owned" and not _is_made_by_controller(resource) and not resource.node_pool:
            return f"its tag for the cluster has the value {value!r}, and not 'owned'"
        if others := resource.clusters & self.other_clusters.keys():
            other = min(others)
            return f"it is tagged for cluster {other} too, which {self.other_clusters[other]}"
        return None

    def _judge_balancing(self, resource: Resource) -> LeftoverResource:
        """Judges a load balancer, a target group or a security group."""
        for owner in self.owners:
            if is_owner(owner, resource):
                return LeftoverResource(resource, Fate.LEAKED, f"{owner.title} still exists")
        if title := owner_title(resource):
            return LeftoverResource(resource, Fate.LEAKED, f"it was made for {title}", in_use=False)
        if _is_made_by_controller(resource):
            reason = "it is tagged for the cluster"
            return LeftoverResource(resource, Fate.LEAKED, reason, in_use=self.is_live)
        reason = "it was made with the cluster, not by a controller"
        if resource.kind is Kind.SECURITY_GROUP and "aws:eks:cluster-name" in resource.tags:
            reason = "it is EKS's own security group"
        return self._with_cluster(resource, reason, in_use=False)

    def _judge_instance(self, instance: Resource) -> LeftoverResource:
        if not instance.node_pool:  # It may have other work too, as a bastion host has.
            return self._with_cluster(instance, "it was made with the cluster")
        reason = (
            f"it belongs to NodePool {instance.node_pool}, so no Auto Scaling group terminates it"
        )
        if self.pools_stay:
            return LeftoverResource(instance, Fate.KEPT, reason)
        return LeftoverResource(instance, Fate.LEAKED, reason, in_use=self.is_live)

    def _judge_volume(self, volume: Resource) -> LeftoverResource:
        """Judges an EBS volume.

        A kept volume counts as in use, because another cluster can adopt it and leave its tags.
        """
        attachments = volume.described.get("Attachments", [])
        if any(attachment.get("DeleteOnTermination") for attachment in attachments):
            return self._with_cluster(volume, "it is a node's disk")
        claim = "/".join(volume.tags.get(_CLAIM_TAG + key, "") for key in ("namespace", "name"))
        data = f"it holds the data of claim {claim}" if claim != "/" else "it may hold data"
        if not self.volumes_leak:
            return LeftoverResource(volume, Fate.KEPT, data)
        if volume.id in self.retained:
            return LeftoverResource(volume, Fate.KEPT, f"{data}, and its reclaim policy is Retain")
        in_use = bool(attachments) or (self.is_live and volume.id in self.bound)
        reason = f"you asked for volumes to be deleted or counted, and {data}"
        return LeftoverResource(volume, Fate.LEAKED, reason, in_use)

    def _with_cluster(
        self, resource: Resource, reason: str, *, in_use: bool = True
    ) -> LeftoverResource:
        """Judges a resource that should be deleted with its cluster. It leaks if it was not."""
        if self.exists:
            return LeftoverResource(resource, Fate.WITH_CLUSTER, reason)
        return LeftoverResource(resource, Fate.LEAKED, f"{reason}, but the cluster is gone", in_use)


def owner_title(resource: Resource) -> str:
    """The Kubernetes object that a resource's tags say it was made for, or an empty string.

    An example is `Service shop/web`. A group of Ingresses has a name with no namespace.
    """
    return next(
        (
            f"{kind} {resource.tags[key]}"
            for key, kind in _OWNER_TAGS.items()
            if key in resource.tags
        ),
        "",
    )


def is_owner(owner: KubeObject, resource: Resource) -> bool:
    """Whether an AWS resource belongs to a Kubernetes object, by its tags or its DNS name."""
    ingress_groups = [
        f"Ingress {finalizer.partition('/')[2]}"
        for finalizer in owner.finalizers
        if finalizer.startswith("group.")
    ]
    return owner.kind != BINDING and (
        owner_title(resource) in (owner.title, *ingress_groups) or resource.host in owner.hosts
    )


def _is_made_by_controller(resource: Resource) -> bool:
    """Whether a load balancer controller made the resource."""
    return bool(
        resource.tags.keys() & _CONTROLLER_TAGS or _OF_CLOUD_CONTROLLER.fullmatch(resource.name)
    )
