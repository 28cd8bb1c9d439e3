"""What readings of balancers mean, and when a drain may stop waiting for them."""

from dataclasses import replace

import pytest

from lastcall.drain.balancers import memberships, search
from lastcall.drain.model.observed import Balancer
from lastcall.drain.model.record import Scan
from tests.support.rules import NOW, WEB, Scene, pod, reading

NLB = replace(WEB, kind="nlb")


def read(scene, **how):
    scene.read(**how)
    return scene.drain.balancers.get(WEB.id)


def deregistered(scene, **how):
    membership = read(scene, i_1="healthy", **how)
    assert scene.plan().deregister == [WEB.id]
    memberships.deregistered(scene.drain, membership, NOW)
    return membership


def test_a_drain_ends_when_a_reading_no_longer_lists_the_instance_and_not_by_the_clock():
    scene = Scene()
    deregistered(scene, delay=10)
    assert not scene.plan(at=60).release

    read(scene, at=61)

    assert scene.plan(at=61).release
    assert scene.drain.outcome == "clean"


def test_an_nlb_gets_its_minimum_drain_from_the_deregistration():
    scene = Scene()
    deregistered(scene, balancer=NLB, delay=10)
    read(scene, balancer=NLB, at=110)
    assert not scene.plan(at=119).release
    assert scene.plan(at=120).release


def test_a_failed_reading_is_never_taken_for_having_left():
    scene = Scene()
    deregistered(scene, delay=10)
    memberships.take_failure(scene.drain, WEB, "HTTP 503", NOW + 60)
    assert "HTTP 503" in scene.plan(at=60).blockers[0].text


@pytest.mark.parametrize(("state", "again"), [("unhealthy.draining", False), ("initial", True)])
def test_only_a_target_that_was_put_back_is_deregistered_again(state, again):
    scene = Scene()
    deregistered(scene)
    read(scene, at=5, i_1=state)
    assert bool(scene.plan(at=5).deregister) is again


def test_a_target_that_is_unhealthy_and_draining_at_first_sight_is_still_deregistered():
    scene = Scene()
    read(scene, i_1="unhealthy.draining")
    assert scene.plan().deregister == [WEB.id]


def test_a_denial_is_tried_again_until_the_wait_for_a_controller_ends_and_is_never_clean():
    scene = Scene(controller_wait="2m")
    tries = []
    membership = read(scene, i_1="healthy")
    for second in range(121):
        if (plan := scene.plan(at=second)).release:
            break
        if plan.deregister:
            tries.append(second)
            memberships.deregistration_denied(scene.drain, membership, "denied", NOW + second)

    assert tries == [0, 10, 20, 40, 80]
    assert second == 120
    assert scene.drain.outcome == "timed-out"


def test_a_last_look_that_takes_minutes_still_ends():
    scene = Scene()
    groups = [Balancer(f"arn:{number}", "web", "alb") for number in range(300)]
    for group in groups:
        read(scene, balancer=group, i_1="draining")
        read(scene, balancer=group, at=10)
    assert not scene.plan(pod(), at=10).release

    for second, group in enumerate(groups, start=3600):
        assert not scene.plan(at=second).release
        read(scene, balancer=group, at=second)

    assert scene.plan(at=3900).release


def test_the_search_ends_only_when_each_listed_group_was_read_however_the_list_changes():
    scene = Scene()
    drain = scene.drain
    (a, b, c) = (Balancer(key, key, "alb") for key in "abc")
    drain.scan = Scan()
    read(scene, balancer=b)
    search.record_progress(drain, [b, c], set(), NOW, "")
    read(scene, balancer=c)

    search.record_progress(drain, [a, c], set(), NOW, "")
    assert not drain.scan.done
    assert search.unread(drain, [a, b, c]) == [a]

    read(scene, balancer=a)
    search.record_progress(drain, [a, c], set(), NOW, "the Classic list failed")
    assert not drain.scan.done
    search.record_progress(drain, [a, c], set(), NOW, "")
    assert drain.scan.done


def test_a_target_that_the_autoscalers_taint_removed_is_watched_closely_once_it_is_due():
    scene = Scene()
    scene.drain.closing.excluded_at = NOW - 60
    for at in (0, 10):
        memberships.take_reading(
            scene.drain, reading(at, delay=70, i_1="draining"), {"i-1"}, scene.settings
        )

    assert (
        memberships.next_reading(scene.drain, scene.drain.balancers[WEB.id], watch_only=False)
        < NOW + 15
    )
