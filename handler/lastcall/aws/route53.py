"""The record sets of the account's hosted zones. Only reads."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lastcall.aws.session import Aws, calling


@dataclass(frozen=True)
class RecordSet:
    zone: str
    stored: Mapping[str, Any]  # As Route 53 gives it. Deleting it takes exactly this.

    @property
    def name(self) -> str:
        return str(self.stored["Name"]).rstrip(".").replace("\\052", "*").lower()

    @property
    def type(self) -> str:
        return str(self.stored["Type"])

    @property
    def variant(self) -> str:
        """Tells weighted and other records of one name apart."""
        return str(self.stored.get("SetIdentifier", ""))

    @property
    def values(self) -> list[str]:
        if alias := self.stored.get("AliasTarget"):
            return [alias["DNSName"]]
        return [each["Value"] for each in self.stored.get("ResourceRecords", [])]


def record_sets(aws: Aws, zones: Collection[str] | None = None) -> list[RecordSet]:
    """Of these zones, or of all."""
    client = aws.client("route53")
    if zones is None:
        with calling("route53:ListHostedZones"):
            pages = client.get_paginator("list_hosted_zones").paginate()
            zones = [one["Id"].rpartition("/")[2] for page in pages for one in page["HostedZones"]]
    with calling("route53:ListResourceRecordSets"):
        return [
            RecordSet(zone, each)
            for zone in zones
            for page in client.get_paginator("list_resource_record_sets").paginate(
                HostedZoneId=zone
            )
            for each in page["ResourceRecordSets"]
        ]
