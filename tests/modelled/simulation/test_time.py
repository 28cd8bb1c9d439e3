"""A pass that runs out of time still gets somewhere, and says that it ran out."""

import math

import pytest


@pytest.mark.parametrize("latency", [2, 4.7])
def test_a_slow_api_server_slows_a_fleet_down_and_harms_no_pod(world, latency):
    fleet = [world.add_node() for _ in range(30)]
    pods = [world.add_pod(instance) for instance in fleet]
    world.transport.latency = lambda method, path: latency
    for instance in fleet:
        world.terminate(instance)

    world.run(lambda: all(map(world.is_cordoned, fleet)), "20m")
    world.run(lambda: not any(instance.is_held for instance in fleet))

    assert {pod.how for pod in pods} == {"evicted"}
    assert {drain.outcome for drain in world.drains()} == {"clean"}
    assert world.metrics["Errors"] >= world.metrics["PassesOutOfTime"]
    assert world.metrics["PassesOutOfTime"] > 0
    assert world.kills == 0


def test_the_deadline_needs_no_look_at_the_cluster(make_world):
    world = make_world(max_hold="2m", max_overtime="0s")
    fleet = [world.add_node() for _ in range(60)]
    world.transport.latency = lambda method, path: 4.7
    for instance in fleet:
        world.add_pod(instance, "session")
        world.terminate(instance)

    world.run(lambda: not any(instance.is_held for instance in fleet))

    assert all(drain.released_at < drain.deadline + 30 for drain in world.drains())


def test_a_drain_that_passes_do_not_get_to_says_so(world):
    world.transport.latency = lambda method, path: 4.7
    for _ in range(60):
        world.terminate(world.add_node())

    world.run_for("3m")

    waiting = [drain for drain in world.drains() if not drain.outcome]
    assert all(drain.blockers for drain in waiting)
    assert any("pass runs out of time" in drain.blockers[0].text for drain in waiting)


def test_heartbeats_come_first_however_slow_the_rest_is(world):
    world.aws.hook_timeout = 120
    world.aws.latency = 0.02
    world.aws.faults = {"elb*:*": "hang", "ec2:*": "hang"}
    world.transport.latency = lambda method, path: 4.7
    fleet = [world.add_node() for _ in range(100)]
    for instance in fleet:
        world.terminate(instance)

    world.run_for("15m")

    assert all(instance.is_held for instance in fleet)


def test_a_hanging_api_server_costs_two_timeouts_a_pass_however_many_drains_there_are(world):
    for _ in range(20):
        instance = world.add_node()
        world.add_pod(instance, "session")
        world.terminate(instance)
    world.run_for("30s")
    world.transport.latency = lambda method, path: math.inf
    world.transport.requests_sent = 0
    world.aws.calls = []

    world.run_for("5m")

    assert world.transport.requests_sent > 0
    assert world.transport.requests_sent <= 2 * world.aws.count("dynamodb:query")


def test_a_fleet_too_large_for_one_pass_is_drained_in_turns(world, monkeypatch):
    monkeypatch.setattr("lastcall.reconcile.schedule._MOST_CHOSEN", 4)
    nodes = [world.add_node() for _ in range(14)]
    groups = [world.add_target_group([*nodes, world.add_node()], delay=40) for _ in range(3)]
    for instance in nodes[:5]:
        world.add_pod(instance, "session")
    for instance in nodes:
        world.terminate(instance)

    world.run(lambda: not any(instance.is_held for instance in nodes[5:]), "70s")

    for instance in nodes[5:]:
        assert max(group.quiet_at(instance) for group in groups) <= instance.closed_at


def test_every_node_is_labelled_before_a_pass_returns_to_those_that_it_could_not_serve(
    world, monkeypatch
):
    monkeypatch.setattr("lastcall.reconcile.schedule._MOST_CHOSEN", 10)
    fleet = [world.add_node() for _ in range(30)]
    world.transport.latency = lambda method, path: 4.0 if path.endswith("/pods") else 0
    for instance in fleet:
        world.add_pod(instance, "session")
        world.terminate(instance)

    world.run(lambda: all(map(world.is_labelled, fleet)))

    assert world.aws.count("dynamodb:query") == 3


def leave_in_waves(world, waves, size):
    """Each wave begins to terminate while the one before it is being cordoned."""
    fleet = [world.add_node() for _ in range(waves * size)]
    pods = [world.add_pod(instance) for instance in fleet]
    coming = list(fleet)

    def next_wave():
        for instance in coming[:size]:
            world.terminate(instance)
        del coming[:size]

    def latency(method, path):
        if coming and world.is_cordoned(fleet[-len(coming) - 1]):
            next_wave()
        return 0.02

    next_wave()
    world.transport.latency = latency
    return fleet, pods


def test_a_fleet_is_closed_before_any_of_its_pods_is_evicted(world):
    fleet, pods = leave_in_waves(world, 3, 20)

    world.run(lambda: any(pod.how for pod in pods), "12s")

    assert all(map(world.is_labelled, fleet))
    assert world.aws.count("dynamodb:query") == 4


def test_a_long_burst_delays_no_drain_by_more_than_a_quarter_of_a_minute(world):
    fleet, pods = leave_in_waves(world, 30, 10)

    world.run(lambda: pods[0].how, "17s")

    assert not world.is_cordoned(fleet[-1])


def test_a_spot_drain_does_not_wait_for_a_burst(world):
    spot = world.add_node()
    pod = world.add_pod(spot)
    world.interrupt(spot)
    leave_in_waves(world, 3, 20)

    world.run(lambda: pod.how)

    assert world.aws.count("dynamodb:query") == 1
