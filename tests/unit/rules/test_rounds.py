"""When balancers are read, if calls are scarce."""

from lastcall.drain.balancers.rounds import reading_times

RATE = 3
BURST = 30


def plan(groups, times, read_at=0.0):
    due = {f"group-{number:02}": times for number in range(groups)}
    return reading_times(due, dict.fromkeys(due, read_at), RATE, BURST)


def test_a_few_groups_are_read_as_soon_as_one_node_is_due():
    assert set(plan(5, [100.0, 105.0, 110.0]).values()) == {100.0}


def test_nodes_that_left_together_are_not_kept_waiting():
    assert set(plan(30, [100.0] * 40).values()) == {100.0}


def test_many_groups_are_read_in_turn_while_more_nodes_become_due():
    times = sorted(plan(30, [100.0, 105.0, 110.0]).values())

    assert len(set(times)) == 30
    assert 100 < times[0] < times[-1] <= 110


def test_a_node_that_leaves_much_later_holds_back_no_reading():
    assert set(plan(30, [100.0, 400.0]).values()) == {100.0}


def test_a_group_that_was_just_read_waits_for_the_last_node():
    assert set(plan(30, [106.0, 110.0], read_at=105.0).values()) == {110.0}
