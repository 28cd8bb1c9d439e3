"""Modes, refreshes, launches and a cluster's last nodes."""

from dataclasses import replace

import pytest

from lastcall.drain.groups import fleet
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model.observed import Group, Instance, Node, Refresh
from lastcall.drain.model.pod_state import PodState, Refusal
from lastcall.drain.model.reminders import Launch
from tests.support import replicas
from tests.support.rules import NOW, Scene, names, pod, settings

NODE = Node("node", "i-1")


def group(desired=0, tags=None, **states):
    return Group("workers", tags or {}, desired, states)


@pytest.mark.parametrize(
    ("stack", "tag", "mode", "is_bad"),
    [
        ("enforce", None, "enforce", False),
        ("observe", " Enforce ", "enforce", False),
        ("enforce", "off", "off", False),
        ("observe", "on", "observe", True),
        ("enforce", "", "enforce", True),
    ],
)
def test_a_groups_tag_overrides_the_stacks_mode_if_it_is_known(stack, tag, mode, is_bad):
    tagged, given = (
        group(tags=None if tag is None else {"lastcall/mode": tag}),
        settings(mode=stack),
    )
    assert Policy.of(tagged, given).mode == mode
    assert bool(Policy.of(tagged, given).bad_mode) == is_bad


@pytest.mark.parametrize(
    ("groups", "others", "expected"),
    [
        ([group(a="Terminating:Wait"), group(b="Terminating")], [Node("b", "b")], True),
        ([group(a="Terminating:Wait")], [Node("k", "i-karpenter", ready=False)], True),
        ([group(a="Terminating:Wait")], [Node("k", "i-karpenter")], False),
        ([group(a="Terminating:Wait", b="Standby")], [Node("b", "b")], False),
        ([group(1, a="Terminating:Wait")], [], False),
        ([group(a="Terminating:Wait"), group(1, b="InService")], [], False),
    ],
)
def test_nodes_are_the_last_only_if_none_stays_and_none_is_coming(groups, others, expected):
    is_last = fleet.are_all_leaving(groups) and not fleet.has_node_that_stays(groups, others)
    assert is_last == expected


def test_the_last_nodes_wait_for_no_successor_and_no_budget():
    scene, last = Scene(), {"no_node_stays": True}
    assert replicas.steps(replicas.plan(scene, replicas.replica(), seen=last)) == ["evict old"]
    scene.drain.pods["uid-old"] = PodState(
        refusal=Refusal(cause="its disruption budget", since=NOW)
    )
    assert replicas.steps(replicas.plan(scene, replicas.replica(), seen=last)) == ["delete old"]


def test_a_last_node_keeps_its_budgets_for_as_long_as_its_sessions_hold_it():
    scene, dns = Scene(), pod("dns", critical=True)
    scene.drain.pods["uid-dns"] = PodState(
        refusal=Refusal(cause="its disruption budget", since=NOW)
    )
    assert scene.plan(dns, pod("session", None), no_node_stays=True).delete == []
    assert names(scene.plan(dns, no_node_stays=True).delete) == ["dns"]


def test_a_refresh_replaces_what_is_older_than_it_and_not_spared():
    members = replace(group(**dict.fromkeys("abcd", "InService")), protected=frozenset("b"))
    instances = {key: Instance("running", None, None, 20 if key == "d" else 5) for key in "abcd"}
    refresh = Refresh("1", 0, 10, keeps_instances=False, skips_protected=True)
    assert fleet.going_next(members, refresh, instances, {"c"}) == {"a"}
    rollback = replace(refresh, launched_after=10, launched_before=30)
    assert fleet.going_next(members, rollback, instances, set()) == {"d"}


def test_pods_wait_for_the_new_node_of_a_refresh_but_not_for_ever():
    scene = Scene()
    assert scene.plan(pod(), at=299, lacks_new_node=True).evict == []
    assert names(scene.plan(pod(), at=300, lacks_new_node=True).evict) == ["app"]
    assert scene.drain.disruptions == []


def follow(look, rollout=None, until=3600):
    """Looks every 10 s. `look` gives a Node and its pods, or a failure's cause."""
    launch = Launch(key="i-1", expires_at=0, group="g", started_at=NOW, heartbeat_at=NOW)
    for at in range(0, until, 10):
        seen = look(at)
        if isinstance(seen, str):
            ending = fleet.judge_failed_look(launch, seen, NOW + at)
        else:
            ending = seen and fleet.judge_launch(launch, *seen, settings(), NOW + at, rollout)
        if ending:
            return ending.result, at
    return None


def daemon(ready):
    return [pod("cni", "DaemonSet", ready=ready), pod("app", ready=False)]


@pytest.mark.parametrize(
    ("look", "expected"),
    [
        (lambda at: (NODE, daemon(at >= 50)), ("CONTINUE", 60)),
        (lambda at: (NODE if at >= 500 else None, []), ("CONTINUE", 510)),
        (lambda at: (None, []), ("ABANDON", 600)),
        (lambda at: (replace(NODE, ready=False, silent_since=NOW - 99), []), ("ABANDON", 600)),
        (lambda at: (replace(NODE, ready=False), []), ("CONTINUE", 600)),
        (lambda at: (NODE, daemon(False)), ("CONTINUE", 600)),
        (lambda at: "down", ("CONTINUE", 120)),
        (lambda at: "down" if at == 300 else (None, []), ("ABANDON", 910)),
        (lambda at: "down" if at % 400 == 0 else (None, []), ("CONTINUE", 1210)),
        (lambda at: None if 10 < at < 700 else (None, []), ("CONTINUE", 1200)),
    ],
    ids=[
        "daemons start",
        "late node",
        "no node",
        "only the node of its last life",
        "never ready",
        "daemon never ready",
        "outage",
        "one failure",
        "flapping",
        "lastcall was down",
    ],
)
def test_outside_a_rollout_a_launch_is_abandoned_only_if_its_node_provably_did_not_come(
    look, expected
):
    assert follow(look) == expected


UNREADY = replace(NODE, ready=False), []
NO_CNI = NODE, daemon(False)


@pytest.mark.parametrize(
    ("seen", "lacks_capacity", "old_nodes", "result"),
    [
        (UNREADY, False, "work", "ABANDON"),
        (UNREADY, True, "work", "ABANDON"),
        (UNREADY, False, "unready", "ABANDON"),
        (UNREADY, True, "unready", "CONTINUE"),
        (NO_CNI, False, "work", "ABANDON"),
        (NO_CNI, False, "no cni", "CONTINUE"),
        (NO_CNI, True, "work", "CONTINUE"),
    ],
    ids=[
        "bad image, launched first",
        "bad image, terminated first",
        "broken cluster, no need to grow",
        "broken cluster, scale-out",
        "image breaks a daemon",
        "daemon broken everywhere",
        "registry down, scale-out",
    ],
)
def test_a_rollout_is_stopped_but_the_clusters_fault_blocks_no_scale_out(
    seen, lacks_capacity, old_nodes, result
):
    daemons = frozenset([daemon(True)[0].owner_uid] if old_nodes == "work" else [])
    rollout = fleet.Rollout(lacks_capacity, old_nodes != "unready", daemons)
    assert follow(lambda at: seen, rollout) == (result, 600)


def test_a_slow_node_of_a_rollout_goes_into_service():
    rollout = fleet.Rollout(False, True, frozenset())
    assert follow(lambda at: UNREADY if at < 600 else (NODE, []), rollout) == ("CONTINUE", 610)


@pytest.mark.parametrize(
    ("desired", "more", "expected"),
    [
        (1, {"versions": 2}, True),
        (2, {"versions": 2}, False),
        (1, {}, False),
        (1, {"versions": 2, "weights": None}, False),
    ],
)
def test_another_image_that_adds_no_capacity_is_a_rollout(desired, more, expected):
    members = replace(group(desired, a="InService", b="Pending:Wait"), **more)
    assert fleet.rolls_out_without_refresh(members) == expected
