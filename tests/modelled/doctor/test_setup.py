"""`lastcall setup`, and the IAM policies that `lastcall policy` prints."""

import pytest

from lastcall_sandbox.aws.iam import Role


def role_of(cluster, lastcall, whom):
    return Role(cluster.cloud, {"Policies": [{"PolicyDocument": lastcall("policy", whom).out}]})


def test_the_operators_policy_allows_each_call_of_a_days_work(cluster, lastcall):
    cluster.apps.pod("session", on=cluster.node)
    cluster.add_balancer("web", "alb", delay="5s")
    cluster.interceptor.calls.clear()

    for command in ("plan NODE", "drain NODE --yes", "status", "history", "hooks list"):
        assert lastcall(*command.replace("NODE", cluster.node).split()).code in (0, 1), command
    by_user = [call for call in cluster.interceptor.calls if not call.has_role]

    operator = role_of(cluster, lastcall, "operator")
    assert len({call.action for call in by_user}) > 8
    assert {call.action for call in by_user if not operator.allows(call)} <= {
        "sts:GetCallerIdentity"  # It needs no permission.
    }


@pytest.mark.parametrize(
    ("function", "is_allowed"),
    [
        ("lastcall-Function-1A", True),
        ("lastcall-prod", True),
        ("lastcall-GateFunction-1A", False),
        ("lastcall-prod-gate", False),
        ("payroll", False),
    ],
)
def test_the_operator_cannot_read_the_gates_secret(cluster, lastcall, function, is_allowed):
    operator = role_of(cluster, lastcall, "operator")
    arn = f"arn:aws:lambda:eu-west-1:123456789012:function:{function}"

    assert operator.permits("lambda:GetFunctionConfiguration", arn, {}) == is_allowed
