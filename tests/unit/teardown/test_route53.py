"""Reading Route 53, whose calls external-dns needs too. It is a stand-in here."""

from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from lastcall.errors import ApiError
from lastcall_cli.aws.route53 import HostedZones
from tests.support.teardown import SteppedClock


class Route53:
    """Zones in two pages, and two pages of records in each. `errors` are by the call's number."""

    def __init__(self, zones, errors=()):
        self.clock = SteppedClock()
        self.calls = []
        self._zones = [{"Id": f"/hostedzone/Z{number}"} for number in range(zones)]
        self._errors = dict(errors)

    def read(self):
        zones = HostedZones(SimpleNamespace(client=lambda name: self), self.clock)
        return zones.record_sets()

    def list_hosted_zones(self, **start):
        self._count()
        if start == {"Marker": "Z1"}:
            return {"HostedZones": self._zones[1:], "IsTruncated": False}
        return {"HostedZones": self._zones[:1], "IsTruncated": True, "NextMarker": "Z1"}

    def list_resource_record_sets(self, **asked):
        self._count()
        following = {"RecordName": "b.", "RecordType": "A", "RecordIdentifier": "blue"}
        if all(asked.get(f"Start{key}") == value for key, value in following.items()):
            return {"ResourceRecordSets": [{"Name": "b.", "Type": "A"}], "IsTruncated": False}
        start = {f"Next{key}": value for key, value in following.items()}
        return {"ResourceRecordSets": [{"Name": "a.", "Type": "A"}], "IsTruncated": True, **start}

    def _count(self):
        self.calls.append(self.clock.now())
        if code := self._errors.get(len(self.calls)):
            raise ClientError({"Error": {"Code": code}}, "List")


def test_a_hundred_zones_take_less_than_half_of_the_accounts_calls():
    route53 = Route53(100)

    assert len(route53.read()) == 200
    for count, at in enumerate(route53.calls, 1):
        assert count <= (50 + 10 * (at - route53.calls[0])) / 2


def test_a_throttled_page_is_read_again_after_a_pause():
    route53 = Route53(2, {4: "Throttling"})

    assert [record.name for record in route53.read()] == ["a", "b"] * 2
    assert route53.calls[4] - route53.calls[3] >= 1


def test_only_a_zone_that_aws_says_is_gone_is_left_out():
    assert {record.zone for record in Route53(2, {3: "NoSuchHostedZone"}).read()} == {"Z1"}
    for errors in ({3: "InternalFailure"}, dict.fromkeys(range(3, 20), "Throttling")):
        with pytest.raises(ApiError):
            Route53(2, errors).read()
