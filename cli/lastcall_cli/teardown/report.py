"""Reads what is left in AWS. Writes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from lastcall.aws import eks
from lastcall.drain.model.teardown_marker import Step
from lastcall.errors import ApiError, DeniedError
from lastcall.kube import config_maps
from lastcall_cli.aws.cluster_machines import Machine, machines_of
from lastcall_cli.aws.tagged_resources import Inventory, Kind, Resource, clusters_in
from lastcall_cli.kube.external_dns import ExternalDns, find_external_dns
from lastcall_cli.kube.persistent_volumes import list_volumes
from lastcall_cli.teardown import dns, vpc
from lastcall_cli.teardown.context import TeardownContext
from lastcall_cli.teardown.gaps import Gaps, Topic
from lastcall_cli.teardown.leftovers import Circumstances, Fate, LeftoverResource, owner_title


def of_live_cluster(
    context: TeardownContext,
    *,
    volumes_leak: bool,
    with_dns: bool,
    pools_stay: bool = False,
    controllers: Sequence[ExternalDns] = (),
) -> list[LeftoverResource]:
    kube, gaps = context.kube, context.gaps
    volumes, marker = list_volumes(kube), context.marker()
    circumstances = Circumstances(
        context.cluster,
        True,
        context.owners.find(),
        volumes_leak,
        retained={volume.ebs_id for volume in volumes if volume.retained},
        emptied=marker is not None and marker.step.is_after(Step.WORKLOADS),
        pools_stay=pools_stay,
        deleted=gaps.attempt(Topic.DELETIONS, lambda: config_maps.read_log(kube)) if marker else (),
        bound={volume.ebs_id for volume in volumes},
    )
    if with_dns and not controllers:
        controllers = gaps.attempt(Topic.DNS_RECORDS, lambda: find_external_dns(kube))
    return leftovers(context.inventory, circumstances, gaps, controllers, context.function_name)


def leftovers(
    inventory: Inventory,
    circumstances: Circumstances,
    gaps: Gaps,
    controllers: Sequence[ExternalDns],
    function_name: str = "",
) -> list[LeftoverResource]:
    """Judges the cluster's resources. Leaks come first, in the order in which to delete them."""
    machines = gaps.attempt(Topic.INSTANCES, lambda: machines_of(inventory))
    loose = [machine for machine in machines if not (machine.in_group or machine.ended)]
    tagged = [*inventory.read(), *(machine.instance for machine in loose)]
    others = _other_clusters(inventory, tagged, circumstances.cluster)
    circumstances = replace(circumstances, other_clusters=others)
    found = _with_parts({resource.id: circumstances.judge(resource) for resource in tagged}, loose)
    found = _sparing_what_serves(inventory, circumstances, gaps, found)
    node_ids = None if Topic.INSTANCES in gaps else {machine.instance.id for machine in machines}
    found = vpc.with_blockers(inventory.aws, circumstances.cluster, found, node_ids, function_name)
    found += _records(inventory, circumstances, gaps, controllers)
    return sorted(found, key=lambda it: (list(Fate).index(it.fate), it.resource.kind.position))


def with_protection(inventory: Inventory, found: list[LeftoverResource]) -> list[LeftoverResource]:
    """Adds the deletion protection of leaked balancers, at a call for each."""
    return [
        replace(
            leftover,
            protected=True,
            reason=f"{leftover.reason}, and deletion protection is on",
        )
        if leftover.fate is Fate.LEAKED
        and leftover.resource.kind is Kind.BALANCER
        and inventory.is_protected(leftover.resource)
        else leftover
        for leftover in found
    ]


def _other_clusters(inventory: Inventory, found: Sequence[Resource], own: str) -> dict[str, str]:
    others = {}
    for name in {name for resource in found for name in clusters_in(resource.tags)} - {own}:
        try:
            if eks.cluster_exists(inventory.aws, name):
                others[name] = "exists"
        except DeniedError:
            others[name] = "you may not look up"
    return others


def _with_parts(
    found: dict[str, LeftoverResource], machines: Sequence[Machine]
) -> list[LeftoverResource]:
    """Gives an instance's disks and interfaces its fate, whatever their own tags."""
    for machine in machines:
        whole = found[machine.instance.id]
        for part in machine.parts if whole.fate is not Fate.WITH_CLUSTER else ():
            reason = f"it goes with instance {machine.instance.id}"
            found[part.id] = LeftoverResource(part, whole.fate, reason, in_use=True)
    return list(found.values())


def _sparing_what_serves(
    inventory: Inventory, circumstances: Circumstances, gaps: Gaps, found: list[LeftoverResource]
) -> list[LeftoverResource]:
    """Marks what still serves as in use, as when another cluster has bound a balancer's group."""
    kinds = (Kind.CLASSIC, Kind.TARGET_GROUP)
    asked = [
        leftover.resource
        for leftover in found
        if leftover.is_removable and leftover.resource.kind in kinds
    ]
    busy = gaps.attempt(Topic.TARGET_HEALTH, lambda: list(filter(inventory.serves, asked)))
    if Topic.TARGET_HEALTH in gaps and circumstances.is_live:
        busy = asked
    serving = {
        key for resource in busy for key in (resource.id, *resource.used_by, owner_title(resource))
    } - {""}
    doubt = "may still serve" if Topic.TARGET_HEALTH in gaps else "still serves"
    return [
        replace(
            leftover,
            in_use=True,
            reason=f"{leftover.reason}, and {doubt} traffic",
        )
        if {leftover.resource.id, owner_title(leftover.resource)} & serving
        else leftover
        for leftover in found
    ]


def _records(
    inventory: Inventory,
    circumstances: Circumstances,
    gaps: Gaps,
    controllers: Sequence[ExternalDns],
) -> list[LeftoverResource]:
    for controller in controllers:
        if controller.opaque:
            gaps.add(Topic.DNS_RECORDS, f"external-dns {controller.opaque}")
    controllers = [controller for controller in controllers if not controller.opaque]
    try:
        records = (
            dns.owned_records(inventory.zones.record_sets(), controllers) if controllers else []
        )
    except ApiError as error:  # Not only a denial: many networks have no way to Route 53.
        gaps.add(Topic.DNS_RECORDS, error)
        return []
    if not records:
        return []
    hosts = dns.Hosts.read(inventory)
    return [dns.judge_record(record, circumstances, hosts) for record in records]
