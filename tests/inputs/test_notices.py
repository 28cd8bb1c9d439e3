import json

import pytest

from lastcall.events import (
    Command,
    Ignored,
    LaunchEvent,
    RefreshEvent,
    Verb,
    WakeUp,
    read_events,
    write_command,
    write_wake_up,
)
from lastcall.notices import Maintenance, Rebalance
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
    return read_events(in_sqs(message), all_kinds=True)


def health(**changes):
    return read(bridged(DETAIL | changes, "AWS Health Event"))


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("Mon, 09 Mar 2026 12:00:00 GMT", NOON),
        ("Mon, 9 Mar 2026 13:00:00 +0100", NOON),
        ("2026-03-09T12:00:00Z", NOON),
        (None, None),
    ],
)
def test_a_window_is_read_in_the_forms_that_aws_uses(time, expected):
    assert health(startTime=time) == [Maintenance("i-1", "arn", "STOP", expected)]


def test_each_instance_has_its_own_part_in_an_event():
    entities = [{"entityValue": "i-1", "status": "RESOLVED"}, {"entityValue": "i-2"}]
    events = health(affectedEntities=[*entities, {"entityValue": "vol-3"}, "junk"])
    assert [(one.instance_id, one.closed) for one in events] == [("i-1", True), ("i-2", False)]


def test_a_closed_event_needs_no_readable_time():
    assert health(statusCode="closed", startTime="soon")[0].closed


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"affectedEntities": []}, "names no instance"),
        ({"affectedEntities": "i-1"}, "names no instance"),
        ({"startTime": "next Tuesday"}, "cannot be read: 'next Tuesday'"),
        ({"endTime": "Mon, 31 Feb 2026 12:00:00 GMT"}, "cannot be read"),
        ({"startTime": "9999-01-01T00:00:00Z"}, "cannot be read"),
        ({"startTime": {"a": 1}}, "cannot be read"),
    ],
)
def test_an_event_that_cannot_be_used_says_why_and_matters(changes, reason):
    (ignored,) = health(**changes)
    assert (reason in ignored.reason, ignored.matters) == (True, True)


@pytest.mark.parametrize("changes", [{"eventTypeCategory": "issue"}, {"service": "RDS"}])
def test_other_health_events_are_ignored_without_a_warning(changes):
    (ignored,) = health(**changes)
    assert (type(ignored), ignored.matters) == (Ignored, False)


def test_launches_and_refreshes_are_read():
    fields = FIELDS | {"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}
    launch = LaunchEvent(FIELDS["EC2InstanceId"], "workers", "lastcall")
    refresh = bridged(FIELDS, "EC2 Auto Scaling Instance Refresh Cancelled")
    assert read(fields) == read(bridged(fields, "EC2 Instance-launch Lifecycle Action")) == [launch]
    assert read(refresh) == [RefreshEvent("workers")]


def test_notices_and_narrow_commands_survive_the_queue():
    wake_up = WakeUp(1.0, notices=(Maintenance("i-1", "arn", "STOP", NOON), Rebalance("i-2", NOON)))
    command = Command("1", Verb.FORCE_SOME, "i-1", "me", NOON, budgets=True, pods=("a/b",), at=NOON)
    assert read(write_wake_up(wake_up)) + read(write_command(command)) == [wake_up, command]
    assert json.loads(write_command(command))["detail"]["verb"] != "force"
