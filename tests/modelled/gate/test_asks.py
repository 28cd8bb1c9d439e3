"""Under a cordon, an eviction is prepared while it is tried again, and is owed nothing after."""

import pytest

from lastcall.drain.model.marks import MARKS_ANNOTATION
from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.timing import wait_until
from tests.support.cases import slow
from tests.support.evictions import (
    annotations,
    ask,
    cordon,
    is_in,
    keep_asking,
    kinds,
    local_web,
    managed_node,
    pod_annotations,
    until_over,
    web,
)


def versions(cluster):
    """Returns a value that changes with any write to a Node or a pod, and with any new Event."""
    paths = "/api/v1/nodes", f"/api/v1/namespaces/{cluster.apps.namespace}/pods"
    objects = [manifest for path in paths for manifest in cluster.admin.items(path)]
    written = [
        (manifest["metadata"]["name"], manifest["metadata"]["resourceVersion"])
        for manifest in objects
    ]
    return written, len(cluster.events_about(cluster.node))


@pytest.mark.also_real
def test_a_script_that_fails_at_its_first_refusal_changes_nothing(cluster):
    web(cluster)
    pool = cluster.add_balancer("web", "alb")
    cordon(cluster)
    cluster.run_for("2s")
    before = versions(cluster)

    removal = cluster.drain_once(cluster.leaving)
    cluster.run_for("3m")

    assert removal.ending == "failed"
    assert versions(cluster) == before
    assert is_in(pool, cluster.leaving)
    assert cluster.record() is None


def test_a_descheduler_gets_its_limit_in_its_second_round_and_no_more(cluster):
    apps = [web(cluster, name=f"web-{number}") for number in range(4)]
    pool = cluster.add_balancer("web", "alb")
    cordon(cluster)

    cluster.deschedule(cluster.leaving, limit=2, every="1m", rounds=2)
    cluster.run_for("55s")
    assert not any(app.first.signalled_at for app in apps)
    cluster.run_for("2m")

    assert sum(app.first.signalled_at is not None for app in apps) == 2
    assert is_in(pool, cluster.leaving)


def test_a_drain_that_was_interrupted_at_once_does_not_cost_the_next_one_a_session(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    cluster.kubectl_drain(cluster.leaving).stop()
    cluster.run_for("2m")

    cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("1m")

    assert session.signalled_at is None


def test_an_evictor_that_never_retries_gets_a_session_at_its_third_try(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    cordon(cluster)
    answers = []

    for _ in range(3):
        answers.append(ask(cluster, session, "vpa")[0])
        cluster.run_for("1m")

    assert answers == [429, 429, 201]


def test_the_time_before_one_pods_turn_is_in_the_history(cluster):
    quiet = cluster.apps.deployment("quiet", on=cluster.node)
    web(cluster)
    cordon(cluster)

    assert keep_asking(cluster, quiet.first, "30s") == 201

    record = cluster.record()
    first_stage = next(entry for entry in record.timeline if entry.text.startswith("Stage "))
    assert record.waits[0].began_at <= first_stage.at + 1


def test_one_users_refusal_does_not_let_another_user_through(cluster):
    app = web(cluster)
    cordon(cluster)
    ask(cluster, app.first, "vpa")
    cluster.run_for("1m")

    assert ask(cluster, app.first, "jo")[0] == 429
    assert ask(cluster, app.first, "vpa")[0] == 201


@pytest.mark.parametrize("every", ["5s", *slow("1m")])
def test_an_evicted_daemon_comes_straight_back(cluster, every):
    app = web(cluster)
    daemons = cluster.apps.daemonset("shipper", start="2s")
    (old,) = daemons.on(cluster.node)
    cordon(cluster)

    assert keep_asking(cluster, old, "2m", every) == 201
    cluster.run_for("10s")

    assert daemons.on(cluster.node)[-1].ready_at > old.signalled_at
    assert app.first.signalled_at is None
    assert cluster.marks() == {"cordon"}


@pytest.mark.also_real
def test_after_ctrl_c_the_successor_goes_unharmed_and_the_refused_pods_stay(cluster):
    app = web(cluster, 2, start="20s")
    pool = cluster.add_balancer("web", "alb", members=[cluster.leaving, cluster.staying])
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run(lambda: len(app.lives) == 3)

    removal.stop()
    record = cluster.finish()
    cluster.run(lambda: app.lives[2].gone_at)

    assert app.running == app.lives[:2]
    assert not any("lastcall/detached" in pod_annotations(cluster, life) for life in app.running)
    assert record.outcome == "called-off"
    assert kinds(record) == []
    assert cluster.marks() == {"cordon"}
    assert MARKS_ANNOTATION not in annotations(cluster)
    assert is_in(pool, cluster.leaving)


def test_after_ctrl_c_a_local_services_successor_goes_once_its_node_gets_no_requests(cluster):
    app, pool = local_web(cluster, "edge")
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run(lambda: len(app.lives) == 2)

    removal.stop()
    cluster.run(lambda: not is_in(pool, cluster.staying) or app.lives[1].signalled_at)
    assert app.lives[1].signalled_at is None
    record = cluster.finish()
    cluster.run(lambda: app.lives[1].gone_at)

    assert app.running == [app.first]
    assert kinds(record) == []
    assert is_in(pool, cluster.leaving)
    assert is_in(pool, cluster.staying)


def test_a_pod_whose_evictor_timed_out_stays_when_its_budget_opens(cluster):
    database = cluster.apps.statefulset("db", on=cluster.node)
    budget = cluster.apps.budget(database, 0)
    removal = cluster.kubectl_drain(cluster.leaving, timeout="30s")
    assert until_over(cluster, removal) == "failed"

    cluster.admin.request("DELETE", path_of(budget))  # While lastcall still prepares the pod.
    record = cluster.finish()

    assert database.first.signalled_at is None
    assert record.outcome == "called-off"


def test_one_pods_ask_lapses_while_another_is_retried(cluster):
    dropped = web(cluster, name="dropped", start="5m")
    kept = web(cluster, start="100s")
    cordon(cluster)
    for _ in range(3):
        ask(cluster, dropped.first)
        ask(cluster, kept.first)
        cluster.run_for("5s")
    assert "label" in cluster.marks()

    assert keep_asking(cluster, kept.first, "3m") == 201

    assert dropped.running == [dropped.first]
    assert kept.lives[1].ready_at <= kept.first.signalled_at
    assert cluster.marks() == {"cordon"}


def test_each_pods_hold_counts_from_its_own_first_ask(make_cluster):
    cluster = make_cluster(gate="true", max_hold="3m")
    early, late = (cluster.apps.pod(name, on=cluster.node).first for name in ("early", "late"))
    cordon(cluster)
    keep_asking(cluster, early, "1m")
    cluster.run_for("1m")

    keep_asking(cluster, late, "1m")
    cluster.run(lambda: late.signalled_at)

    assert late.signalled_at - early.signalled_at > 90


@pytest.mark.also_real
@pytest.mark.parametrize("kind", ["deployment", "pod"])
def test_the_evictors_grace_period_is_kept_whoever_evicts(make_cluster, kind):
    cluster = make_cluster(gate="true", max_hold="8m")
    make = getattr(cluster.apps, kind)
    life = make("slow", on=cluster.node, shutdown="1m", grace="10s").first

    removal = cluster.kubectl_drain(cluster.leaving, grace_period=90)

    assert until_over(cluster, removal) == "succeeded"
    assert not life.killed


def test_a_user_name_does_not_prove_an_upgrade(cluster):
    node = managed_node(cluster)
    asked = web(cluster, on=node.node)
    other = web(cluster, on=node.node, name="other")
    cordon(cluster, node)

    assert keep_asking(cluster, asked.first, "2m", user="eks:node-manager") == 201
    cluster.run_for("1m")

    assert other.first.signalled_at is None
    assert cluster.record(node).gate.evictor == "kubectl"


@pytest.mark.also_real
def test_a_statefulsets_new_pod_is_not_hit_by_a_retry_while_a_hook_drains_the_node(cluster):
    app = cluster.apps.statefulset("db", on=cluster.node, shutdown="0s")
    cluster.begin(cluster.add_node())  # So that passes are already running.

    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.groups.terminate(cluster.leaving)
    assert until_over(cluster, removal) == "succeeded"
    wait_until(lambda: len(app.lives) > 1, "its new pod")
    cluster.run_for("20s")

    assert app.lives[1].signalled_at is None


def test_a_journal_item_that_could_not_be_deleted_does_not_open_the_gate_later(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("10s")
    fault = Fault("dynamodb:DeleteItem", "throttle", when=lambda call: "terms#" in str(call.params))
    cluster.interceptor.faults.append(fault)
    removal.call_off()
    cluster.run(lambda: fault.hits)
    fault.until = cluster.clock.now()
    cluster.run_for("3m")

    cordon(cluster)

    assert ask(cluster, session)[0] == 429
