"""Reads what is left in AWS. Writes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from lastcall.aws import eks
from lastcall.aws.cluster_machines import Machine, machines_of
from lastcall.aws.tagged_resources import Inventory, Kind, Resource, clusters_in
from lastcall.drain.model.teardown_marker import Step
from lastcall.errors import ApiError, DeniedError
from lastcall.kube import config_maps
from lastcall.kube.external_dns import ExternalDns, find_external_dns
from lastcall.kube.persistent_volumes import list_volumes
from lastcall.teardown import dns, vpc
from lastcall.teardown.context import TeardownContext
from lastcall.teardown.gaps import Gaps
from lastcall.teardown.leftovers import Circumstances, Fate, Leftover, owner_title

_RECORDS, _HEALTH = "DNS records", "The targets of leaked balancers"


def circumstances(site: TeardownContext, *, volumes_leak: bool) -> Circumstances:
    volumes, marker = list_volumes(site.kube), site.marker()
    return Circumstances(
        site.cluster,
        True,
        site.owners.find(),
        volumes_leak,
        retained={each.ebs_id for each in volumes if each.retained},
        emptied=marker is not None and marker.step.is_after(Step.WORKLOADS),
        deleted=site.gaps.attempt("Deletions", lambda: config_maps.read_log(site.kube))
        if marker
        else (),
        bound={each.ebs_id for each in volumes},
    )


def of_live_cluster(
    site: TeardownContext,
    *,
    volumes_leak: bool,
    with_dns: bool,
    pools_stay: bool = False,
    keepers: Sequence[ExternalDns] = (),
) -> list[Leftover]:
    known = replace(circumstances(site, volumes_leak=volumes_leak), pools_stay=pools_stay)
    if with_dns and not keepers:
        keepers = site.gaps.attempt(_RECORDS, lambda: find_external_dns(site.kube))
    return leftovers(site.inventory, known, site.gaps, keepers, site.function_name)


def leftovers(
    inventory: Inventory,
    known: Circumstances,
    gaps: Gaps,
    keepers: Sequence[ExternalDns],
    function_name: str = "",
) -> list[Leftover]:
    """Leaks come first, in the order in which they can be deleted."""
    machines = gaps.attempt("Instances", lambda: machines_of(inventory))
    loose = [each for each in machines if not (each.in_group or each.ended)]
    tagged = [*inventory.read(), *(each.instance for each in loose)]
    known = replace(known, other_clusters=_other_clusters(inventory, tagged, known.cluster))
    found = _with_parts({each.id: known.judge(each) for each in tagged}, loose)
    found = _sparing_what_serves(inventory, known, gaps, found)
    node_ids = None if "Instances" in gaps else {each.instance.id for each in machines}
    found = vpc.with_blockers(inventory.aws, known.cluster, found, node_ids, function_name)
    found += _records(inventory, known, gaps, keepers)
    return sorted(found, key=lambda it: (list(Fate).index(it.fate), it.resource.kind.position))


def with_protection(inventory: Inventory, found: list[Leftover]) -> list[Leftover]:
    """Costs a call for each leaked balancer."""
    return [
        replace(each, protected=True, reason=f"{each.reason}, and deletion protection is on")
        if each.fate is Fate.LEAKED
        and each.resource.kind is Kind.BALANCER
        and inventory.is_protected(each.resource)
        else each
        for each in found
    ]


def _other_clusters(inventory: Inventory, found: Sequence[Resource], own: str) -> dict[str, str]:
    others = {}
    for name in {name for each in found for name in clusters_in(each.tags)} - {own}:
        try:
            if eks.cluster_exists(inventory.aws, name):
                others[name] = "exists"
        except DeniedError:
            others[name] = "you may not look up"
    return others


def _with_parts(found: dict[str, Leftover], machines: Sequence[Machine]) -> list[Leftover]:
    """An instance's disks and interfaces share its fate, whatever their own tags."""
    for machine in machines:
        whole = found[machine.instance.id]
        for part in machine.parts if whole.fate is not Fate.WITH_CLUSTER else ():
            reason = f"it goes with instance {machine.instance.id}"
            found[part.id] = Leftover(part, whole.fate, reason, in_use=True)
    return list(found.values())


def _sparing_what_serves(
    inventory: Inventory, known: Circumstances, gaps: Gaps, found: list[Leftover]
) -> list[Leftover]:
    """A balancer with no owner can still serve, as when another cluster has bound its group."""
    kinds = (Kind.CLASSIC, Kind.TARGET_GROUP)
    asked = [one.resource for one in found if one.command(()) and one.resource.kind in kinds]
    busy = gaps.attempt(_HEALTH, lambda: list(filter(inventory.serves, asked)))
    if _HEALTH in gaps and known.is_live:
        busy = asked
    serving = {key for one in busy for key in (one.id, *one.used_by, owner_title(one))} - {""}
    doubt = "may still serve" if _HEALTH in gaps else "still serves"
    return [
        replace(each, in_use=True, reason=f"{each.reason}, and {doubt} traffic")
        if {each.resource.id, owner_title(each.resource)} & serving
        else each
        for each in found
    ]


def _records(
    inventory: Inventory, known: Circumstances, gaps: Gaps, keepers: Sequence[ExternalDns]
) -> list[Leftover]:
    for each in keepers:
        if each.opaque:
            gaps.add(_RECORDS, f"external-dns {each.opaque}")
    keepers = [each for each in keepers if not each.opaque]
    try:
        records = dns.owned_records(inventory.zones.record_sets(), keepers) if keepers else []
    except ApiError as error:  # Not only a denial: many networks have no way to Route 53.
        gaps.add(_RECORDS, error)
        return []
    if not records:
        return []
    hosts = dns.Hosts.read(inventory)
    return [dns.judge_record(record, known, hosts) for record in records]
