"""The role and the RBAC allow what the code calls, and nothing else."""

import threading
from pathlib import Path

import pytest
import yaml

from lastcall.kube import policies
from lastcall.kube.client import Kube
from lastcall.probes.cluster_access import PERMISSIONS
from lastcall_sandbox.aws.interceptor import Call
from tests.gate.support import managed_node
from tests.support import planes
from tests.support.events import FIELDS, bridged
from tests.support.volumes import attach, mounting

MADE_BY_LAMBDA = {"logs:CreateLogStream", "logs:PutLogEvents"}
MADE_BY_LAMBDA |= {"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"}
# What the load balancing guide (elb-api-permissions) lists for the calls that the function makes.
NEEDED_BY_BALANCERS = {
    "ec2:DescribeAccountAttributes",
    "ec2:DescribeClassicLinkInstances",
    "ec2:DescribeInternetGateways",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeSubnets",
    "ec2:DescribeVpcClassicLink",
    "ec2:DescribeVpcs",
}
NOT_INSTALLED = {"argoproj.io", *policies.RESOURCES} - {"networking.k8s.io"}
FOR_THE_GATE = {"eks:DescribeNodegroup", "dynamodb:BatchWriteItem"}
FOR_THE_GATES_DRAINS = {
    ("get", "nodeclaims", "karpenter.sh"),
    ("list", "nodeclaims", "karpenter.sh"),
}
TOPIC = "arn:aws:sns:eu-west-1:123456789012:drains"


def rbac_of(method, url):
    """Returns a request's RBAC verb, resource and API group, or None for a discovery request."""
    parts = url.strip("/").split("/")
    if len(parts) <= (2 if parts[0] == "api" else 3):
        return None
    group, rest = ("", parts[2:]) if parts[0] == "api" else (parts[1], parts[3:])
    rest = rest[2:] if rest[0] == "namespaces" and len(rest) > 2 else rest
    verb = {"POST": "create", "GET": "get" if len(rest) > 1 else "list"}.get(method, method.lower())
    return verb, "/".join(rest[::2]), group


def test_one_of_everything_uses_every_permission_and_needs_no_other(make_cluster, monkeypatch):
    cluster = make_cluster(max_hold="90s", outcome_topic_arn=TOPIC, nlb_min_drain="20s")
    cluster.cloud.client("sns").create_topic(Name="drains")
    cluster.cloud.client("autoscaling").put_warm_pool(AutoScalingGroupName="workers")
    apps = cluster.apps
    on = cluster.node
    members = [cluster.leaving, cluster.staying]
    apps.service(apps.deployment("edge", 2), local=True)
    apps.pod("session", on=on)
    apps.statefulset("db", on=on)
    apps.job("report", on=on)
    apps.pod("cache", on=on, annotations={"lastcall/drain": "skip"}, spec=mounting(cluster, "pv"))
    attach(cluster, "pv")
    cluster.add_balancer("alb", "alb", delay="5s", members=members)
    cluster.add_balancer("classic", "classic", delay="5s", members=members)
    cluster.balancers.create("emptied", "nlb", 80, 0, {})
    cluster.cluster.autoscaler.taint(on)
    never_joined = cluster.groups.add("workers")
    used = set()
    request = Kube.request
    monkeypatch.setattr(
        Kube, "request", lambda *a, **k: used.add(rbac_of(*a[1:3])) or request(*a, **k)
    )

    assert cluster.scale_in(to_pool=True).outcome == "forced"
    cluster.groups.return_to_service(cluster.leaving)
    cluster.function.invoke(bridged(FIELDS, "EC2 Auto Scaling Instance Refresh Started"))
    cluster.tick()
    assert cluster.scale_in(never_joined).outcome == "no-node"

    granted = cluster.stack.role.granted
    called = {call.action for call in cluster.interceptor.by_function()}
    assert called | MADE_BY_LAMBDA | NEEDED_BY_BALANCERS | FOR_THE_GATE == granted
    # Another test holds PERMISSIONS to infra/rbac.yaml.
    allowed = set()
    for permission in PERMISSIONS:
        resource, _, group = permission.resource.partition(".")
        if group not in NOT_INSTALLED:
            allowed.add((permission.verb, resource, group))
    assert used - {None} - FOR_THE_GATES_DRAINS == allowed - FOR_THE_GATES_DRAINS
    assert cluster.metric("Errors") == 0


def test_the_gate_uses_each_of_its_rights_and_can_change_nothing(make_cluster, monkeypatch):
    cluster = make_cluster(gate="true")
    owned = cluster.add_karpenter_node()
    not_yet = cluster.add_karpenter_node()
    cluster.apps.deployment("app", on=owned.node, start="30s")
    cluster.patch_node({"metadata": {"ownerReferences": None}}, not_yet)
    by_gate = set()
    by_function = set()
    request = Kube.request

    def noting(*arguments, **options):
        is_gate = threading.current_thread().name.startswith("gate")
        (by_gate if is_gate else by_function).add(rbac_of(*arguments[1:3]))
        return request(*arguments, **options)

    monkeypatch.setattr(Kube, "request", noting)

    for instance in (owned, not_yet):
        cluster.disrupt(instance)
    cluster.run(lambda: owned.off_at and not_yet.off_at)
    managed = managed_node(cluster)
    cluster.apps.deployment("other", on=managed.node)
    cluster.upgrade(managed)
    cluster.run(lambda: cluster.record(managed))

    granted = cluster.stack.gate_function.role.granted
    called = {call.action for call in cluster.interceptor.calls if call.by_gate}
    assert called | {"logs:CreateLogStream", "logs:PutLogEvents"} == granted
    role = next(yaml.safe_load_all((Path(__file__).parents[2] / "infra/gate.yaml").read_text()))
    assert by_gate == {
        (verb, resource, group)
        for rule in role["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
    }
    assert {verb for verb, _, _ in by_gate} == {"get", "list"}
    assert by_function >= FOR_THE_GATES_DRAINS
    assert {call.action for call in cluster.interceptor.by_function()} >= FOR_THE_GATE


def test_the_role_cannot_complete_another_clusters_actions(cluster):
    cluster.add_group("theirs", tags={"kubernetes.io/cluster/other": "owned"})
    theirs = cluster.add_node("theirs")
    cluster.groups.terminate(theirs)
    client = cluster.cloud.as_function.client("autoscaling")

    with pytest.raises(client.exceptions.ClientError, match="AccessDenied"):
        client.complete_lifecycle_action(
            AutoScalingGroupName="theirs",
            LifecycleHookName=cluster.hook,
            InstanceId=theirs.id,
            LifecycleActionResult="CONTINUE",
        )


@planes.MODEL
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


@planes.MODEL
def test_another_clusters_target_group_is_named_and_waited_for(cluster):
    pool = cluster.balancers.create("shared", "alb", 80, 10, {"elbv2.k8s.aws/cluster": "blue"})
    for instance in (cluster.leaving, cluster.staying):
        pool.register(instance.id, 80, healthy=True)
    cluster.begin()
    cluster.run_for("1m")
    (target,) = pool.of(cluster.leaving.id)

    assert not target.leaving
    assert "a controller to deregister it from shared" in cluster.blockers()
    assert "another cluster's tag" in str(cluster.record().timeline)

    cluster.cloud.client("elbv2").deregister_targets(
        TargetGroupArn=pool.id, Targets=[{"Id": cluster.leaving.id, "Port": 80}]
    )

    assert cluster.finish().outcome == "clean"
    assert cluster.action().closed_at >= pool.quiet_at(target)


@planes.MODEL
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
