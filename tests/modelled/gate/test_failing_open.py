"""The gate must never be the outage, and the record must say what got past it."""

import pytest

from lastcall.drain.model.teardown_marker import Marker, Step
from lastcall.kube.config_maps import CONFIG_MAPS, NAME
from lastcall_sandbox.aws.interceptor import Fault
from tests.support.evictions import ask, cordon, keep_asking, kinds, until_over, web


def session(cluster, name="session", on=None):
    return cluster.apps.pod(name, on=on or cluster.node).first


@pytest.mark.parametrize("when", ["before any tick", "after a tick", "in mid-drain"])
def test_the_gate_opens_within_two_minutes_of_the_last_pass(cluster, when):
    life = session(cluster)
    cordon(cluster)
    if when != "before any tick":
        cluster.tick()
    if when == "in mid-drain":
        keep_asking(cluster, life, "10s")
    deliver = cluster.trigger.deliver
    cluster.trigger.deliver = lambda: False
    assert ask(cluster, life)[0] == 429

    cluster.run_for("110s")
    assert ask(cluster, life)[0] == 201
    cluster.run_for("10s")
    cluster.trigger.deliver = deliver
    cluster.run_for("5s")

    assert kinds(cluster.record()) == ["slipped-through"]


def test_the_gate_opens_when_passes_run_but_cannot_take_the_eviction_in(cluster):
    life = session(cluster)
    cluster.tick()
    cluster.interceptor.faults.append(Fault("autoscaling:*", "deny"))
    cordon(cluster)

    assert until_over(cluster, cluster.kubectl_drain(cluster.leaving), "2m") == "succeeded"
    assert life.gone_at


@pytest.mark.parametrize("call", ["dynamodb:PutItem", "dynamodb:BatchGetItem"])
def test_a_call_that_fails_lets_the_eviction_through(cluster, call):
    life = session(cluster)
    cordon(cluster)
    cluster.interceptor.faults.append(Fault(call, "deny"))

    assert ask(cluster, life)[0] == 201
    assert cluster.webhook.lines[-1]["level"] == "ERROR"


@pytest.mark.parametrize("by", ["stack", "group", "label"])
def test_in_observe_mode_the_gate_refuses_nothing(make_cluster, by):
    cluster = make_cluster(gate="true", mode="observe" if by == "stack" else "enforce")
    observed = {"lastcall/mode": "observe"}
    instance = cluster.leaving
    if by == "group":
        cluster.add_group(
            "seen", tags={f"kubernetes.io/cluster/{cluster.name}": "owned"} | observed
        )
        instance = cluster.add_node("seen")
        cluster.tick()
    elif by == "label":
        instance = cluster.add_karpenter_node(labels=observed)
    life = session(cluster, on=instance.node)
    cordon(cluster, instance)

    assert ask(cluster, life)[0] == 201


def test_the_gate_does_not_slow_a_teardown(cluster):
    life = session(cluster)
    now = cluster.clock.now()
    marker = Marker(cluster.name, "id", Step.WORKLOADS, now, now, now + 600)
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}}
    cluster.admin.request("POST", CONFIG_MAPS, body | {"data": marker.to_data()})
    cordon(cluster)

    assert ask(cluster, life)[0] == 201


@pytest.mark.also_real
@pytest.mark.parametrize(("shutdown", "outcome"), [("20s", "disrupted"), ("0s", "unverified")])
def test_a_pod_that_slips_through_is_never_clean(cluster, shutdown, outcome):
    missed = cluster.apps.deployment("slipping", on=cluster.node, shutdown=shutdown).first
    held = web(cluster).first
    cluster.webhook.fails = lambda review: review["name"] == missed.name
    cordon(cluster)
    ask(cluster, missed)
    cluster.run_for("1s")
    keep_asking(cluster, held, "1m")
    cluster.wait_until_empty()

    record = cluster.scale_in()

    assert record.outcome == outcome
    assert missed.name in record.reason
