"""A session or a Job must not depend on each of an evictor's calls, any of which may fail open."""

import pytest

from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, STOP_AT
from lastcall_sandbox.aws.interceptor import Fault
from tests.support.cases import slow
from tests.support.evictions import (
    ask,
    cordon,
    finish,
    keep_asking,
    kinds,
    log_out,
    managed_node,
    pod_annotations,
    until_over,
)


def remove(cluster, by):
    """Starts a session on a node, and starts the evictor. Returns the session and the removal."""
    make_node = {"eks": lambda: managed_node(cluster), "karpenter": cluster.add_karpenter_node}
    node = make_node[by]() if by in make_node else cluster.leaving
    session = cluster.apps.pod("session", on=node.node, shutdown="0s").first
    begin = {"eks": cluster.upgrade, "karpenter": cluster.disrupt}.get(by, cluster.kubectl_drain)
    return session, begin(node)


@pytest.mark.parametrize("by", ["kubectl", "karpenter", *slow("eks")])
def test_after_its_first_minute_a_session_outlives_the_gate_and_the_journal(cluster, by):
    session, removal = remove(cluster, by)
    cluster.run_for("1m")

    cluster.webhook.fails = lambda review: True
    fault = Fault("dynamodb:*", "throttle", until=cluster.clock.now() + 150)
    cluster.interceptor.faults.append(fault)
    cluster.run_for("4m")

    assert session.signalled_at is None
    log_out(cluster, session)
    assert until_over(cluster, removal) == "succeeded"


@pytest.mark.also_real
def test_kubectl_is_not_left_waiting_for_a_job_that_ends_after_its_yes(cluster):
    job = cluster.apps.job("job", retries=0, on=cluster.node).first
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("1m")
    assert job.name in removal.accepted

    finish(cluster, job)

    assert until_over(cluster, removal, "90s") == "succeeded"
    assert cluster.scale_in().outcome == "clean"


def test_a_session_that_its_budget_protects_is_never_owed(make_cluster):
    cluster = make_cluster(gate="true", max_hold="5m")
    app = cluster.apps.pod("session", on=cluster.node)
    cluster.apps.budget(app, min_available=1)

    until_over(cluster, cluster.kubectl_drain(cluster.leaving, timeout="90s"))

    assert cluster.finish(limit="2m").outcome == "called-off"


def test_nobody_is_told_yes_at_a_first_ask(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    cordon(cluster)
    assert keep_asking(cluster, session, "1m") == 201

    assert ask(cluster, session, "ansible")[0] == 429


@pytest.mark.parametrize("at_deadline", ["stop", "abandon"])
def test_an_owed_session_is_evicted_by_its_deadline(make_cluster, at_deadline):
    cluster = make_cluster(gate="true", max_hold="3m", at_deadline=at_deadline)
    _, removal = remove(cluster, "kubectl")

    assert until_over(cluster, removal, "200s") == "succeeded"
    assert kinds(cluster.scale_in()) == ["session-lost"]


@pytest.mark.also_real
@pytest.mark.parametrize(("end", "outcome"), [("logout", "clean"), ("past the gate", "unverified")])
def test_a_session_that_vanishes_in_its_first_minute_is_told_from_an_eviction(
    cluster, end, outcome
):
    session, removal = remove(cluster, "kubectl")
    cluster.run_for("27s")

    if end == "logout":
        log_out(cluster, session)
    else:
        cluster.webhook.fails = lambda review: review["name"] == session.name
    until_over(cluster, removal)
    cluster.run_for("30s")

    record = cluster.scale_in()
    assert (record.outcome == "clean") == (outcome == "clean")
    assert "session-lost" not in kinds(record) or end == "past the gate"


def test_a_session_that_exits_by_itself_is_not_recorded_as_evicted(cluster):
    never = {"restartPolicy": "Never"}
    session = cluster.apps.pod("session", on=cluster.node, spec=never).first
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("29s")

    cluster.cluster.kubelet.exit(session)

    assert until_over(cluster, removal, "20s") == "succeeded"
    assert cluster.scale_in().outcome == "clean"


@pytest.mark.also_real
def test_karpenters_session_gets_a_do_not_disrupt_that_ends_at_its_stop_time(cluster, lastcall):
    node = cluster.add_karpenter_node(labels={"lastcall/max-hold": "1h"})
    session = cluster.apps.pod("session", on=node.node).first
    cluster.disrupt(node)
    cluster.run_for("10s")

    lasts = float(pod_annotations(cluster, session)[DO_NOT_DISRUPT].removesuffix("s"))
    assert 3400 < lasts < 3700

    assert lastcall("undo", "--yes").code == 0
    assert not {DO_NOT_DISRUPT, STOP_AT} & pod_annotations(cluster, session).keys()
