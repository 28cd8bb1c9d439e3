"""What an observation says of the other drains."""

from lastcall.drain.model.pod_state import PodState, Unlisting
from lastcall.drain.model.record import Drain
from lastcall.reconcile.look.observer import Observer
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.runtime import Runtime
from tests.simulation.world import World


def observe(world, groups, prepare=lambda drains: None):
    runtime, now = Runtime(world.settings, world.aws, world.clock), world.now
    runtime.connect = lambda: world.kube
    times = {"started_at": now, "deadline": now + 60, "ceiling": now + 60}
    drains = [
        Drain(instance_id=instance.id, node=instance.node, group=instance.group, **times)
        for instance in map(world.add_node, groups)
    ]
    prepare(drains)
    observer = Observer(Invocation(runtime, 30), drains)
    return list(map(observer.look, drains))


def test_a_pod_that_another_drain_has_unlisted_is_going_whatever_its_kubelet_says():
    def unlist(drains):
        drains[0].pods["web-0"] = PodState(unlisting=Unlisting(seen_at=0))

    assert [seen.going for seen in observe(World(), ["a", "a"], unlist)] == [set(), {"web-0"}]


def test_only_the_drains_of_one_group_wait_for_each_other():
    found = observe(World(max_parallel="1"), ["a", "a", "b", "", ""])
    assert [seen.queued for seen in found] == [False, True, False, False, False]
