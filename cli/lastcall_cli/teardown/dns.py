"""Finds the Route 53 records that external-dns keeps for the cluster, and judges them.

Beside each record, external-dns writes a TXT record with its owner ID. That alone does not prove
whose record it is: hosted zones are global, and a cluster of the same name in another region often
has the same owner ID and the same Services. So the load balancer that a record points at is
checked too.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from time import time

from lastcall.errors import ApiError, DeniedError, UnreachableError
from lastcall.kube import config_maps
from lastcall_cli.aws.route53 import RecordSet
from lastcall_cli.aws.tagged_resources import LOAD_BALANCERS, Kind, Resource, host_name
from lastcall_cli.kube.external_dns import DEFAULT_OWNER, ExternalDns, find_external_dns
from lastcall_cli.teardown.context import TeardownContext
from lastcall_cli.teardown.leftovers import Circumstances, Fate, LeftoverResource

_LONGEST_WAIT = 300.0
_TYPE_PLACEHOLDER = "%{record_type}"
# An NLB's host name has its region after "elb", and the other kinds have it before.
_BALANCER_HOST = re.compile(r"\.(?:([a-z0-9-]+)\.elb|elb\.([a-z0-9-]+))\.amazonaws\.com(?:\.cn)?$")


@dataclass
class DnsRecord:
    """A record that external-dns has marked as its own, or the TXT record that marks it."""

    record_set: RecordSet
    controller: ExternalDns
    source: str  # The object that it was made for, as external-dns writes it: service/shop/web.
    # What it points at. For a TXT record: what the records that it marks point at.
    targets: set[str] = field(default_factory=set)

    def was_made_for(self, titles: Collection[str]) -> bool:
        """Whether the record was made for one of these objects, such as `Service shop/web`."""
        return self.source in {title.lower().replace(" ", "/") for title in titles}


@dataclass(frozen=True)
class BalancerHosts:
    """The host names of the account's load balancers in the cluster's region."""

    region: str
    is_own: dict[str, bool]  # By host name: whether the load balancer is this cluster's.

    def unowned(self, record: DnsRecord) -> list[str]:
        """The record's targets that are not known to be load balancers of this cluster."""
        return sorted(target for target in record.targets if not self.is_own.get(target))

    def foreign_target(self, record: DnsRecord) -> str | None:
        """Describes a target of the record that is certainly not this cluster's, or gives None."""
        for target in self.unowned(record):
            if target in self.is_own:
                return "a load balancer that is not this cluster's"
            if (region := _region_of(target)) not in (None, self.region):
                return f"a load balancer in {region}"
        return None


def read_hosts(context: TeardownContext) -> BalancerHosts:
    """Reads the host names of the region's load balancers, and which are the cluster's own."""
    balancers = context.inventory.candidates(*LOAD_BALANCERS)
    is_own = {balancer.host: context.inventory.owns(balancer) for balancer in balancers}
    return BalancerHosts(context.aws.session.region_name, is_own)


def wait_for_removal(context: TeardownContext) -> None:
    """Waits for external-dns to remove the DNS records of the objects that the teardown deleted.

    If Route 53 is denied or cannot be reached at all, there is no wait, and the report says so.
    """
    controllers = [
        controller
        for controller in context.retry(find_external_dns, context.kube)
        if controller.running and controller.policy == "sync" and not controller.obstacle
    ]
    if not (controllers and (deleted := context.retry(config_maps.read_log, context.kube))):
        return
    zones: set[str] | None = None  # After the first read, only the zones with records to wait for.
    hosts = context.retry(read_hosts, context)

    def records_to_go() -> list[str]:
        nonlocal zones
        try:
            records = owned_records(context.zones.record_sets(zones), controllers)
        except ApiError as error:
            is_cut_off = zones is None and isinstance(error, UnreachableError)
            return [] if is_cut_off or isinstance(error, DeniedError) else ["Route 53 to answer"]
        due = [
            record
            for record in records
            if record.was_made_for(deleted) and not hosts.foreign_target(record)
        ]
        zones = {record.record_set.zone for record in due}
        return [f"external-dns to remove {record.record_set.title}" for record in due]

    # A round that is under way may have missed the deletion, and the next round may fail.
    seconds = min(3 * max(controller.interval for controller in controllers) + 5, _LONGEST_WAIT)
    context.wait_or_warn(records_to_go, time() + seconds, interval=1.0)


def owned_records(
    record_sets: Sequence[RecordSet], controllers: Sequence[ExternalDns]
) -> list[DnsRecord]:
    """The records with the owner ID of one of these external-dns installations.

    Each record is followed by the TXT records that mark it.
    """
    owned: dict[RecordSet, DnsRecord] = {}
    for controller in controllers:
        marks = {
            (text.zone, text.name, text.set_id): DnsRecord(
                text, controller, labels.get("external-dns/resource", "")
            )
            for text in record_sets
            if (labels := _labels(text)).get("external-dns/owner") == controller.owner
        }
        for record_set in record_sets:
            for name in _txt_names(record_set, controller):
                if mark := marks.get((record_set.zone, name, record_set.set_id)):
                    targets = set(map(host_name, record_set.values))
                    owned[record_set] = DnsRecord(record_set, controller, mark.source, targets)
                    mark.targets |= targets | owned.get(mark.record_set, mark).targets
                    owned[mark.record_set] = mark
        for mark in marks.values():
            owned.setdefault(mark.record_set, mark)
    return list(owned.values())


def judge_record(
    record: DnsRecord, circumstances: Circumstances, hosts: BalancerHosts
) -> LeftoverResource:
    """Decides a DNS record's fate.

    The record counts as in use, unless it is shown to be this cluster's and no longer needed.
    """
    record_set = record.record_set
    controller = record.controller
    key = f"{record_set.zone}:{record_set.name}:{record_set.type}:{record_set.set_id}"
    change = {"Changes": [{"Action": "DELETE", "ResourceRecordSet": record_set.stored}]}
    leftover = LeftoverResource(
        Resource(Kind.RECORD, key.removesuffix(":"), record_set.title),
        Fate.KEPT,
        f"external-dns made it for {record.source or 'the cluster'}",
        arguments=(record_set.zone, "--change-batch", json.dumps(change)),
    )
    is_needed = circumstances.exists and not record.was_made_for(circumstances.deleted)
    if foreign := hosts.foreign_target(record):
        leftover.reason = f"it points at {foreign}"
    elif doubt := _doubt_about(record, hosts):
        leftover.reason += f", but {doubt}"
    elif controller.policy != "sync":
        leftover.reason += f", and with the policy {controller.policy} it never deletes a record"
        leftover.in_use = is_needed
    elif circumstances.emptied and is_needed:
        leftover.reason += ", which the teardown did not delete"
    elif controller.is_guess and hosts.unowned(record):
        leftover.fate = Fate.LEAKED
        leftover.reason += (
            ", and its load balancer is gone or in another account. "
            f"If no other account uses this owner ID, pass --dns-owner {controller.owner}"
        )
    else:
        leftover.fate = Fate.LEAKED
        leftover.in_use = is_needed
    return leftover


def _doubt_about(record: DnsRecord, hosts: BalancerHosts) -> str | None:
    """Why it cannot be shown that the DNS record is this cluster's. None if it can be."""
    if record.controller.owner == DEFAULT_OWNER:
        return f"other clusters may use the owner ID {DEFAULT_OWNER!r} too"
    if not record.targets:
        return "the record that this TXT record marks was not found"
    for target in hosts.unowned(record):
        if not _region_of(target):
            return f"it points at {target}, which may be another cluster's"
    return None


def _region_of(host: str) -> str | None:
    """The region in a load balancer's host name, or None for any other host name or address."""
    match = _BALANCER_HOST.search(host)
    return match and (match[1] or match[2])


def _labels(record_set: RecordSet) -> dict[str, str]:
    """The labels that external-dns has written into a TXT record. Other records have none."""
    if record_set.type == "TXT":
        for value in record_set.values:
            text = value.replace('" "', "").strip('"')  # A long value is several quoted strings.
            pairs = (pair.partition("=") for pair in text.split(","))
            labels = {key: label for key, _, label in pairs}
            if labels.get("heritage") == "external-dns":
                return labels
    return {}


def _txt_names(record_set: RecordSet, controller: ExternalDns) -> Iterator[str]:
    """The names that external-dns may have given to the TXT record that marks a record.

    Its oldest format has no record type in the name. Later versions have, and they counted an
    alias first as a CNAME record and then as an A record.
    """
    if record_set.type not in ("A", "AAAA", "CNAME"):
        return
    label, dot, rest = record_set.name.partition(".")
    kinds = ["", record_set.type.lower()]
    if "AliasTarget" in record_set.stored:
        kinds.append("cname")
    has_placeholder = _TYPE_PLACEHOLDER in controller.prefix + controller.suffix
    for kind in kinds:
        infix = f"{kind}-" if kind and not has_placeholder else ""
        name = f"{controller.prefix}{infix}{label}{controller.suffix}{dot}{rest}"
        yield name.replace(_TYPE_PLACEHOLDER, kind).lower()
