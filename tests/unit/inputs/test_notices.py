import json

import pytest

from lastcall.events import (
    Command,
    Ignored,
    LaunchEvent,
    Maintenance,
    Rebalance,
    RefreshEvent,
    SpotWarning,
    WakeUp,
)
from lastcall.messages import read_events, write_message
from lastcall.verbs import Verb
from tests.support.events import FIELDS, bridged, in_sqs

DETAIL = {
    "service": "EC2",
    "eventTypeCategory": "scheduledChange",
    "eventTypeCode": "STOP",
    "eventArn": "arn",
    "affectedEntities": [{"entityValue": "i-1"}],
}
NOON = 1773057600.0


def read(message):
    return read_events(in_sqs(message))


def health(**changes):
    return read(bridged(DETAIL | changes, "AWS Health Event"))


def test_each_instance_has_its_own_part_in_an_event():
    entities = [{"entityValue": "i-1", "status": "RESOLVED"}, {"entityValue": "i-2"}]
    events = health(affectedEntities=[*entities, {"entityValue": "vol-3"}, "junk"])
    assert [event.instance_id for event in events] == ["i-1", "i-2"]


@pytest.mark.parametrize(
    "time", ["next Tuesday", "Mon, 31 Feb 2026 12:00:00 GMT", "9999-01-01T00:00:00Z", {"a": 1}]
)
def test_an_event_with_an_unreadable_time_is_still_a_hint(time):
    assert health(startTime=time) == [Maintenance("i-1", "arn")]


def test_an_instance_may_be_named_by_its_arn():
    names = [
        f"arn:aws:ec2:eu-west-1:111122223333:{name}" for name in ("instance/i-2", "volume/i-3")
    ]
    (hint,) = health(affectedEntities=[{"entityValue": name} for name in names])
    assert hint.instance_id == "i-2"


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"backupEvent": "true"}, Ignored),
        ({"eventRegion": "eu-west-1"}, Ignored),
        ({"backupEvent": "false", "eventRegion": "us-west-2"}, Maintenance),
    ],
)
def test_only_this_regions_events_are_taken_in(changes, kind):
    (event,) = read(bridged(DETAIL | changes, "AWS Health Event") | {"region": "us-west-2"})
    assert type(event) is kind


@pytest.mark.parametrize(("ends", "issued_at"), [("2026-03-09T12:01:30Z", NOON - 30), (7, NOON)])
def test_a_reclaimed_capacity_reservation_is_a_two_minute_warning(ends, issued_at):
    detail = {"instance-id": "i-1", "instance-termination-time": ends}
    event = bridged(detail, "EC2 Capacity Reservation Instance Interruption Warning")
    assert read(event | {"time": "2026-03-09T12:00:00Z"}) == [SpotWarning("i-1", issued_at)]


@pytest.mark.parametrize(
    "changes", [{"eventTypeCategory": "issue"}, {"service": "RDS"}, {"affectedEntities": "i-1"}]
)
def test_other_health_events_are_ignored_without_a_warning(changes):
    (ignored,) = health(**changes)
    assert type(ignored) is Ignored
    assert not ignored.matters


def test_launches_and_refreshes_are_read():
    fields = FIELDS | {"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}
    launch = LaunchEvent(FIELDS["EC2InstanceId"], "workers", "lastcall")
    refresh = bridged(FIELDS, "EC2 Auto Scaling Instance Refresh Cancelled")
    assert read(fields) == read(bridged(fields, "EC2 Instance-launch Lifecycle Action")) == [launch]
    assert read(refresh) == [RefreshEvent("workers")]


def test_notices_and_narrow_commands_survive_the_queue():
    wake_up = WakeUp(1.0, notices=(Maintenance("i-1", "arn"), Rebalance("i-2", NOON)))
    command = Command("1", Verb.FORCE_SOME, "i-1", "me", NOON, budgets=True, pods=("a/b",), at=NOON)
    assert read(write_message(wake_up)) + read(write_message(command)) == [wake_up, command]
    assert json.loads(write_message(command))["detail"]["verb"] != "force"
