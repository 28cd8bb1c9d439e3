"""Observe mode records what someone else's evictions cost."""

from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from lastcall.aws import messaging
from lastcall.drain.model.observed import Pod
from lastcall.errors import ApiError
from lastcall.events import Eviction, HintsLeft
from lastcall.kube.pod_manifests import parse_pod
from lastcall.settings import load_settings
from lastcall_sandbox.cluster.admin import pod_path
from tests.support.cluster import timeline_text
from tests.support.evictions import ask, cordon, kinds, until_over, web
from tests.support.scenes.gate_observe import cluster as cluster


def the_record(cluster, after="30s"):
    cluster.run_for(after)
    (record,) = cluster.finished_drains()
    return record


def send_hint(cluster, life, **changes):
    """Stores and queues the hint that the gate writes for an eviction, but evicts nothing."""
    pod = parse_pod(cluster.admin.request("GET", pod_path(life.pod)))
    hint = Eviction(
        cluster.leaving.id,
        cluster.node,
        "alice",
        cluster.clock.now(),
        pod.title,
        pod.uid,
        let_through=True,
        observed_pod=TypeAdapter(Pod).dump_json(pod).decode(),
    )
    cluster.journal.leave_hint(replace(hint, **changes))
    messaging.send(cluster.cloud.admin, load_settings(cluster.stack.variables), HintsLeft())


@pytest.mark.also_real
def test_a_drain_is_recorded_with_its_cost_and_with_what_lastcall_would_do(cluster, lastcall):
    app = web(cluster)
    namespace = cluster.apps.namespace
    cluster.apps.pod("session", on=cluster.node)
    cluster.apps.job("report", on=cluster.node)

    cluster.kubectl_drain(cluster.leaving)

    record = the_record(cluster)
    assert record.outcome == "observed"
    assert {(harm.kind, harm.workload) for harm in record.disruptions} == {
        ("last-replica", f"Deployment {namespace}/web"),
        ("uncovered-lag", f"Deployment {namespace}/web"),
        ("session-lost", f"Pod {namespace}/session"),
        ("work-cut-short", f"Job {namespace}/report"),
    }
    assert f"Would replace, then evict {namespace}/{app.first.name}" in timeline_text(record)
    assert record.foreseen == []
    listed = lastcall("history").out
    assert "4 or more, 0 foreseen" in listed
    assert "kubectl" in listed
    shown = lastcall("history", cluster.node).out
    assert "Disruption (session-lost)" in shown
    assert f"kubernetes-admin evicted {namespace}/session" in shown
    summary = lastcall("history", "--summary", "-o", "json").json["summary"]
    assert summary["by_evictor"] == {"kubectl": 1}
    assert len(summary["disruptions"]) == 4
    assert summary["disruption_count"] is None


def test_more_evictions_than_a_batch_holds_are_one_record(cluster):
    for number in range(12):
        cluster.apps.pod(f"session-{number}", on=cluster.node)

    cluster.kubectl_drain(cluster.leaving)

    record = the_record(cluster)
    assert kinds(record) == ["session-lost"] * 12
    assert timeline_text(record).count("Would wait for") == 12


@pytest.mark.also_real
def test_replicas_that_a_budget_spreads_out_are_never_the_last(cluster):
    app = web(cluster, 2, start="42s")
    cluster.apps.budget(app, 1)

    until_over(cluster, cluster.kubectl_drain(cluster.leaving))

    assert kinds(the_record(cluster)) == ["uncovered-lag"] * 2


def test_a_replica_is_not_the_last_if_its_only_hint_is_of_a_try_that_its_budget_refused(cluster):
    app = web(cluster, 2, start="5s", pre_stop="5s")
    cluster.apps.budget(app, 1)
    cluster.cluster.kubelet.backdates_readiness = False
    first, second = app.lives
    cordon(cluster)
    ask(cluster, first)
    assert ask(cluster, second)[0] == 429
    cluster.webhook.turn_off()
    cluster.run_for("6s")

    assert ask(cluster, second)[0] == 201

    assert the_record(cluster).disruptions == []


def test_a_refused_eviction_costs_nothing(cluster):
    cluster.apps.budget(web(cluster), 0)

    cluster.kubectl_drain(cluster.leaving, timeout="20s")

    assert the_record(cluster, "1m").disruptions == []


def test_a_session_that_goes_while_it_is_refused_is_unknown(cluster, lastcall):
    session = cluster.apps.pod("session", on=cluster.node)
    cluster.apps.budget(session, min_available=1)
    cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("22s")

    cluster.admin.remove_now(session.first.pod)

    record = the_record(cluster)
    assert record.disruptions == []
    assert record.unvouched == [f"{cluster.apps.namespace}/session"]
    assert "unknown, 0 foreseen" in lastcall("history").out


def test_a_hint_that_comes_before_its_eviction_counts_though_the_successor_is_ready(cluster):
    app = web(cluster, start="2s", pre_stop="5s")
    cluster.cluster.kubelet.backdates_readiness = False
    cordon(cluster)
    cluster.webhook.turn_off()
    send_hint(cluster, app.first)
    assert the_record(cluster, "1s").disruptions == []

    ask(cluster, app.first)

    assert kinds(the_record(cluster)) == ["last-replica"]


def test_an_ip_targets_lag_counts_though_its_pod_is_gone(cluster):
    app = web(cluster, pre_stop="5s")
    cluster.add_ip_balancer(app)
    cluster.run_for("1m")
    cordon(cluster)
    send_hint(cluster, app.first)

    cluster.admin.remove_now(app.first.pod)

    assert kinds(the_record(cluster)) == ["last-replica", "uncovered-lag"]


def test_whether_a_pod_was_the_last_is_unknown_after_a_late_look(cluster):
    app = web(cluster, pre_stop="5s")
    cordon(cluster)
    send_hint(cluster, app.first, asked_at=cluster.clock.now() - 120)

    cluster.admin.remove_now(app.first.pod)

    record = the_record(cluster)
    assert record.disruptions == []
    assert record.unvouched == [f"{cluster.apps.namespace}/{app.first.name}"]


def test_a_failed_look_leaves_a_served_pod_unknown_and_still_shows_a_session(cluster, monkeypatch):
    def fail(*args):
        raise ApiError("listing budgets", "it broke")

    app = web(cluster)
    cluster.apps.pod("session", on=cluster.node)
    monkeypatch.setattr("lastcall.reconcile.preview.list_budgets", fail)

    cluster.kubectl_drain(cluster.leaving)

    record = the_record(cluster)
    assert kinds(record) == ["session-lost"]
    assert f"{cluster.apps.namespace}/{app.first.name}" in record.unvouched


def test_a_replica_on_another_node_keeps_the_service_up(cluster):
    app = web(cluster, pre_stop="5s")
    cordon(cluster)
    cluster.apps.scale(app, 2)
    cluster.run_for("15s")

    cluster.kubectl_drain(cluster.leaving)

    assert the_record(cluster).disruptions == []


@pytest.mark.parametrize(
    "evictor",
    ["eks", "karpenter", pytest.param("cluster-autoscaler", marks=pytest.mark.slow)],
)
def test_evictions_and_the_end_of_their_node_are_one_record(cluster, evictor):
    instance = cluster.add_karpenter_node() if evictor == "karpenter" else cluster.leaving
    if evictor == "eks":
        cluster.add_managed_group("managed")
        instance = cluster.add_node("managed")
    web(cluster, on=instance.node, pre_stop="5s")
    remove = {"eks": cluster.upgrade, "karpenter": cluster.disrupt}.get(evictor, cluster.scale_down)

    until_over(cluster, remove(instance))

    record = the_record(cluster, "2m")
    assert record.observed_evictor == evictor
    assert kinds(record) == ["last-replica"]


def test_evictions_join_the_observation_that_came_before_them(cluster):
    cluster.apps.pod("session", on=cluster.node)
    cluster.announce_maintenance(cluster.leaving)
    cluster.finish()

    cluster.kubectl_drain(cluster.leaving)

    assert kinds(the_record(cluster)) == ["session-lost"]


def drain_a_session_and_reopen(cluster, name):
    cluster.apps.pod(name, on=cluster.node)
    cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("15s")
    cordon(cluster, on=False)


def test_a_later_drain_of_the_node_has_its_own_record(cluster):
    drain_a_session_and_reopen(cluster, "first")
    cluster.run_for("2m")

    drain_a_session_and_reopen(cluster, "second")

    assert [kinds(record) for record in cluster.finished_drains()] == [["session-lost"]] * 2


@pytest.mark.slow
def test_a_scale_in_after_the_node_was_reopened_has_its_own_record(cluster):
    drain_a_session_and_reopen(cluster, "session")
    cluster.run_for("2m")

    cluster.groups.terminate(cluster.leaving)
    cluster.run_for("5s")

    assert [record.observed_evictor for record in cluster.finished_drains()] == ["", "kubectl"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("unreadable", "cannot be read"), ("open", "not leaving"), ("enforced", "not in observe")],
)
def test_a_hint_that_the_cluster_does_not_bear_out_is_ignored(cluster, fault, reason):
    session = cluster.apps.pod("session", on=cluster.node).first
    cordon(cluster, on=fault != "open")
    if fault == "enforced":
        cluster.groups.tag("workers", "lastcall/mode", "enforce")

    send_hint(cluster, session, **({"observed_pod": "{"} if fault == "unreadable" else {}))
    cluster.run_for("2s")

    assert cluster.record() is None
    assert reason in cluster.lines("Event ignored")[-1]["reason"]
