"""Finding the Node, and closing it."""

import pytest

from lastcall_sandbox.aws.interceptor import Fault
from tests.support.cluster import EXCLUDE


def test_an_instance_that_never_joined_leaves_its_balancers_and_goes(cluster):
    instance = cluster.groups.add("workers")
    pool = cluster.add_balancer("web", "alb", delay="20s", members=[instance, cluster.staying])

    record = cluster.scale_in(instance)

    assert record.outcome == "no-node"
    assert cluster.action(instance).result == "CONTINUE"
    assert pool.quiet_at(*pool.of(instance.id)) <= cluster.action(instance).closed_at


@pytest.mark.also_real
def test_a_node_is_found_by_provider_id_whatever_its_name(cluster):
    instance = cluster.groups.add("workers")
    instance.node = "named-by-dhcp.example"
    cluster.cluster.join(instance.node, instance.id)
    cluster.cluster.join("lookalike", instance.id + "0")
    app = cluster.apps.deployment("app", on=instance.node)

    record = cluster.scale_in(instance)

    assert record.node == instance.node
    assert record.outcome == "clean"
    assert not app.first.killed
    assert "unschedulable" not in cluster.cluster.node("lookalike")["spec"]


def test_a_node_is_found_when_ec2_cannot_be_asked(cluster):
    cluster.interceptor.faults.append(Fault("ec2:*", "deny"))
    assert cluster.scale_in().node == cluster.node


def test_a_dead_instance_is_released_at_once(cluster):
    cluster.apps.pod("session", on=cluster.node)
    cluster.add_balancer("web")
    cluster.groups.power_off(cluster.leaving)

    record = cluster.scale_in()

    assert record.outcome == "no-node"
    assert record.reason == "the instance is already terminated"
    assert cluster.function.invocations == 1


def test_a_new_instance_with_the_same_name_is_left_alone(cluster):
    cluster.admin.request("DELETE", f"/api/v1/nodes/{cluster.node}")
    cluster.cluster.join(cluster.node, "i-0ffffffffffffffff")
    app = cluster.apps.deployment("app", on=cluster.node)

    assert cluster.scale_in().outcome == "no-node"
    assert cluster.marks() == set()
    assert app.first.signalled_at is None


@pytest.mark.also_real
def test_every_mark_is_on_before_anything_is_deregistered_or_evicted(cluster):
    cluster.apps.deployment("app", on=cluster.node)
    cluster.add_balancer("web", "alb", delay="5s", members=[cluster.leaving, cluster.staying])
    at_deregistration = []
    at_eviction = []

    def look(call):
        at_deregistration.append(cluster.marks())
        return False

    def on_pod(pod, deleted):
        if "deletionTimestamp" in pod["metadata"] and not at_eviction:
            at_eviction.append(int(pod["metadata"]["resourceVersion"]))

    cluster.interceptor.faults.append(Fault("*:DeregisterTargets", "error", when=look))
    cluster.cluster.pods.listeners.append(on_pod)
    cluster.scale_in()

    assert at_deregistration == [{"cordon", "taint", "label"}]
    assert int(cluster.cluster.node(cluster.node)["metadata"]["resourceVersion"]) < at_eviction[0]


@pytest.mark.parametrize(("before", "after"), [("karpenter", "karpenter"), ("False", "true")])
def test_an_exclusion_label_keeps_its_value_unless_that_reads_as_false(cluster, before, after):
    cluster.patch_node({"metadata": {"labels": {EXCLUDE: before}}})
    cluster.scale_in()
    assert cluster.cluster.node(cluster.node)["metadata"]["labels"][EXCLUDE] == after


@pytest.mark.also_real
def test_the_node_gets_one_event_for_each_change_not_for_each_pass(cluster):
    cluster.apps.deployment("app", 2, shutdown="20s")
    cluster.scale_in()

    reasons = sorted(event["reason"] for event in cluster.events_about(cluster.node))
    assert reasons == ["Closed", "Released", "Waiting"]
    assert cluster.function.invocations > 10


@pytest.mark.also_real
@pytest.mark.parametrize("named_by", ["its DNS name", "its address"])
def test_a_node_without_a_provider_id_is_still_found(cluster, named_by):
    instance = cluster.groups.add("workers")
    address = instance.node.partition(".")[0].removeprefix("ip-").replace("-", ".")
    name = instance.node if named_by == "its DNS name" else "custom-name"
    status = {"addresses": [{"type": "InternalIP", "address": address}]}
    cluster.admin.request("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    assert cluster.scale_in(instance).node == name


def test_an_instance_is_seen_where_the_account_hides_auto_modes(cluster):
    cluster.scale_in()
    cluster.tick()

    lists = cluster.interceptor.by_function("ec2:DescribeInstance*")
    assert {call.action for call in lists} == {
        "ec2:DescribeInstances",
        "ec2:DescribeInstanceStatus",
    }
    assert {call.params.get("IncludeManagedResources") for call in lists} == {"true"}
