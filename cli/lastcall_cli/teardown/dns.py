"""The records that external-dns keeps for the cluster in Route 53."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from lastcall.errors import ApiError, DeniedError, UnreachableError
from lastcall.kube import config_maps
from lastcall_cli.aws.route53 import RecordSet
from lastcall_cli.aws.tagged_resources import Inventory, Kind, Resource, host_name
from lastcall_cli.kube.external_dns import DEFAULT_OWNER, ExternalDns, find_external_dns
from lastcall_cli.teardown.context import TeardownContext, summary
from lastcall_cli.teardown.leftovers import Circumstances, Fate, LeftoverResource

_LONGEST_WAIT = 300.0
_TEMPLATE = "%{record_type}"
# An NLB has its region after "elb", and the other kinds before it.
_OF_A_BALANCER = re.compile(r"\.(?:([a-z0-9-]+)\.elb|elb\.([a-z0-9-]+))\.amazonaws\.com(?:\.cn)?$")


@dataclass(frozen=True)
class DnsRecord:
    found: RecordSet
    controller: ExternalDns
    source: str  # As its TXT record gives it: service/shop/web.
    targets: frozenset[str]  # Of a TXT record: those of the records that it vouches for.

    @property
    def resource(self) -> Resource:
        found = self.found
        key = ":".join(filter(None, (found.zone, found.name, found.type, found.variant)))
        change = {"Changes": [{"Action": "DELETE", "ResourceRecordSet": found.stored}]}
        arguments = (found.zone, "--change-batch", json.dumps(change))
        return Resource(Kind.RECORD, key, f"{found.name} {found.type}", arguments=arguments)

    def was_made_for(self, titles: Collection[str]) -> bool:
        return self.source in {title.lower().replace(" ", "/") for title in titles}


@dataclass(frozen=True)
class Hosts:
    """The host names of the account's balancers in the cluster's region.

    Zones are global, and a cluster of the same name elsewhere often has the same owner id and the
    same Services. So only what a record points at can show whose it is.
    """

    region: str
    own: Collection[str] = ()
    of_others: Collection[str] = ()

    @classmethod
    def read(cls, inventory: Inventory) -> "Hosts":
        balancers = inventory.all_of(Kind.BALANCER, Kind.CLASSIC)
        own = {balancer.host for balancer in balancers if inventory.owns(balancer)}
        others = {balancer.host for balancer in balancers} - own
        return cls(inventory.aws.session.region_name, own, others)

    def unowned(self, record: DnsRecord) -> list[str]:
        return sorted(target for target in record.targets if target not in self.own)

    def foreign_target(self, record: DnsRecord) -> str | None:
        """Describes a target that is certainly not the cluster's."""
        for target in self.unowned(record):
            if target in self.of_others:
                return "someone else's balancer"
            if (region := _region_of(target)) not in (None, self.region):
                return f"a balancer in {region}"
        return None


def wait_for_removal(context: TeardownContext) -> None:
    """Waits for external-dns to remove records. The report tells what is left, or unreadable."""
    dns_controllers = [
        external_dns
        for external_dns in context.retry(lambda: find_external_dns(context.kube))
        if external_dns.running and external_dns.policy == "sync" and not external_dns.opaque
    ]
    deleted = context.retry(lambda: config_maps.read_log(context.kube)) if dns_controllers else []
    if not deleted:
        return
    zones: set[str] | None = None
    hosts = context.retry(lambda: Hosts.read(context.inventory))

    def look() -> list[str]:
        nonlocal zones
        try:
            records = owned_records(context.inventory.zones.record_sets(zones), dns_controllers)
        except ApiError as error:
            is_cut_off = zones is None and isinstance(error, UnreachableError)
            return [] if is_cut_off or isinstance(error, DeniedError) else ["Route 53 to answer"]
        due = [
            record
            for record in records
            if record.was_made_for(deleted) and not hosts.foreign_target(record)
        ]
        zones = {record.found.zone for record in due}
        return [f"external-dns to remove {record.resource.name}" for record in due]

    # A round that is under way may have missed the deletion, and the next one may fail.
    patience = min(
        3 * max(external_dns.interval for external_dns in dns_controllers) + 5, _LONGEST_WAIT
    )
    if left := context.wait(look, context.clock.now() + patience, pause=1.0):
        context.warn(f"Gave up waiting for {summary(left)}")


def owned_records(
    everything: Sequence[RecordSet], dns_controllers: Sequence[ExternalDns]
) -> list[DnsRecord]:
    """The records that external-dns owns, each followed by the TXT records that say so."""
    found: dict[int, DnsRecord] = {}
    for controller in dns_controllers:
        claims = {
            (record_set.zone, record_set.name, record_set.variant): (
                record_set,
                labels.get("external-dns/resource", ""),
            )
            for record_set in everything
            if (labels := _labels(record_set)).get("external-dns/owner") == controller.owner
        }
        for record_set in (
            record_set for record_set in everything if record_set.type in ("A", "AAAA", "CNAME")
        ):
            targets = frozenset(map(host_name, record_set.values))
            for name in _claim_names(record_set, controller):
                if claim := claims.get((record_set.zone, name, record_set.variant)):
                    for other in (record_set, claim[0]):
                        earlier = found[id(other)].targets if id(other) in found else frozenset()
                        found[id(other)] = DnsRecord(other, controller, claim[1], targets | earlier)
        for record_set, source in claims.values():
            found.setdefault(id(record_set), DnsRecord(record_set, controller, source, frozenset()))
    return list(found.values())


def judge_record(record: DnsRecord, circumstances: Circumstances, hosts: Hosts) -> LeftoverResource:
    """Gives its fate. It counts as in use unless it is shown to be this cluster's, and obsolete."""
    resource, controller = record.resource, record.controller
    made = f"external-dns made it for {record.source or 'the cluster'}"
    if foreign := hosts.foreign_target(record):
        return LeftoverResource(resource, Fate.KEPT, f"it points at {foreign}", in_use=True)
    if doubt := _doubt_about(record, hosts):
        return LeftoverResource(resource, Fate.KEPT, f"{made}, but {doubt}", in_use=True)
    is_obsolete = not circumstances.exists or record.was_made_for(circumstances.deleted)
    if controller.policy != "sync":
        reason = f"{made}, and its policy {controller.policy} deletes nothing"
        return LeftoverResource(resource, Fate.KEPT, reason, in_use=not is_obsolete)
    if circumstances.emptied and not is_obsolete:
        return LeftoverResource(resource, Fate.KEPT, f"{made}, which was not deleted", in_use=True)
    if controller.is_guess and hosts.unowned(record):
        reason = (
            f"{made}, and its balancer is gone or in another account. "
            f"If no other account uses the owner id, pass --dns-owner {controller.owner}"
        )
        return LeftoverResource(resource, Fate.LEAKED, reason, in_use=True)
    return LeftoverResource(resource, Fate.LEAKED, made, in_use=not is_obsolete)


def _doubt_about(record: DnsRecord, hosts: Hosts) -> str | None:
    """Why nothing can show that the record is this cluster's."""
    if record.controller.owner == DEFAULT_OWNER:
        return f"other clusters may use the owner id {DEFAULT_OWNER!r} too"
    if not record.targets:
        return "the record that it stands for was not found"
    if unplaced := [target for target in hosts.unowned(record) if not _region_of(target)]:
        return f"it points at {unplaced[0]}, which may be another cluster's"
    return None


def _region_of(host: str) -> str | None:
    """The region in a balancer's host name. Any other target has none."""
    found = _OF_A_BALANCER.search(host)
    return found and (found[1] or found[2])


def _labels(record: RecordSet) -> dict[str, str]:
    """The labels in external-dns's TXT value. A long value comes as several quoted strings."""
    for value in record.values if record.type == "TXT" else ():
        pairs = (pair.partition("=") for pair in value.replace('" "', "").strip('"').split(","))
        labels = {key: text for key, _, text in pairs}
        if labels.get("heritage") == "external-dns":
            return labels
    return {}


def _claim_names(record: RecordSet, controller: ExternalDns) -> Iterator[str]:
    """The names that a record's TXT record may have.

    The oldest format names no type. Later, an alias counted first as a CNAME, then as an A.
    """
    label, dot, rest = record.name.partition(".")
    kinds = ["", record.type.lower(), *["cname"] * ("AliasTarget" in record.stored)]
    for kind in kinds:
        prefix, suffix = (
            affix.replace(_TEMPLATE, kind) for affix in (controller.prefix, controller.suffix)
        )
        infix = (
            f"{kind}-" if kind and _TEMPLATE not in controller.prefix + controller.suffix else ""
        )
        yield f"{prefix}{infix}{label}{suffix}{dot}{rest}".lower()
