"""One source, mark or write that fails stops only what needs it."""

import math

import pytest

from lastcall.drain.outcome.settling import count_of_foreseen
from tests.support.cases import slow


@pytest.fixture
def world(make_world):
    world = make_world(max_hold="20m")
    world.leaving = world.add_node()
    world.app = world.add_pod(world.leaving, "app")
    world.shipper = world.add_pod(world.leaving, "daemon")
    world.web = world.add_target_group([world.leaving, world.add_node()])
    return world


def hang(world, ending, hanging_method="GET"):
    """The API server never answers that method for a path with that ending."""

    def latency(method, path):
        return math.inf if method == hanging_method and path.endswith(ending) else 0

    world.transport.latency = latency


@pytest.mark.parametrize(
    ("resource", "method", "within", "outcome"),
    [
        ("volumeattachments", "GET", 150, "clean"),
        ("services", "GET", 360, "disrupted"),
        ("lastcall-teardown", "GET", 45, "clean"),
        ("events", "POST", 45, "clean"),
    ],
)
def test_a_side_issue_in_kubernetes_is_a_bounded_wait(world, resource, method, within, outcome):
    hang(world, resource, method)

    record = world.scale_in(world.leaving)

    assert record.outcome == outcome
    assert world.app.how == "evicted"
    assert world.shipper.how == "evicted"
    assert world.leaving.closed_at < world.leaving.opened_at + within


def test_without_the_pods_the_node_still_leaves_its_balancers(world):
    hang(world, "pods")
    world.terminate(world.leaving)
    world.run_for("2m")

    assert world.web.quiet_at(world.leaving) < world.now
    assert world.leaving.is_held


def test_a_node_that_cannot_be_patched_still_leaves_its_balancers_and_its_pods_stop(world):
    hang(world, world.leaving.node, "PATCH")

    world.scale_in(world.leaving)

    assert world.web.quiet_at(world.leaving) < world.leaving.opened_at + 120
    assert world.app.gone_at <= world.shipper.signalled_at
    assert world.shipper.signalled_at < world.leaving.closed_at


@pytest.mark.parametrize("kind", ["error", "hang"])
@pytest.mark.parametrize(
    ("calls", "is_left"), [("elb:*", True), ("elbv2:*", False), ("ec2:*", True)]
)
def test_an_aws_api_that_fails_stops_no_eviction(world, calls, kind, is_left):
    world.aws.faults[calls] = kind
    world.terminate(world.leaving)
    world.run_for("1m")

    assert world.app.how == "evicted"
    assert (world.web.quiet_at(world.leaving) < world.now) is is_left
    assert world.leaving.is_held is calls.startswith("elb")


def test_a_spot_drain_goes_on_while_auto_scaling_hangs(world):
    session = world.add_pod(world.leaving, "session")
    world.aws.hook_timeout = 120
    world.terminate(world.leaving)
    world.run_for("30s")
    world.interrupt(world.leaving)
    world.aws.faults["autoscaling:*"] = "hang"

    world.run_for("2m")

    assert session.gone_at < world.leaving.off_at


def test_with_the_journal_down_scarce_heartbeats_go_round(make_world):
    world = make_world()
    world.aws.hook_timeout = 120
    world.aws.latency = 1  # Five heartbeats fit in a pass.
    world.aws.faults = {"dynamodb:*": "error"}
    fleet = [world.add_node() for _ in range(25)]
    for instance in fleet:
        world.terminate(instance)

    world.run_for("10m")

    assert all(instance.is_held for instance in fleet)


@pytest.mark.parametrize("cold_start", [False, *slow(True)])
def test_a_drain_that_is_recorded_late_ends_before_the_hook_does(make_world, cold_start):
    world = make_world()
    instance = world.add_node()
    session = world.add_pod(instance, "session")
    world.aws.hook_timeout = 30
    world.aws.faults = {"dynamodb:*": "error"}
    world.terminate(instance)
    world.run_for("10m")
    world.aws.faults = {}
    if cold_start:
        world.cold_start()

    world.finish(instance)

    assert instance.closed_by == "api"
    assert session.gone_at <= instance.closed_at


def test_no_instance_is_released_before_its_outcome_is_saved(world):
    world.terminate(world.leaving)
    world.run(lambda: world.shipper.signalled_at)
    world.aws.faults = {"dynamodb:put_item": "error"}
    world.run_for("2m")
    assert world.leaving.is_held

    world.aws.faults = {}
    assert world.finish(world.leaving).outcome == "clean"


def test_a_spot_warning_that_could_not_be_saved_is_tried_again(world):
    world.aws.faults = {"dynamodb:put_item": "error"}
    world.interrupt(world.leaving)
    world.run_for("10s")
    assert world.app.how != "evicted"

    world.aws.faults = {}
    world.run(lambda: world.app.how == "evicted", "15s")


def test_observe_mode_foresees_nothing_if_the_services_cannot_be_listed(make_world):
    world = make_world(mode="observe")
    leaving = world.add_node()
    world.add_pod(leaving, "session")
    hang(world, "services")

    record = world.scale_in(leaving)

    assert record.outcome == "observed"
    assert count_of_foreseen(record) is None
