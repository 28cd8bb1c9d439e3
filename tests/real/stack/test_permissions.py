"""The role and the RBAC allow what the code calls, and nothing else."""

import threading

import pytest
import yaml

from lastcall.kube import policies
from lastcall.kube.client import Kube
from lastcall.probes.cluster_access import PERMISSIONS
from tests.support.events import FIELDS, bridged
from tests.support.evictions import managed_node
from tests.support.paths import ROOT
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


@pytest.mark.slow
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
    role = next(yaml.safe_load_all((ROOT / "infra/gate.yaml").read_text()))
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
