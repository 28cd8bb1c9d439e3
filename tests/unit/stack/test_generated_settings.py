"""template.yaml, Terraform's variables and docs/settings.md follow from the pydantic fields."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, create_model

from lastcall.settings import NO_STACK, Settings, load_settings, parameter
from lastcall_sandbox.aws.template import Template, source
from lastcall_sandbox.errors import SandboxError
from tools.settings.files import generate
from tools.settings.parameters import read_parameters
from tools.settings.stack_options import StackOptions


def deployed(**parameters):
    """Returns the settings of a function whose stack was given these parameters."""
    template = Template({"ClusterName": "prod", **parameters})
    template.values |= {"Queue": NO_STACK["queue_url"], "Journal": NO_STACK["table_name"]}
    template.values |= {"GateFunction": "lastcall-GateFunction", "GateRole.RoleId": ""}
    environment = source()["Resources"]["Function"]["Properties"]["Environment"]
    return load_settings(template.evaluate(environment["Variables"]))


def with_field(kind, **options):
    model = create_model("More", __base__=Settings, max_retries=(kind, Field(**options)))
    return {file.name: text for file, text in generate(read_parameters(model)).items()}


def test_the_committed_files_are_what_the_fields_give():
    for file, text in generate(read_parameters()).items():
        assert file.read_text() == text, f"{file.name} is stale. Run: python -m tools.settings"


def test_a_stack_with_no_parameters_gives_the_function_its_own_defaults():
    assert deployed() == Settings(cluster_name="prod", **NO_STACK)


def test_a_stack_stores_no_default_that_a_later_release_may_change():
    """`sam deploy` keeps each value that it is not given."""
    declared = source()["Parameters"]
    stored = {name: rules["Default"] for name, rules in declared.items() if rules.get("Default")}
    memory = source()["Resources"]["Function"]["Properties"]["MemorySize"]

    assert stored == {
        "Gate": "false",
        "Mode": "enforce",
        "HookName": "lastcall",
        "FollowMaintenance": "true",
        "OnRebalance": "ignore",
        "WatchOnly": "false",
        "CreateAlarms": "true",
        "CreateDashboard": "false",
        "CreateAccessEntry": "true",
        "Architecture": "arm64",
        "LogRetentionDays": 30,
    }, "To change one of these, give existing stacks a step in CHANGELOG.md"
    assert Template({"ClusterName": "prod"}).evaluate(memory) == StackOptions().memory_size


@pytest.mark.slow
@given(st.data())
def test_a_value_that_the_stack_takes_reaches_its_field(data):
    field = data.draw(
        st.sampled_from(sorted(Settings.model_fields.keys() - {*NO_STACK, "gate_role_id"}))
    )
    rules = source()["Parameters"][parameter(field)]
    if "AllowedPattern" in rules:
        values = st.from_regex(rules["AllowedPattern"], fullmatch=True)
        # The function refuses a duration of 13 digits, which no pattern rules out.
        values = values.filter(lambda text: not re.search("[0-9]{13}", text))
    else:
        values = st.sampled_from(rules.get("AllowedValues", ["team=data"]))
    text = data.draw(values)

    wanted = {"cluster_name": "prod", **NO_STACK} | ({field: text} if text else {})
    assert deployed(**{parameter(field): text}) == Settings(**wanted)


@pytest.mark.parametrize(
    ("name", "text", "rule"),
    [
        ("MaxHold", "0h0s", "must be empty or a duration above zero, such as 6h"),
        ("JobWait", "soon", "must be empty or a duration, such as 15m"),
        ("BudgetWait", "5", "must be empty or a duration, such as 1h"),
        ("BalancerBurst", "4", "must be empty or a whole number of 5 or more"),
        ("MaxParallel", "1.5", "must be empty or a whole number of 1 or more"),
        ("Order", "any", "overlap, strict"),
        ("BalancerTag", "team= ", "with no space around either"),
        ("BalancerTag", " team=shop", "with no space around either"),
        ("BalancerTag", "team = shop", "with no space around either"),
        ("BalancerRate", "0.09", "a number of 0.1 or more"),
        ("MemorySize", "255", "from 256 to 10240"),
        ("MemorySize", "10241", "from 256 to 10240"),
    ],
)
def test_the_stack_refuses_a_bad_value_and_says_what_it_takes(name, text, rule):
    with pytest.raises(SandboxError, match=rule):
        deployed(**{name: text})


def test_a_new_field_reaches_every_file():
    files = with_field(int, default=4, ge=2, description="Tries `at most`.")

    assert "  MaxRetries:\n    Type: String\n    Default: ''\n" in files["template.yaml"]
    assert "Tries at most. By default 4." in files["template.yaml"]
    assert "LASTCALL_MAX_RETRIES: !Ref MaxRetries" in files["template.yaml"]
    assert 'variable "max_retries" {\n  description = "Tries at most."' in files["settings.tf"]
    assert re.search(r"LASTCALL_MAX_RETRIES += var.max_retries", files["settings.tf"])
    assert "`MaxRetries` | `LASTCALL_MAX_RETRIES` | `4` | Tries `at most`." in files["settings.md"]


@pytest.mark.parametrize(
    ("kind", "options", "advice"),
    [
        (int, {"default": 4}, "needs a docstring"),
        (float, {"default": 4, "gt": 0, "description": "Tries."}, "ge or le instead"),
        (float | None, {"default": None, "description": "Tries."}, "Give it a default"),
    ],
)
def test_a_field_that_a_stack_cannot_declare_is_refused(kind, options, advice):
    with pytest.raises(SystemExit, match=advice):
        with_field(kind, **options)
