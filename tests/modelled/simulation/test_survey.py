"""In a VPC with many target groups, quiet ticks read other people's groups before any drain."""

import pytest

OTHERS = 100
READINGS = "*:describe_target_health"


@pytest.fixture
def world(make_world):
    world = make_world()
    world.leaving = world.add_node()
    world.both = [world.leaving, world.add_node()]
    world.ours = world.add_target_group(world.both, owner="prod")
    world.others = [world.add_target_group([], owner="other") for _ in range(OTHERS)]
    return world


def register(group, instance):
    group.pool.register(instance.id, group.pool.port, healthy=True)


def readings_of_a_drain(world):
    world.aws.calls.clear()
    world.scale_in(world.leaving)
    return world.aws.count(READINGS)


def notes_of_skipping(world):
    timeline = world.record(world.leaving).timeline
    return [entry for entry in timeline if entry.text.startswith("Not reading the target groups")]


def test_a_drain_skips_the_groups_that_a_survey_found_without_its_instance(world):
    world.run_for("30m")

    assert readings_of_a_drain(world) < 10
    assert world.record(world.leaving).outcome == "clean"
    assert world.ours.quiet_at(world.leaving) <= world.leaving.closed_at
    assert len(notes_of_skipping(world)) == 1


def test_a_drain_reads_every_group_after_a_cold_start(world):
    world.run_for("30m")
    world.cold_start()

    assert readings_of_a_drain(world) > OTHERS
    assert notes_of_skipping(world) == []


def test_a_survey_does_not_count_for_an_instance_that_had_just_been_launched(world):
    world.run_for("8m")
    register(world.others[0], world.leaving)  # As a slow boot script would.

    world.scale_in(world.leaving)

    assert world.others[0].quiet_at(world.leaving) <= world.leaving.closed_at


def test_a_group_in_which_the_survey_found_the_instance_is_left(world):
    register(world.others[0], world.leaving)
    world.run_for("30m")

    world.scale_in(world.leaving)

    assert world.others[0].quiet_at(world.leaving) <= world.leaving.closed_at


def test_a_survey_counts_for_half_an_hour(world):
    world.run_for("30m")
    register(world.others[0], world.leaving)
    world.aws.faults = {READINGS: "error"}
    world.run_for("31m")
    world.aws.faults = {}

    world.scale_in(world.leaving)

    assert world.others[0].quiet_at(world.leaving) <= world.leaving.closed_at


@pytest.mark.parametrize("how", ["tagged", "attached", "bound", "new"])
def test_a_group_that_may_be_the_clusters_is_read_despite_the_survey(world, how):
    group = world.add_target_group([], owner="prod") if how == "tagged" else world.others[0]
    world.run_for("30m")
    if how == "attached":
        world.aws.attached.append(group.pool.id)
    elif how == "bound":
        world.bind(group)
    elif how == "new":
        group = world.add_target_group([], owner="other")
    register(group, world.leaving)

    world.scale_in(world.leaving)

    assert group.quiet_at(world.leaving) <= world.leaving.closed_at


def test_a_vpc_with_few_groups_is_not_surveyed(make_world):
    world = make_world()
    world.add_node()
    for _ in range(39):
        world.add_target_group([], owner="other")

    world.run_for("30m")

    assert world.aws.count(READINGS) == 0


def test_a_survey_that_is_denied_raises_no_alarm(world):
    world.aws.faults = {READINGS: "deny"}

    world.run_for("10m")

    assert world.aws.count(READINGS) > 0
    assert world.metrics["Errors"] == 0
