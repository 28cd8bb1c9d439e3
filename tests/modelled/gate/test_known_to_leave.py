"""On a node that is known to leave, lastcall's own order must cost the evictor nothing."""

import pytest

from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, SAFE_TO_EVICT
from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.cluster.admin import path_of
from tests.support.cases import slow
from tests.support.evictions import has_healthy_target, kinds, managed_node, until_over, web

MOVES_LAST = {SAFE_TO_EVICT: "false"}
TOLERATES_KARPENTER = {"tolerations": [{"key": "karpenter.sh/disrupted", "operator": "Exists"}]}


@pytest.mark.parametrize(
    ("replicas", "start", "marks"),
    [(2, "13m", MOVES_LAST), *slow((2, "13m", {}), (3, "6m", MOVES_LAST), (6, "130s", {}))],
)
def test_an_upgrade_whose_budget_needs_most_of_its_time_succeeds(cluster, replicas, start, marks):
    node = managed_node(cluster)
    app = web(cluster, replicas, on=node.node, start=start, annotations=marks)
    cluster.apps.budget(app, 1)
    cluster.apps.job("job", retries=0, on=node.node)

    assert until_over(cluster, cluster.upgrade(node)) == "succeeded"
    assert "work-cut-short" in kinds(cluster.finish(node))


@pytest.mark.slow
def test_an_upgrade_with_time_to_spare_gives_up_no_handover(cluster):
    node = managed_node(cluster)
    app = web(cluster, 3, on=node.node, start="20s")
    cluster.apps.budget(app, 1)
    cluster.add_ip_balancer(app, "alb")
    cluster.run_for("30s")

    assert until_over(cluster, cluster.upgrade(node)) == "succeeded"
    assert cluster.finish(node).outcome == "clean"


@pytest.mark.slow
def test_a_failed_upgrade_is_owed_nothing(cluster):
    node = managed_node(cluster)
    database = cluster.apps.statefulset("db", on=node.node)
    budget = cluster.apps.budget(database, 0)
    assert until_over(cluster, cluster.upgrade(node)) == "failed"
    cluster.finish(node, "5m")

    cluster.admin.request("DELETE", path_of(budget))
    cluster.run_for("2m")

    assert database.first.signalled_at is None


def test_an_upgrade_goes_on_if_its_group_cannot_be_read(cluster):
    node = managed_node(cluster)
    web(cluster, on=node.node)
    cluster.tick()
    cluster.interceptor.faults.append(Fault("eks:DescribeNodegroup", "deny"))

    assert until_over(cluster, cluster.upgrade(node), "5m") == "succeeded"


def test_karpenter_deletes_its_node_as_soon_as_it_may(cluster):
    cluster.karpenter.termination_delay = 0
    node = cluster.add_karpenter_node()
    pool = cluster.add_balancer("web", "alb", delay="70s")  # Its retries are a minute apart then.

    until_over(cluster, cluster.disrupt(node))

    assert 0 <= node.off_at - pool.quiet_at(*pool.of(node.id)) < 10


@pytest.mark.slow
def test_a_held_node_deletion_leaves_a_protected_pod_its_grace_period(cluster):
    node = cluster.add_karpenter_node()
    cluster.apps.pod("session", on=node.node, spec=TOLERATES_KARPENTER)
    database = cluster.apps.statefulset("db", on=node.node, shutdown="110s", grace="2m")
    cluster.apps.budget(database, 0)

    until_over(cluster, cluster.disrupt(node, grace="5m"))

    assert not database.first.killed


def test_a_do_not_disrupt_duration_outlasts_the_maximum_hold(cluster):
    node = cluster.add_karpenter_node(labels={"lastcall/max-hold": "2m"})
    job = cluster.apps.job("job", on=node.node, annotations={DO_NOT_DISRUPT: "6m"}).first

    assert until_over(cluster, cluster.disrupt(node)) == "succeeded"

    assert 355 < job.signalled_at - job.ready_at < 430


def test_a_pod_that_tolerates_karpenters_taint_gets_its_successor(cluster):
    node = cluster.add_karpenter_node()
    app = web(cluster, on=node.node, start="40s", spec=TOLERATES_KARPENTER)

    until_over(cluster, cluster.disrupt(node))

    assert app.lives[1].ready_at <= app.first.signalled_at
    assert app.first.gone_at <= node.off_at


@pytest.mark.parametrize("marks", [{}, *slow(MOVES_LAST)])
def test_a_pod_that_karpenters_taint_has_cut_off_waits_for_nothing(cluster, marks):
    node = cluster.add_karpenter_node()
    broker = cluster.apps.statefulset("broker", on=node.node, serves=True, annotations=marks)
    pool = cluster.add_balancer("broker", "alb", port=cluster.apps.service(broker, local=True))
    cluster.apps.job("job", on=node.node)
    cluster.run(lambda: has_healthy_target(pool))
    cluster.run_for("30s")

    removal = cluster.disrupt(node, replacement_time="5s")
    cluster.run(lambda: broker.first.signalled_at)

    assert broker.first.signalled_at - removal.began_at < 10


def test_the_autoscaler_gets_a_daemon_that_it_waits_for_and_lastcall_would_leave(cluster):
    cluster.cluster.autoscaler.waits_for_daemons = True
    app = web(cluster)
    daemons = cluster.apps.daemonset("agent", spec={"tolerations": [{"operator": "Exists"}]})
    (agent,) = daemons.on(cluster.node)

    assert until_over(cluster, cluster.scale_down(cluster.leaving), "2m") == "succeeded"
    assert app.first.gone_at <= agent.signalled_at


@pytest.mark.slow
def test_an_upgrade_that_was_let_through_is_not_held_again_for_its_last_try(cluster):
    node = managed_node(cluster)
    budget = cluster.apps.budget(cluster.apps.statefulset("db", on=node.node, shutdown="0s"), 0)
    removal = cluster.upgrade(node)
    cluster.run_for("850s")

    cluster.admin.request("DELETE", path_of(budget))

    assert until_over(cluster, removal) == "succeeded"
    assert not [refusal for refusal in removal.refusals if "lastcall" in refusal.message][17:]


@pytest.mark.slow
def test_a_pod_that_karpenter_deletes_past_its_budget_is_recorded(cluster):
    node = cluster.add_karpenter_node()
    cluster.apps.budget(cluster.apps.statefulset("db", on=node.node, shutdown="20s"), 0)

    cluster.disrupt(node, grace="3m")

    assert kinds(cluster.finish(node)) == ["wait-given-up"]
