"""`lastcall setup`, and the IAM policies that `lastcall policy` prints."""

import json
import time

import pytest

from tests.support.doctor import answer_as_the_function, hooks_of, limit_concurrency

BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/lastcall"


@pytest.fixture
def deployed(make_cluster, monkeypatch):
    """A stack with a gate, in a cluster that has no webhook and no hook."""
    monkeypatch.setattr("lastcall_cli.commands.install.setup._TAKES_EFFECT_WITHIN", 0.5)
    cluster = make_cluster(gate="private")
    limit_concurrency(cluster, 1000)
    answer_as_the_function(cluster)
    cluster.webhook.turn_off()
    cluster.cloud.client("autoscaling").delete_lifecycle_hook(
        AutoScalingGroupName="workers", LifecycleHookName="lastcall"
    )
    cluster.tick()
    return cluster


def test_it_applies_the_manifests_proves_the_gate_and_adds_the_hook(deployed, lastcall):
    subjects = deployed.admin.request("GET", BINDING)["subjects"]
    deployed.admin.request("PATCH", BINDING, {"subjects": []})
    try:
        result = lastcall("setup", "--yes")
        assert deployed.admin.request("GET", BINDING)["subjects"] == subjects
    finally:
        deployed.admin.request("PATCH", BINDING, {"subjects": subjects})

    assert result.code == 0, result.out
    assert "A dry-run eviction came back from the gate." in result.out
    assert list(hooks_of(deployed, "workers")) == ["lastcall"]
    assert result.out.splitlines()[-1].startswith("Next: On a test cluster")
    assert deployed.webhook.url.rpartition("/")[2] not in result.out + result.err


def test_it_adds_no_hook_that_the_function_could_not_answer(deployed, lastcall):
    deployed.rig.control_plane.authenticator.groups = None
    time.sleep(1.1)  # The API server remembers a token for a second.

    result = lastcall("setup", "--yes")

    assert result.code == 1
    assert hooks_of(deployed, "workers") == {}
    assert "access entry" in result.out.rpartition("Next: ")[2].replace("-", " ")


def test_it_changes_nothing_unless_the_answer_is_yes(deployed, lastcall):
    assert lastcall("setup", stdin="n\n").code != 0
    assert not deployed.webhook.is_in_force()


@pytest.mark.slow
@pytest.mark.parametrize("whom", ["deployer", "operator"])
def test_each_policy_fits_a_managed_policy_and_has_only_real_actions(lastcall, whom):
    from cfnlint.api import lint

    policy = json.loads(lastcall("policy", whom).out)
    resource = {"Type": "AWS::IAM::ManagedPolicy", "Properties": {"PolicyDocument": policy}}

    assert len(json.dumps(policy, separators=(",", ":"))) <= 6144
    assert lint(json.dumps({"Resources": {"Policy": resource}}), ["eu-west-1"]) == []
