"""The way from rule to queue to function, and the versions of the parts."""

import json

import pytest

from tests.support.doctor_reports import WITHOUT_ACCESS, Report

FUNCTION = "lastcall-Function"


def trigger_of(cluster):
    (mapping,) = cluster.cloud.mappings_of(cluster.stack.function_arn)
    return mapping.uuid


BREAKS = {
    "lastcall-TickRule, which sends ticks, is disabled": lambda cluster, client: client(
        "events"
    ).disable_rule(Name="lastcall-TickRule"),
    "No EventBridge rule sends ticks": lambda cluster, client: client("events").remove_targets(
        Rule="lastcall-TickRule", Ids=["queue"]
    ),
    "not allowed to send by the queue's access policy": lambda cluster, client: client(
        "sqs"
    ).set_queue_attributes(
        QueueUrl=cluster.stack.queue_url, Attributes={"Policy": json.dumps({"Statement": []})}
    ),
    "trigger is disabled": lambda cluster, client: client("lambda").update_event_source_mapping(
        UUID=trigger_of(cluster), Enabled=False
    ),
    "does not trigger": lambda cluster, client: client("lambda").delete_event_source_mapping(
        UUID=trigger_of(cluster)
    ),
    "concurrency of 0": lambda cluster, client: client("lambda").put_function_concurrency(
        FunctionName=FUNCTION, ReservedConcurrentExecutions=0
    ),
}


@pytest.mark.parametrize("problem", BREAKS)
def test_each_link_whose_loss_stops_the_ticks_is_found(cluster, lastcall, problem):
    BREAKS[problem](cluster, cluster.cloud.client)
    cluster.tick()

    report = Report(lastcall, *WITHOUT_ACCESS)

    assert cluster.metric("Ticks") == 0
    assert report.code == 1
    assert report.trouble == {"delivery": "error"}
    assert problem in report.about("delivery")


def test_each_rule_that_the_settings_need_must_match_its_event(make_cluster, lastcall):
    cluster = make_cluster(on_rebalance="drain", follow_maintenance="false")
    events = cluster.cloud.client("events")
    for name in ("Spot", "Rebalance"):
        events.disable_rule(Name=f"lastcall-{name}Rule")
    events.put_rule(Name="lastcall-HookRule", EventPattern='{"source": ["aws.s3"]}')

    report = Report(lastcall, *WITHOUT_ACCESS)

    assert report.subjects("delivery") == [
        "lastcall-RebalanceRule",
        "lastcall-SpotRule",
        "terminations",
    ]
    assert "aws events enable-rule --name lastcall-SpotRule" in report.about("delivery")


def test_a_spot_rule_that_misses_reclaimed_reservations_is_found(cluster, lastcall):
    pattern = json.dumps({"detail-type": ["EC2 Spot Instance Interruption Warning"]})
    cluster.cloud.client("events").put_rule(Name="lastcall-SpotRule", EventPattern=pattern)

    report = Report(lastcall, *WITHOUT_ACCESS)

    assert report.subjects("delivery") == ["capacity reservation warnings"]


def test_links_that_look_right_prove_nothing_without_a_tick(cluster, lastcall):
    cluster.cloud.backend("lambda").get_function(
        FUNCTION
    ).last_modified = "2020-01-01T00:00:00.000+0000"
    assert "counted no tick for 10 minutes" in Report(lastcall, *WITHOUT_ACCESS).about("delivery")

    cluster.tick()
    notes = Report(lastcall, *WITHOUT_ACCESS).checks["delivery"]["notes"]
    assert "the function received 1 tick from" in notes[0]


def test_a_fargate_node_is_in_no_group(cluster, lastcall):
    name = "fargate-ip-10-0-9-9.eu-west-1.compute.internal"
    cluster.cluster.join(name, f"1c5a7e/0f3b2d/{name}")

    report = Report(lastcall, *WITHOUT_ACCESS)

    asked = [
        call.params
        for call in cluster.interceptor.calls
        if call.action.endswith("ScalingInstances")
    ]
    assert asked
    assert "fargate" not in str(asked)
    assert name in report.checks["group-tags"]["notes"][0]
