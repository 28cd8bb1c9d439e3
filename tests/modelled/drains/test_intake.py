"""Which events start a drain."""

import json

import pytest

from tests.support.events import TICK, bridged, in_sns_in_sqs, in_sqs


def writes(cluster):
    return [
        call.action
        for call in cluster.interceptor.by_function()
        if "Describe" not in call.action and "Query" not in call.action
    ]


def test_a_hook_payload_drains_from_inside_two_envelopes(cluster):
    cluster.lose_events = True
    cluster.groups.terminate(cluster.leaving)

    cluster.function.invoke(in_sns_in_sqs(cluster.action().fields()))

    assert cluster.record().outcome == "clean"
    cluster.assert_completed_once()


def test_bad_records_are_counted_and_block_no_other(cluster):
    cluster.lose_events = True
    cluster.groups.terminate(cluster.leaving)

    cluster.function.invoke(in_sqs("not json", {"who": "knows"}, cluster.action().fields(), "[]"))

    assert cluster.metric("EventsIgnored") == 3
    assert len(cluster.lines("Event ignored")) == 3
    cluster.assert_completed_once()


def test_a_test_notification_touches_nothing(cluster):
    cluster.trigger.send({"Event": "autoscaling:TEST_NOTIFICATION", "Service": "AWS Auto Scaling"})

    cluster.run_for("5s")

    assert "test notification" in cluster.lines("Event ignored")[0]["reason"]
    assert cluster.interceptor.by_function() == []
    assert cluster.trigger.crashes == []


def test_repeats_and_late_events_are_harmless(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="10s")
    cluster.begin()
    deadline = cluster.record().deadline
    cluster.trigger.send(cluster.hook_event(cluster.action()))
    cluster.finish()

    cluster.trigger.send(cluster.hook_event(cluster.action()))
    cluster.trigger.send(bridged({"state": "terminated"}, "EC2 Instance State-change Notification"))
    cluster.run_for("10s")

    assert [drain.deadline for drain in cluster.finished_drains()] == [deadline]
    assert cluster.open_drains() == []
    assert cluster.trigger.crashes == []
    assert cluster.metric("EventsIgnored") == 3
    assert app.first.gone_at < cluster.action().closed_at
    cluster.assert_completed_once()


def test_an_action_that_is_no_longer_open_touches_nothing(cluster):
    cluster.lose_events = True
    cluster.groups.put_hook("workers", "backup")
    cluster.groups.terminate(cluster.leaving)
    cluster.groups.close(cluster.action(), "CONTINUE", by="api")

    cluster.function.invoke(cluster.hook_event(cluster.action()))

    assert "no longer open" in cluster.lines("Event ignored", cluster.leaving)[0]["reason"]
    assert cluster.marks() == set()
    assert writes(cluster) == ["autoscaling:RecordLifecycleActionHeartbeat"]


@pytest.mark.parametrize(
    "tags", [{}, {"kubernetes.io/cluster/sandbox-2": "owned"}, {"eks:cluster-name": "sandbox-2"}]
)
def test_another_clusters_group_is_never_touched(cluster, tags):
    cluster.add_group("theirs", tags=tags)
    theirs = cluster.add_node("theirs")

    cluster.groups.terminate(theirs)
    cluster.run_for("70s")

    assert "is not one of cluster" in cluster.lines("Event ignored", theirs)[0]["reason"]
    assert cluster.marks(theirs) == set()
    assert writes(cluster) == []


def test_another_hook_is_never_completed(cluster):
    cluster.groups.put_hook("workers", "backup")
    cluster.scale_in()
    (backup,) = [action for action in cluster.leaving.actions if action.hook == "backup"]

    cluster.trigger.send(cluster.hook_event(backup))
    cluster.run_for("130s")

    assert "is not lastcall's hook" in cluster.lines("Event ignored")[0]["reason"]
    assert backup.closed_at is None
    assert backup.heartbeats == []
    assert backup.completions == 0
    assert len(cluster.finished_drains()) == 1
    cluster.assert_completed_once()


def test_a_group_is_also_ours_by_the_eks_tag(cluster):
    cluster.add_group("tagged", tags={"eks:cluster-name": cluster.name})
    assert cluster.scale_in(cluster.add_node("tagged")).outcome == "clean"


def test_the_tick_finds_an_instance_whose_event_was_lost(cluster):
    cluster.lose_events = True
    assert cluster.scale_in().outcome == "clean"
    assert cluster.metric("Ticks") == 1


def test_an_idle_tick_makes_three_aws_calls_once_it_knows_the_clusters_address(cluster):
    cluster.function.invoke(TICK)
    cluster.interceptor.calls.clear()

    cluster.function.invoke(TICK)

    calls = [call.action for call in cluster.interceptor.by_function()]
    assert calls == [
        "dynamodb:Query",
        "autoscaling:DescribeAutoScalingGroups",
        "ec2:DescribeInstanceStatus",
    ]


def test_logs_name_instance_node_and_stage_and_hold_no_token(cluster):
    cluster.apps.deployment("app", on=cluster.node, shutdown="3s")
    cluster.scale_in()

    (last,) = cluster.lines("Drain finished")
    assert last["instance"] == cluster.leaving.id
    assert last["node"] == cluster.node
    assert last["stage"] == "release"
    assert all({"instance", "node", "stage"} <= line.keys() for line in cluster.function.lines)
    logged = json.dumps(cluster.function.lines)
    assert cluster.action().token not in logged
    assert "k8s-aws-v1" not in logged
    (metric,) = [line for line in cluster.function.metrics if "TimeHeld" in line]
    assert metric["outcome"] == "clean"
    assert metric["Drains"] == [1]
    assert metric["TimeHeld"][0] >= 3
