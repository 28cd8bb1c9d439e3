"""The records that external-dns keeps for the cluster in Route 53."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from lastcall.aws.route53 import RecordSet, record_sets
from lastcall.aws.tagged_resources import Kind, Resource, host_name
from lastcall.errors import ApiError
from lastcall.kube import config_maps
from lastcall.kube.external_dns import DEFAULT_OWNER, ExternalDns, find_external_dns
from lastcall.teardown.context import TeardownContext, summary
from lastcall.teardown.leftovers import Circumstances, Fate, Leftover

_LONGEST_WAIT = 300.0
_TEMPLATE = "%{record_type}"


@dataclass(frozen=True)
class Record:
    found: RecordSet
    keeper: ExternalDns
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


def wait_for_removal(site: TeardownContext) -> None:
    """What is left afterwards, and a Route 53 that cannot be read, is for the report to tell."""
    keepers = [
        each
        for each in site.insist(lambda: find_external_dns(site.kube))
        if each.running and each.policy == "sync" and not each.opaque
    ]
    deleted = site.insist(lambda: config_maps.read_log(site.kube)) if keepers else []
    if not deleted:
        return
    zones: set[str] | None = None

    def look() -> list[str]:
        nonlocal zones
        try:
            records = owned_records(record_sets(site.aws, zones), keepers)
        except ApiError as error:
            if error.code != "Throttling":
                return []
            return ["Route 53 to answer"]
        due = [each for each in records if each.was_made_for(deleted)]
        zones = {each.found.zone for each in due}
        return [f"external-dns to remove {each.resource.name}" for each in due]

    # A round that is under way may have missed the deletion, and the next one may fail.
    patience = min(3 * max(each.interval for each in keepers) + 5, _LONGEST_WAIT)
    if left := site.wait(look, site.clock.now() + patience, pause=1.0):
        site.warn(f"Gave up waiting for {summary(left)}")


def owned_records(everything: Sequence[RecordSet], keepers: Sequence[ExternalDns]) -> list[Record]:
    """Each record, followed by the TXT records that say whose it is."""
    found: dict[int, Record] = {}
    for keeper in keepers:
        claims = {
            (each.zone, each.name, each.variant): (each, labels.get("external-dns/resource", ""))
            for each in everything
            if (labels := _labels(each)).get("external-dns/owner") == keeper.owner
        }
        for each in (one for one in everything if one.type in ("A", "AAAA", "CNAME")):
            targets = frozenset(map(host_name, each.values))
            for name in _claim_names(each, keeper):
                if claim := claims.get((each.zone, name, each.variant)):
                    for one in (each, claim[0]):
                        found[id(one)] = Record(one, keeper, claim[1], targets)
        for each, source in claims.values():
            found.setdefault(id(each), Record(each, keeper, source, frozenset()))
    return list(found.values())


def judge_record(record: Record, known: Circumstances, of_others: Collection[str]) -> Leftover:
    """`of_others` are the host names of the balancers that are not the cluster's."""
    resource, keeper = record.resource, record.keeper
    made = f"external-dns made it for {record.source or 'the cluster'}"
    if not record.targets.isdisjoint(of_others):
        return Leftover(resource, Fate.KEPT, "it points at someone else's balancer", in_use=True)
    is_obsolete = not known.exists or record.was_made_for(known.deleted)
    if keeper.owner == DEFAULT_OWNER:
        reason = f"{made}, but other clusters may use the owner id {DEFAULT_OWNER!r} too"
        return Leftover(resource, Fate.KEPT, reason, in_use=True)
    if keeper.policy != "sync":
        reason = f"{made}, and its policy {keeper.policy} deletes nothing"
        return Leftover(resource, Fate.KEPT, reason, in_use=not is_obsolete)
    if known.emptied and not is_obsolete:
        return Leftover(resource, Fate.KEPT, f"{made}, which was not deleted", in_use=True)
    return Leftover(resource, Fate.LEAKED, made, in_use=not is_obsolete)


def _labels(record: RecordSet) -> dict[str, str]:
    text = "".join(record.values) if record.type == "TXT" else ""
    labels = dict(re.findall(r'([^",=]+)=([^",]*)', text))
    return labels if labels.get("heritage") == "external-dns" else {}


def _claim_names(record: RecordSet, keeper: ExternalDns) -> Iterator[str]:
    """The oldest format names no type. Later, an alias counted first as a CNAME, then as an A."""
    label, dot, rest = record.name.partition(".")
    kinds = ["", record.type.lower(), *["cname"] * ("AliasTarget" in record.stored)]
    for kind in kinds:
        prefix, suffix = (each.replace(_TEMPLATE, kind) for each in (keeper.prefix, keeper.suffix))
        infix = f"{kind}-" if kind and _TEMPLATE not in keeper.prefix + keeper.suffix else ""
        yield f"{prefix}{infix}{label}{suffix}{dot}{rest}".lower()
