"""The SAM template's parameters, alarms, rules and conditions."""

import json
import re

import pytest
from moto.events.models import EventPattern

from lastcall_sandbox.aws.template import Template, source
from tests.support.paths import ROOT

DOCS = ROOT / "docs"


def test_the_clusters_name_is_the_only_required_parameter():
    assert [
        name for name, parameter in source()["Parameters"].items() if "Default" not in parameter
    ] == ["ClusterName"]


def test_no_resource_has_a_fixed_name_so_two_stacks_never_collide():
    naming = {
        "QueueName",
        "TableName",
        "FunctionName",
        "RoleName",
        "Name",
        "LogGroupName",
        "AlarmName",
        "DashboardName",
    }
    for name, resource in source()["Resources"].items():
        # Two APIs may have the same name, and a permission names its function.
        is_exempt = name in ("GateApi", "GatePrivateApi", "GatePermission")
        assert is_exempt or not naming & resource["Properties"].keys()
    assert not any("Export" in output for output in source()["Outputs"].values())


def test_each_alarm_has_a_runbook():
    alarms = {
        name
        for name, resource in source()["Resources"].items()
        if resource["Type"].endswith("::Alarm")
    }
    assert set(re.findall(r"^## (\w+Alarm)$", (DOCS / "runbook.md").read_text(), re.M)) == alarms


@pytest.mark.parametrize("gate", ["true", "false"])
@pytest.mark.parametrize("alarms", [True, False])
def test_the_dashboard_shows_the_alarms_that_there_are(alarms, gate):
    topic = "arn:aws:sns:eu-west-1:123456789012:pages"
    given = {"ClusterName": "prod", "CreateAlarms": str(alarms).lower(), "AlarmTopicArn": topic}
    template = Template(given | {"Gate": gate})
    names = template.names("AWS::CloudWatch::Alarm")
    template.values |= {f"{name}.Arn": name for name in names} | {"Logs": "logs"}

    widgets = json.loads(template.properties("Dashboard")["DashboardBody"])["widgets"]

    assert bool(names) == alarms
    assert sorted(widgets[0]["properties"].get("alarms", [])) == sorted(names)
    for name in names:
        alarm = source()["Resources"][name]["Properties"]
        assert template.evaluate([alarm["AlarmActions"], alarm["OKActions"]]) == [[topic]] * 2


def test_an_alarm_on_missing_data_does_not_page_on_install():
    """CloudWatch evaluates a new alarm at once."""
    resources = [resource["Properties"] for resource in source()["Resources"].values()]
    (alarm,) = [
        resource for resource in resources if resource.get("TreatMissingData") == "breaching"
    ]
    warm_up = 60 * alarm["WarmUpConfiguration"]["WarmUpPeriodDurationInMinutes"]
    assert warm_up > alarm["Period"] * alarm["EvaluationPeriods"]


def test_the_gates_alarm_leaves_a_quarter_of_an_hour_to_apply_the_webhook():
    """The first failed probe may end a period, and the last begin one."""
    alarm = source()["Resources"]["GateNotReachedAlarm"]["Properties"]
    periods = alarm.get("DatapointsToAlarm", alarm["EvaluationPeriods"])
    assert (periods - 2) * alarm["Period"] >= 900


@pytest.mark.parametrize(
    ("given", "left_out"),
    [
        ({}, set()),
        ({"GateToken": "t" * 32}, {"GateSecret"}),
        ({"GateToken": "-"}, set()),
        ({"GateEndpointId": "vpce-1"}, {"GateEndpoint", "GateEndpointGroup"}),
        ({"CreateAccessEntry": "false"}, {"GateAccessEntry"}),
        ({"CreateAlarms": "false"}, {"GateNotReachedAlarm"}),
    ],
)
def test_one_parameter_turns_the_whole_gate_on_and_off(given, left_out):
    def made(gate):
        template = Template({"ClusterName": "prod", "Gate": gate, **given})
        kinds = {resource["Type"] for resource in source()["Resources"].values()}
        return {name for kind in kinds for name in template.names(kind)}

    of_the_gate = {name for name in source()["Resources"] if name.startswith("Gate")}
    private = {name for name in of_the_gate if name.startswith(("GatePrivate", "GateEndpoint"))}
    public = {"GateApi", "GateIntegration", "GateRoute", "GateStage"}
    assert made("true") - made("false") == of_the_gate - private - left_out
    assert made("private") - made("false") == of_the_gate - public - left_out


def test_the_gates_secret_goes_only_to_the_gate():
    parts = source()["Resources"] | {"Outputs": source()["Outputs"]}
    naming = r"(Ref': '|\$\{)Gate(Secret|Token|PreviousToken)|AccessLog"
    assert [name for name, part in parts.items() if re.search(naming, str(part))] == [
        "GateFunction"
    ]
    assert all(
        source()["Parameters"][name]["NoEcho"] for name in ("GateToken", "GatePreviousToken")
    )


def matches(rule, event):
    pattern = source()["Resources"][rule]["Properties"]["EventPattern"]
    evaluated = Template({"ClusterName": "prod"}).evaluate(pattern)
    return EventPattern.load(json.dumps(evaluated)).matches_event(event)


@pytest.mark.parametrize("kind", ["Spot", "Capacity Reservation"])
def test_each_two_minute_warning_is_delivered(kind):
    event = {"source": "aws.ec2", "detail-type": f"EC2 {kind} Instance Interruption Warning"}
    assert matches("SpotRule", event)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, True),
        ({"eventRegion": "eu-west-1", "backupEvent": "false"}, True),
        ({"eventRegion": "ap-south-1", "backupEvent": "true"}, False),
    ],
)
def test_only_this_regions_maintenance_is_delivered(more, expected):
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", **more}
    event = {"source": "aws.health", "detail-type": "AWS Health Event", "detail": detail}
    assert matches("MaintenanceRule", event) == expected
