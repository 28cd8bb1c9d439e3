import json
import re
from pathlib import Path

from lastcall.settings import Settings, load_settings, parameter, variable
from lastcall_sandbox.aws.template import source
from tests.support.rules import settings

DOCS = Path(__file__).parents[2] / "docs"
FROM_RESOURCES = {"queue_url", "table_name"}


def test_the_clusters_name_is_the_only_required_parameter():
    assert [name for name, each in source()["Parameters"].items() if "Default" not in each] == [
        "ClusterName"
    ]


def test_each_setting_has_a_parameter_with_the_same_default(cluster):
    wired = source()["Resources"]["Function"]["Properties"]["Environment"]["Variables"]
    assert wired.keys() == set(map(variable, Settings.model_fields))
    for name in Settings.model_fields.keys() - FROM_RESOURCES:
        assert wired[variable(name)] == {"!Ref": parameter(name)}

    deployed = load_settings(cluster.stack.variables)
    required = {name: getattr(deployed, name) for name in (*FROM_RESOURCES, "cluster_name")}
    assert deployed == settings(**required)


def test_the_settings_page_lists_every_parameter_with_its_variable_and_default():
    rows = re.findall(
        r"^\| `(\w+)` \| `?([\w-]+)`? \| `?([^|`]+)`? \|", (DOCS / "settings.md").read_text(), re.M
    )
    variables = {parameter(name): variable(name) for name in Settings.model_fields}

    assert sorted(rows) == sorted(
        (name, variables.get(name, "-"), str(each.get("Default", "required")) or "empty")
        for name, each in source()["Parameters"].items()
    )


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
    for resource in source()["Resources"].values():
        assert not naming & resource["Properties"].keys()
    assert not any("Export" in each for each in source()["Outputs"].values())


def test_a_crashed_pass_blocks_the_queue_only_briefly(cluster):
    assert 0 < cluster.stack.visibility_timeout - cluster.stack.function["Timeout"] <= 10


def test_each_alarm_has_a_runbook():
    alarms = {
        name for name, each in source()["Resources"].items() if each["Type"].endswith("::Alarm")
    }
    assert set(re.findall(r"^## (\w+Alarm)$", (DOCS / "runbook.md").read_text(), re.M)) == alarms


def test_the_dashboard_is_valid_json():
    body = source()["Resources"]["Dashboard"]["Properties"]["DashboardBody"]["!Sub"]
    assert {each["type"] for each in json.loads(body)["widgets"]} == {"alarm", "metric", "log"}
