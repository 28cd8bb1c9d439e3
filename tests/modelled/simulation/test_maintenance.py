"""EC2 says what is scheduled. Health events are only hints."""

from datetime import UTC, datetime

import pytest

from tests.support.events import HEALTH_TYPE
from tests.support.rules import settings


@pytest.fixture
def node(world):
    leaving = world.add_node()
    world.add_node()
    return leaving


def schedule(world, instance):
    start = datetime.fromtimestamp(world.now + 3600, UTC)
    instance.events = {"e": {"Code": "instance-stop", "InstanceEventId": "e", "NotBefore": start}}


def send_health_event(world, instance):
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "statusCode": "upcoming"}
    world.publish(
        "aws.health", HEALTH_TYPE, detail | {"affectedEntities": [{"entityValue": instance.id}]}
    )


def test_maintenance_that_no_event_announced_is_found(world, node):
    schedule(world, node)
    world.run_for("2m")
    assert world.is_cordoned(node)


def test_a_late_copy_of_an_event_closes_nothing(world, node):
    send_health_event(world, node)
    world.run_for("2m")
    assert not world.is_cordoned(node)
    assert world.drains() == []


def test_an_error_of_ec2_is_not_read_as_a_cancellation(world, node):
    schedule(world, node)
    world.run_for("2m")
    world.aws.faults = {"ec2:*": "error"}
    world.run_for("5m")
    assert world.is_cordoned(node)


def test_what_was_only_observed_is_drained_once_the_mode_is_enforce(world, node):
    world.settings = settings(mode="observe")
    world.cold_start()
    schedule(world, node)
    world.run_for("5m")
    assert not world.is_cordoned(node)
    assert [drain.outcome for drain in world.drains()] == ["observed"]

    world.settings = settings()
    world.cold_start()
    world.run_for("2m")

    assert world.is_cordoned(node)


def test_maintenance_waits_for_room_in_a_full_journal(world, node, monkeypatch):
    monkeypatch.setattr("lastcall.reconcile.intake.admission.MAX_OPEN_DRAINS", 0)
    schedule(world, node)
    send_health_event(world, node)
    world.run_for("3m")
    assert not world.is_cordoned(node)

    monkeypatch.undo()
    world.run_for("2m")

    assert world.is_cordoned(node)


def test_a_node_that_an_operator_reopened_is_not_closed_again_for_the_same_window(world, node):
    schedule(world, node)
    world.run_for("2m")
    world.command("reopen", node)
    world.run_for("10m")
    assert not world.is_cordoned(node)
    assert len(world.drains()) == 1
