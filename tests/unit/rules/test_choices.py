"""What is saved before it is done, and what is left undone when the journal is down."""

from lastcall.drain.departure import opening
from lastcall.drain.outcome import tracking
from tests.support.early import SESSION
from tests.support.rules import NOW, Scene, names, pod


def forcing():
    scene = Scene()
    scene.drain.orders.forcing = True
    return scene.drain, scene.plan(SESSION, pod())


def test_a_plain_eviction_needs_no_save():
    scene = Scene()
    plan = scene.plan(pod())
    assert names(plan.evict) == ["app"]
    assert not tracking.must_be_saved_first(scene.drain, plan)


def test_no_session_is_stopped_unless_the_record_can_say_who_did_it():
    drain, plan = forcing()
    left = tracking.without_unsaved(drain, plan)

    assert tracking.must_be_saved_first(drain, plan)
    assert names(plan.delete) == ["session"]
    assert names(left.delete) == []
    assert names(left.evict) == ["app"]


def test_a_spot_instance_does_not_wait_for_the_journal():
    drain, plan = forcing()
    opening.add_spot_warning(drain, NOW + 120, NOW)
    assert names(tracking.without_unsaved(drain, plan).delete) == ["session"]
