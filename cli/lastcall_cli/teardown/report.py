"""Reads what a cluster has in AWS, and reports what would outlive the cluster. It changes nothing.

This is the last step of a teardown, and all of `lastcall leaks`. The rules in `leftovers.py` judge
each resource by its own tags. This module adds what takes further calls or other resources to
know: whether a load balancer still serves traffic, and what else uses the cluster's network.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches

from lastcall.aws import eks
from lastcall.aws.session import chunks
from lastcall.drain.model.teardown_marker import Marker, Step
from lastcall.errors import ApiError, DeniedError
from lastcall.kube import config_maps
from lastcall_cli.aws.tagged_resources import LOAD_BALANCERS, Kind, Resource
from lastcall_cli.kube.balancer_owners import list_owners, list_volumes
from lastcall_cli.kube.external_dns import ExternalDns, find_external_dns
from lastcall_cli.teardown import dns
from lastcall_cli.teardown.context import TeardownContext, Topic
from lastcall_cli.teardown.leftovers import Circumstances, Fate, LeftoverResource, owner_title

_KINDS = (*LOAD_BALANCERS, Kind.TARGET_GROUP, Kind.INTERFACE, Kind.SECURITY_GROUP, Kind.VOLUME)
# How AWS describes the network interfaces of a Lambda function and of a load balancer.
_OF_LAMBDA = re.compile(r"AWS Lambda VPC ENI-(.+?)(-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})?")
_OF_BALANCER = re.compile(r"ELB (?:(?:app|net)/)?([^/]+)")


def read_cluster(context: TeardownContext, circumstances: Circumstances) -> Marker | None:
    """Adds what a live cluster's API says to the circumstances. Returns its teardown's marker."""
    kube = context.kube
    circumstances.owners = list_owners(kube)
    volumes = list_volumes(kube)
    circumstances.bound = {volume.ebs_id for volume in volumes}
    circumstances.retained = {volume.ebs_id for volume in volumes if volume.retained}
    if marker := context.read_marker():
        circumstances.emptied = marker.step.is_after(Step.WORKLOADS)
        circumstances.deleted = context.if_allowed(Topic.DELETIONS, config_maps.read_log, kube)
    return marker


def read_external_dns(context: TeardownContext) -> list[ExternalDns]:
    """The cluster's installations of external-dns, or none if the caller may not list pods."""
    return context.if_allowed(Topic.DNS_RECORDS, find_external_dns, context.kube)


def find_leftovers(
    context: TeardownContext, circumstances: Circumstances
) -> list[LeftoverResource]:
    """Judges the cluster's AWS resources. Leaks come first, in the order to delete them."""
    instances = context.if_allowed(Topic.INSTANCES, context.inventory.owned, Kind.INSTANCE)
    tagged = context.inventory.owned(*_KINDS)
    tagged += [node for node in instances if "aws:autoscaling:groupName" not in node.tags]
    tagged = [resource for resource in tagged if not resource.is_ending]
    circumstances.other_clusters = _other_clusters(context, tagged)
    by_id = {resource.id: circumstances.judge(resource) for resource in tagged}
    for whole in list(by_id.values()):
        if whole.fate is not Fate.WITH_CLUSTER:
            # An instance's disks and interfaces share its fate, whatever their own tags say.
            for part in whole.resource.parts():
                reason = f"it is deleted together with instance {whole.resource.id}"
                by_id[part.id] = LeftoverResource(part, whole.fate, reason)
    leftovers = list(by_id.values())
    _mark_serving(context, circumstances, leftovers)
    leftovers += _vpc_blockers(context, leftovers, {instance.id for instance in instances})
    leftovers += _dns_records(context, circumstances)
    return sorted(
        leftovers,
        key=lambda item: (list(Fate).index(item.fate), list(Kind).index(item.resource.kind)),
    )


def mark_protected(context: TeardownContext, leftovers: Iterable[LeftoverResource]) -> None:
    """Marks the leaked load balancers that have deletion protection. Each one costs an API call."""
    for leftover in _of_kind(leftovers, Kind.BALANCER):
        is_due = leftover.fate is Fate.LEAKED and not leftover.protected  # This may be a retry.
        if is_due and context.inventory.is_protected(leftover.resource):
            leftover.protected = True
            leftover.reason += ", and deletion protection is on"


def similar_names(context: TeardownContext) -> list[str]:
    """Cluster names like the given one, from EKS and from tags, for a name that matches nothing."""
    names = context.inventory.tagged_clusters()
    with suppress(DeniedError):
        names.update(eks.list_clusters(context.aws))
    names.discard(context.cluster)
    wanted = context.cluster.lower()
    close = get_close_matches(wanted, set(map(str.lower, names)), n=5, cutoff=0.7)
    return sorted(name for name in names if name.lower() in close or wanted in name.lower())[:8]


def _other_clusters(context: TeardownContext, tagged: Sequence[Resource]) -> dict[str, str]:
    """The other clusters that these resources are tagged for, if they exist or may exist."""
    others = {}
    for name in {name for resource in tagged for name in resource.clusters} - {context.cluster}:
        try:
            if eks.cluster_exists(context.aws, name):
                others[name] = "exists"
        except DeniedError:
            others[name] = "you lack the permission to look up"
    return others


def _mark_serving(
    context: TeardownContext, circumstances: Circumstances, leftovers: Sequence[LeftoverResource]
) -> None:
    """Marks load balancers and target groups as in use if they still have healthy targets.

    That happens when another cluster has registered its own targets in a target group.
    """
    candidates = [
        leftover.resource
        for leftover in _of_kind(leftovers, Kind.CLASSIC, Kind.TARGET_GROUP)
        if not leftover.in_use
    ]
    busy = context.if_allowed(
        Topic.TARGET_HEALTH, lambda: list(filter(context.inventory.serves, candidates))
    )
    note = ", and still serves traffic"
    if Topic.TARGET_HEALTH in context.unchecked and circumstances.is_live:
        busy = candidates
        note = ", and may still serve traffic"
    serving = set()
    for resource in busy:
        serving |= {resource.id, owner_title(resource)} - {""}
        serving.update(resource.described.get("LoadBalancerArns", []))
    for leftover in leftovers:
        if {leftover.resource.id, owner_title(leftover.resource)} & serving:
            leftover.in_use = True
            leftover.reason += note


def _vpc_blockers(
    context: TeardownContext, leftovers: Sequence[LeftoverResource], node_ids: set[str]
) -> list[LeftoverResource]:
    """The network interfaces of others that use the cluster's security groups.

    They keep those groups and the VPC from being deleted, so the groups are marked as in use.
    """
    groups = {
        leftover.resource.id: leftover
        for leftover in _of_kind(leftovers, Kind.SECURITY_GROUP)
        if leftover.fate is not Fate.KEPT
    }
    listed = {leftover.resource.id for leftover in leftovers}
    balancers = {leftover.resource.name for leftover in _of_kind(leftovers, *LOAD_BALANCERS)}
    interfaces = {
        interface.id: interface
        for batch in chunks(sorted(groups), 200)
        for interface in context.inventory.search_ec2(Kind.INTERFACE, "group-id", *batch)
    }
    blockers = []
    for interface in interfaces.values():
        balancer = _OF_BALANCER.match(interface.name)
        instance_id = interface.described.get("Attachment", {}).get("InstanceId", "")
        is_clusters_own = (
            interface.id in listed
            or interface.name == f"Amazon EKS {context.cluster}"
            or interface.described.get("InterfaceType") == "branch"  # A pod's.
            or (balancer and balancer[1] in balancers)
            or instance_id in node_ids
            or (instance_id and Topic.INSTANCES in context.unchecked)  # It may be a node.
        )
        if not is_clusters_own:
            used = [
                group["GroupId"]
                for group in interface.described["Groups"]
                if group["GroupId"] in groups
            ]
            for group_id in used:
                groups[group_id].in_use = True
            user = _user_of(interface, instance_id, context.function_name)
            reason = f"{user} uses the cluster's security group {', '.join(used)}"
            blockers.append(LeftoverResource(interface, Fate.BLOCKS_VPC, reason))
    return blockers


def _user_of(interface: Resource, instance_id: str, own_function: str) -> str:
    """Names what a network interface belongs to, such as a Lambda function or an instance."""
    if function := _OF_LAMBDA.fullmatch(interface.name):
        if function[1] == own_function:
            return "until its stack is deleted, lastcall's own function"
        return f"Lambda function {function[1]}"
    return f"instance {instance_id}" if instance_id else interface.name or "it"


def _dns_records(context: TeardownContext, circumstances: Circumstances) -> list[LeftoverResource]:
    """Judges external-dns's records. If they cannot be read or told apart, notes the gap."""
    readable = []
    for controller in circumstances.dns_controllers:
        if controller.obstacle:
            context.unchecked.setdefault(Topic.DNS_RECORDS, f"external-dns {controller.obstacle}")
        else:
            readable.append(controller)
    try:
        records = dns.owned_records(context.zones.record_sets(), readable) if readable else []
    except ApiError as error:  # Not only a denial: many networks have no way to Route 53.
        context.unchecked.setdefault(Topic.DNS_RECORDS, error)
        return []
    if not records:
        return []
    hosts = dns.read_hosts(context)
    return [dns.judge_record(record, circumstances, hosts) for record in records]


def _of_kind(leftovers: Iterable[LeftoverResource], *kinds: Kind) -> list[LeftoverResource]:
    return [leftover for leftover in leftovers if leftover.resource.kind in kinds]
