"""The record sets of the account's hosted zones. Only reads."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, calling
from lastcall.clock import Clock
from lastcall.errors import ApiError

_NEXT_PAGE = {
    "NextMarker": "Marker",
    "NextRecordName": "StartRecordName",
    "NextRecordType": "StartRecordType",
    "NextRecordIdentifier": "StartRecordIdentifier",
}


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
        return [record["Value"] for record in self.stored.get("ResourceRecords", [])]


class HostedZones:
    def __init__(self, aws: Aws, clock: Clock) -> None:
        self._aws = aws
        # An account has a burst of 50 and 10 calls a second. Most are left for external-dns.
        self._rate = RateLimit(clock, per_second=4, burst=20)

    def record_sets(self, zones: Collection[str] | None = None) -> list[RecordSet]:
        """Of these zones, or of all."""
        if zones is None:
            pages = self._pages("ListHostedZones", "list_hosted_zones")
            zones = [
                zone["Id"].rpartition("/")[2] for page in pages for zone in page["HostedZones"]
            ]
        return [record for zone in zones for record in self._of_zone(zone)]

    def _of_zone(self, zone: str) -> list[RecordSet]:
        pages = self._pages(
            "ListResourceRecordSets", "list_resource_record_sets", HostedZoneId=zone
        )
        try:
            return [
                RecordSet(zone, record) for page in pages for record in page["ResourceRecordSets"]
            ]
        except ApiError as error:
            if error.code != "NoSuchHostedZone":
                raise
            return []

    def _pages(self, action: str, method: str, **parameters: str) -> Iterator[Any]:
        """Reads each page in its turn. boto3's paginator could not go on after being throttled."""
        start: dict[str, str] = {}

        def send() -> Any:
            with calling(f"route53:{action}"):
                return getattr(self._aws.client("route53"), method)(**parameters, **start)

        while True:
            yield (page := self._rate.call(send))
            if not page["IsTruncated"]:
                return
            start = {name: page[key] for key, name in _NEXT_PAGE.items() if key in page}
