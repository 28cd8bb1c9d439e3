"""The role and the RBAC allow what the code calls, and nothing else."""

import pytest

from lastcall_sandbox.aws.interceptor import Call


@pytest.mark.parametrize(
    ("tags", "setting", "is_allowed"),
    [
        ({}, "", True),
        ({"elbv2.k8s.aws/cluster": "sandbox"}, "", True),
        ({"kubernetes.io/service-name": "a/b", "kubernetes.io/cluster/sandbox": "owned"}, "", True),
        ({"elbv2.k8s.aws/cluster": "blue", "kubernetes.io/cluster/sandbox": "shared"}, "", True),
        ({"elbv2.k8s.aws/cluster": "blue"}, "", False),
        ({"eks:eks-cluster-name": "blue"}, "", False),
        ({"kubernetes.io/service-name": "a/b", "kubernetes.io/cluster/blue": "owned"}, "", False),
        ({"team": "shop"}, "team=shop", True),
        ({"team": "data"}, "team=shop", False),
        ({}, "team=shop", False),
    ],
)
def test_whose_balancers_the_role_may_change(make_cluster, tags, setting, is_allowed):
    cluster = make_cluster(balancer_tag=setting)
    group = cluster.balancers.create("group", "alb", 80, 0, tags)
    classic = cluster.balancers.create("classic", "classic", 80, 0, tags)

    answers = {
        cluster.stack.role.allows(Call(0, f"elasticloadbalancing:{action}", params, True))
        for action, params in (
            ("DeregisterTargets", {"TargetGroupArn": group.id}),
            ("RegisterTargets", {"TargetGroupArn": group.id}),
            ("DeregisterInstancesFromLoadBalancer", {"LoadBalancerName": classic.name}),
            ("RegisterInstancesWithLoadBalancer", {"LoadBalancerName": classic.name}),
        )
    }

    assert answers == {is_allowed}


def test_another_clusters_target_group_is_named_and_waited_for(cluster):
    pool = cluster.balancers.create("shared", "alb", 80, 10, {"elbv2.k8s.aws/cluster": "blue"})
    for instance in (cluster.leaving, cluster.staying):
        pool.register(instance.id, 80, healthy=True)
    cluster.begin()
    cluster.run_for("1m")
    (target,) = pool.of(cluster.leaving.id)

    assert not target.leaving
    assert "a controller to deregister the instance from shared" in cluster.blockers()
    assert "another cluster's tag" in str(cluster.record().timeline)

    cluster.cloud.client("elbv2").deregister_targets(
        TargetGroupArn=pool.id, Targets=[{"Id": cluster.leaving.id, "Port": 80}]
    )

    assert cluster.finish().outcome == "clean"
    assert cluster.action().closed_at >= pool.quiet_at(target)


def test_a_key_encrypts_all_that_is_stored_and_both_roles_may_use_it(make_cluster):
    key = "arn:aws:kms:eu-west-1:123456789012:key/1234"
    stack = make_cluster(gate="true", kms_key_arn=key).stack
    kinds = "SQS::Queue", "DynamoDB::Table", "Logs::LogGroup", "SecretsManager::Secret"
    names = [name for kind in kinds for name in stack.template.names(f"AWS::{kind}")]
    through_sqs = {"kms:ViaService": "sqs.eu-west-1.amazonaws.com"}

    for name in (*names, "Function", "GateFunction"):
        assert key in str(stack.template.properties(name)), name
    assert "SqsManagedSseEnabled" not in stack.template.properties("Queue")
    for role in (stack.role, stack.gate_function.role):
        assert role.permits("kms:GenerateDataKey", key, through_sqs)
        assert not role.permits("kms:Decrypt", key, {})
