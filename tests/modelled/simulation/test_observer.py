"""What an observation says of the other drains."""

from lastcall.drain.model.pod_state import PodState, Unlisting
from lastcall.drain.model.record import Drain
from lastcall.reconcile.look.observer import Observer
from lastcall.reconcile.runtime.invocation import Invocation


def observe(world, groups, prepare=lambda drains: None):
    now = world.now
    times = {"started_at": now, "deadline": now + 60, "ceiling": now + 60}
    drains = [
        Drain(instance_id=instance.id, node=instance.node, group=instance.group, **times)
        for instance in map(world.add_node, groups)
    ]
    prepare(drains)
    observer = Observer(Invocation(world.runtime, 30), drains)
    return list(map(observer.look, drains))


def test_a_pod_that_another_drain_has_unlisted_is_going_whatever_its_kubelet_says(world):
    def unlist(drains):
        drains[0].pods["web-0"] = PodState(unlisting=Unlisting(seen_at=0))

    assert [observation.going for observation in observe(world, ["a", "a"], unlist)] == [
        set(),
        {"web-0"},
    ]


def test_only_the_drains_of_one_group_wait_for_each_other(make_world):
    observations = observe(make_world(max_parallel="1"), ["a", "a", "b", "", ""])
    assert [observation.queued for observation in observations] == [
        False,
        True,
        False,
        False,
        False,
    ]
