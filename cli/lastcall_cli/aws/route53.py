"""Reads the DNS record sets of the account's Route 53 hosted zones. It changes nothing."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.errors import suppress_codes
from lastcall_cli.aws.listing import list_slowly


class RecordSet:
    """One record set of a hosted zone."""

    def __init__(self, zone: str, stored: Any) -> None:
        self.zone = zone
        self.stored = stored  # As Route 53 returned it. A request to delete it must repeat all.
        self.name: str = stored["Name"].rstrip(".").replace("\\052", "*").lower()
        self.type: str = stored["Type"]
        self.title = f"{self.name} {self.type}"
        # It tells apart records of one name, such as weighted records.
        self.set_id: str = stored.get("SetIdentifier", "")
        self.values: list[str] = [record["Value"] for record in stored.get("ResourceRecords", [])]
        if alias := stored.get("AliasTarget"):
            self.values = [alias["DNSName"]]


class HostedZones:
    """Reads Route 53 slowly, to leave most of the account's rate limit to external-dns."""

    def __init__(self, aws: Aws, clock: Clock) -> None:
        # An account has a burst of 50 calls, and then 10 a second.
        self._list = partial(list_slowly, RateLimit(clock, per_second=4, burst=20), aws)

    def record_sets(self, zones: Iterable[str] | None = None) -> list[RecordSet]:
        """The record sets of the given zone IDs, or of all zones. A deleted zone is skipped."""
        if zones is None:
            listed = self._list("route53:ListHostedZones", "HostedZones")
            zones = [zone["Id"].rpartition("/")[2] for zone in listed]
        record_sets = []
        for zone in zones:
            listed = self._list(
                "route53:ListResourceRecordSets", "ResourceRecordSets", HostedZoneId=zone
            )
            with suppress_codes("NoSuchHostedZone"):
                record_sets += [RecordSet(zone, stored) for stored in listed]
        return record_sets
