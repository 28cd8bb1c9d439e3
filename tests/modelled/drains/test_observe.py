"""Observe mode, and groups that are off."""

import pytest

from lastcall.kube.client import Kube
from lastcall_sandbox.aws.interceptor import Fault
from tests.support.cluster import timeline_text
from tests.support.shinyproxy import session


@pytest.fixture
def observed(make_cluster, monkeypatch):
    """Fails the test if the function writes to Kubernetes or to a balancer."""
    cluster = make_cluster(mode="observe", on_rebalance="drain")
    methods = set()
    request = Kube.request

    def note_method(kube, method, *args, **kwargs):
        methods.add(method)
        return request(kube, method, *args, **kwargs)

    monkeypatch.setattr(Kube, "request", note_method)
    yield cluster
    assert methods <= {"GET"}
    assert cluster.interceptor.by_function("elasticloadbalancing:*egister*") == []
    assert cluster.open_drains() == []


@pytest.mark.also_real
def test_a_scale_in_is_let_go_at_once_and_recorded_as_it_would_have_been(observed, lastcall):
    apps = observed.apps
    on = observed.node
    apps.service(apps.deployment("web", on=on, serves=True))
    apps.service(apps.statefulset("db", on=on, pre_stop="5s"))
    session(observed, "sp-pod-1", on)
    observed.add_balancer("shop", "alb", delay="300s")

    record = observed.scale_in()

    assert record.outcome == "observed"
    assert observed.held() < 5
    for line in ("leave shop, which takes 5m", "replace, then evict", "wait for"):
        assert f"Would {line}" in timeline_text(record)
    assert [disruption.kind for disruption in record.foreseen] == ["last-replica"]
    assert record.disruptions == []
    assert observed.metric("DrainsWithDisruptions") == 0
    shown = lastcall("history", observed.node).out
    assert "observed" in shown
    assert "Foreseen (last-replica)" in shown


@pytest.mark.parametrize("ours", [None, 1800], ids=["only theirs", "both"])
def test_another_drainers_hook_is_followed_and_never_touched(observed, ours):
    observed.add_group("shared", ours)
    observed.groups.put_hook("shared", "nth")
    instance = observed.add_node("shared")

    observed.scale_in(instance)
    observed.tick()

    theirs = next(action for action in instance.actions if action.hook == "nth")
    assert theirs.closed_at is None
    assert theirs.heartbeats == []
    assert theirs.completions == 0
    results = [action.result for action in instance.actions if action is not theirs]
    assert results == (["CONTINUE"] if ours else [])
    assert [drain.outcome for drain in observed.finished_drains()] == ["observed"]


@pytest.mark.parametrize("way", ["spot", "autoscaler", "maintenance", "rebalance"])
def test_each_early_way_and_its_hook_are_one_observation(observed, way):
    session(observed, "sp-pod-1", observed.node)
    observed.cluster.autoscaler.delay_after_taint = 3600
    begin = {
        "spot": observed.interrupt,
        "autoscaler": observed.scale_down,
        "maintenance": observed.announce_maintenance,
        "rebalance": observed.recommend_rebalance,
    }
    begin[way](observed.leaving)
    observed.tick()
    observed.tick()
    assert observed.record().outcome == "observed"

    observed.groups.terminate(observed.leaving)
    observed.run(lambda: not observed.is_held(), "5s")

    (record,) = observed.finished_drains()
    assert [disruption.kind for disruption in record.foreseen] == (
        ["session-lost"] if way == "spot" else []
    )


@pytest.mark.parametrize("broken", ["journal", "kubernetes"])
def test_no_fault_makes_an_observed_instance_wait(observed, broken, monkeypatch):
    if broken == "journal":
        observed.interceptor.faults.append(Fault("dynamodb:*", "deny"))
    else:
        observed.rig.control_plane.authenticator.groups = None
        # The API server remembers a token for a second, and the last test may have had the same.
        credentials = observed.cloud.as_function.session.get_credentials()
        monkeypatch.setattr(credentials, "token", "another")

    observed.groups.terminate(observed.leaving)
    observed.run(lambda: not observed.is_held(), "15s")

    reasons = ["could not read" in drain.reason for drain in observed.finished_drains()]
    assert reasons == ([True] if broken == "kubernetes" else [])


def test_a_groups_tag_overrides_the_stacks_mode(make_cluster):
    cluster = make_cluster(mode="observe")
    for mode in ("enforce", "off"):
        cluster.add_group(mode, tags={"eks:cluster-name": cluster.name, "lastcall/mode": mode})
    enforced = cluster.add_node("enforce")
    off = cluster.add_node("off")

    cluster.groups.terminate(off)

    assert cluster.scale_in(enforced).outcome == "clean"
    assert not cluster.is_held(off)
    assert cluster.record(off) is None


def test_an_observation_does_not_excuse_the_drain_once_the_group_is_enforced(make_cluster):
    cluster = make_cluster(mode="observe")
    session(cluster, "sp-pod-1", cluster.node)
    cluster.announce_maintenance(cluster.leaving)
    cluster.finish()

    cluster.groups.tag("workers", "lastcall/mode", "enforce")
    cluster.groups.terminate(cluster.leaving)
    cluster.run_for("5s")

    assert cluster.is_held()


def test_turning_a_group_off_calls_its_early_drains_off(cluster):
    cluster.announce_maintenance(cluster.leaving)
    cluster.wait_until_empty()

    cluster.groups.tag("workers", "lastcall/mode", "off")
    cluster.tick()

    assert cluster.finish(limit="10s").outcome == "called-off"
    assert cluster.marks() == set()
