"""The role and the RBAC allow what the code calls, and nothing else."""

import threading
from pathlib import Path

import pytest
import yaml

from lastcall.doctor.needs import RBAC_VERBS
from lastcall.kube import policies
from lastcall.kube.client import Kube
from lastcall_sandbox.aws.iam import as_list
from tests.gate.support import managed_node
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
FOR_AN_UPGRADE = "eks:DescribeNodegroup"
FOR_THE_GATES_DRAINS = {
    ("get", "nodeclaims", "karpenter.sh"),
    ("list", "nodeclaims", "karpenter.sh"),
}
TOPIC = "arn:aws:sns:eu-west-1:123456789012:drains"


def rbac_of(method, url):
    """None for discovery, which anyone may read."""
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
    apps, on, members = cluster.apps, cluster.node, [cluster.leaving, cluster.staying]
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
    used, request = set(), Kube.request
    monkeypatch.setattr(
        Kube, "request", lambda *a, **k: used.add(rbac_of(*a[1:3])) or request(*a, **k)
    )

    assert cluster.scale_in(to_pool=True).outcome == "forced"
    cluster.groups.return_to_service(cluster.leaving)
    cluster.function.invoke(bridged(FIELDS, "EC2 Auto Scaling Instance Refresh Started"))
    cluster.tick()
    assert cluster.scale_in(never_joined).outcome == "no-node"

    granted = {
        action for each in cluster.stack.role.statements for action in as_list(each["Action"])
    }
    called = {call.action for call in cluster.gate.by_function()}
    assert called | MADE_BY_LAMBDA | NEEDED_BY_BALANCERS | {FOR_AN_UPGRADE} == granted
    # Another test holds RBAC_VERBS to infra/rbac.yaml.
    allowed = {(each.verb, each.resource, each.group) for each in RBAC_VERBS}
    allowed -= FOR_THE_GATES_DRAINS
    assert used - {None} - FOR_THE_GATES_DRAINS == {
        one for one in allowed if one[2] not in NOT_INSTALLED
    }
    assert cluster.metric("Errors") == 0


def test_the_gate_uses_each_of_its_rights_and_can_change_nothing(make_cluster, monkeypatch):
    cluster = make_cluster(gate="true")
    owned, not_yet = cluster.add_karpenter_node(), cluster.add_karpenter_node()
    cluster.apps.deployment("app", on=owned.node, start="30s")
    cluster.patch_node({"metadata": {"ownerReferences": None}}, not_yet)
    by_gate, by_function, request = set(), set(), Kube.request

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

    statements = cluster.stack.gate_function.role.statements
    granted = {action for statement in statements for action in as_list(statement["Action"])}
    called = {call.action for call in cluster.gate.calls if call.by_gate}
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
    assert cluster.gate.by_function(FOR_AN_UPGRADE)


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
