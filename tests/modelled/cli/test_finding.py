"""`--cluster` and `--all`."""

from fnmatch import fnmatchcase

import pytest

from lastcall_cli.aws.installations import HANDLER
from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.aws.stack import Stack
from tests.support.doctor_reports import WITHOUT_ACCESS
from tests.support.scenes.cli_finding import other as other


def test_a_stack_and_a_cluster_must_agree_and_two_installations_are_refused(
    cluster, other, lastcall
):
    assert lastcall("status", "--stack", "drainer-eu", "--cluster", "prod").code == 0
    assert "serves cluster prod, not sandbox" in (
        lastcall("status", "--stack", "drainer-eu", "--cluster", "sandbox").err
    )
    Stack(cluster.cloud, cluster.clock, "second", {"ClusterName": "prod"})
    assert "drainer-eu-Function, second-Function" in lastcall("status", "--cluster", "prod").err


@pytest.fixture
def allow(cluster, monkeypatch):
    """Has the command run with only these rights, and those to read a journal."""
    rights = {
        "stacks": "cloudformation:DescribeStacks",
        "triggers": "lambda:GET /2015-03-31/event-source-mappings*",
    }

    def only(*names):
        """Any other name is that of a function whose configuration may be read."""
        wanted = [
            rights.get(name, f"lambda:GET */functions/{name}/configuration") for name in names
        ]
        cluster.interceptor.allows = lambda call: any(
            fnmatchcase(call.action, pattern) for pattern in (*wanted, "dynamodb:*")
        )
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", FUNCTION_KEY)

    return only


def add_function(cluster, name, serves=None, *, triggered=True):
    """A function with a FIFO queue, both named as the Terraform module does it."""
    client = cluster.cloud.client
    stack = cluster.stack
    client("sqs").create_queue(QueueName=f"{name}.fifo", Attributes={"FifoQueue": "true"})
    client("lambda").create_function(
        FunctionName=name,
        Runtime="python3.13",
        Role=stack.role_arn,
        Handler=HANDLER if serves else "orders.handler",
        Code={"ZipFile": stack.code},
        Environment={"Variables": stack.variables | {"LASTCALL_CLUSTER_NAME": serves or "dev"}},
    )
    if triggered:
        queue = f"{stack.queue_arn.rpartition(':')[0]}:{name}.fifo"
        client("lambda").create_event_source_mapping(FunctionName=name, EventSourceArn=queue)


def test_every_kind_of_installation_is_found_without_listing_functions(cluster, lastcall, allow):
    add_function(cluster, "drainer", "renamed")
    add_function(cluster, "orders")
    allow("stacks", "triggers", "*")

    found = lastcall("status", "--all", "-o", "json")

    assert [entry["cluster"] for entry in found.json["clusters"]] == ["renamed", "sandbox"]
    assert lastcall("status", "--cluster", "renamed").code == 0
    assert "not installed for cluster 'dev'" in lastcall("status", "--cluster", "dev").err
    assert "may be missed" not in found.err


@pytest.mark.parametrize(
    ("serves", "name"),
    [("prod", "lastcall-prod"), ("a" * 40, f"lastcall-{'a' * 23}-a5655941")],
)
def test_terraforms_usual_name_needs_only_the_right_to_read_that_function(
    cluster, lastcall, allow, serves, name
):
    add_function(cluster, name, serves, triggered=False)
    allow(name)
    assert lastcall("status", "--cluster", serves, "-o", "json").json["cluster"] == serves


def test_a_role_with_no_right_in_lambda_finds_stacks_and_is_told_what_it_may_miss(
    cluster, other, lastcall, allow
):
    add_function(cluster, "drainer", "renamed")
    allow("stacks")

    assert lastcall("status", "--cluster", "prod", "-o", "json").json["cluster"] == "prod"
    for rights, denied in ((), "ListEventSourceMappings"), (["triggers"], "GetFunctionConfig"):
        allow("stacks", *rights)
        assert f"Without lambda:{denied}" in lastcall("status", "--all").err
        hidden = lastcall("status", "--cluster", "renamed")
        assert hidden.code == 3
        assert denied in hidden.err
        assert "not installed" not in hidden.err


def test_all_covers_each_installation_and_one_that_fails_hides_no_other(cluster, other, lastcall):
    cluster.scale_in()

    def clusters(*command):
        result = lastcall(*command, "--all", "-o", "json")
        return result.code, {entry["cluster"]: entry for entry in result.json["clusters"]}

    code, found = clusters("history")
    assert code == 0
    assert {key: len(entry["drains"]) for key, entry in found.items()} == {"prod": 0, "sandbox": 1}
    assert (
        f"lastcall history {cluster.leaving.id} --cluster sandbox"
        in lastcall("history", "--all").out
    )
    cluster.add_group("bare", None, {"kubernetes.io/cluster/prod": "owned"})
    code, found = clusters("doctor", *WITHOUT_ACCESS)
    worst = {
        key: "error" in [check["status"] for check in entry["checks"]]
        for key, entry in found.items()
    }
    assert code == 1
    assert worst == {"prod": True, "sandbox": False}

    cluster.cloud.client("dynamodb").delete_table(TableName="drainer-eu-Journal")
    code, found = clusters("status")
    assert code == 3
    assert found["sandbox"]["drains"] == []
    assert "dynamodb:Query failed" in found["prod"]["error"]
