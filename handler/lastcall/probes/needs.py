"""What the function must be allowed. Tests compare this with template.yaml and infra/rbac.yaml."""

from collections.abc import Callable
from dataclasses import dataclass

from lastcall.aws import iam_probes as probes
from lastcall.kube import policies
from lastcall.settings import Settings


@dataclass(frozen=True)
class RbacVerb:
    verb: str
    resource: str  # Or resource/subresource.
    group: str = ""
    namespace: str = ""  # Empty: in every namespace.
    name: str = ""  # For a rule with resourceNames.

    def __str__(self) -> str:
        parts = (self.verb, f"{self.resource}.{self.group}".rstrip("."), self.name)
        return " ".join(filter(None, parts)) + (f" in {self.namespace}" if self.namespace else "")


RBAC_VERBS = (
    RbacVerb("get", "nodes"),
    RbacVerb("list", "nodes"),
    RbacVerb("patch", "nodes"),
    RbacVerb("get", "pods"),
    RbacVerb("list", "pods"),
    RbacVerb("patch", "pods"),
    RbacVerb("delete", "pods"),
    RbacVerb("patch", "pods/status"),
    RbacVerb("create", "pods/eviction"),
    RbacVerb("create", "events"),
    RbacVerb("list", "events"),
    RbacVerb(
        "get", "mutatingwebhookconfigurations", "admissionregistration.k8s.io", name="lastcall"
    ),
    RbacVerb("list", "mutatingwebhookconfigurations", "admissionregistration.k8s.io"),
    RbacVerb("list", "validatingwebhookconfigurations", "admissionregistration.k8s.io"),
    RbacVerb("get", "nodeclaims", "karpenter.sh"),
    RbacVerb("list", "nodeclaims", "karpenter.sh"),
    RbacVerb("list", "services"),
    RbacVerb("list", "endpointslices", "discovery.k8s.io"),
    RbacVerb("list", "volumeattachments", "storage.k8s.io"),
    RbacVerb("get", "persistentvolumeclaims"),
    RbacVerb("get", "replicasets", "apps"),
    RbacVerb("get", "deployments", "apps"),
    RbacVerb("get", "statefulsets", "apps"),
    RbacVerb("list", "poddisruptionbudgets", "policy"),
    RbacVerb("get", "rollouts", "argoproj.io"),
    RbacVerb("get", "jobs", "batch"),
    *(
        RbacVerb("list", plural, group)
        for group, some in policies.RESOURCES.items()
        for plural in some
    ),
    RbacVerb("list", "targetgroupbindings", "elbv2.k8s.aws"),
    RbacVerb("list", "targetgroupbindings", "eks.amazonaws.com"),
    RbacVerb("get", "configmaps", name="lastcall-teardown"),
)


@dataclass(frozen=True)
class IamAction:
    name: str
    probe: probes.Probe | None = None  # None if no call is harmless. The report then says so.
    needed: Callable[[Settings], bool] = lambda settings: True


def _deregisters(settings: Settings) -> bool:
    return not settings.watch_only


def _follows_maintenance(settings: Settings) -> bool:
    return settings.follow_maintenance


_ELB = "elasticloadbalancing"

IAM_ACTIONS = (
    IamAction("autoscaling:CompleteLifecycleAction", probes.complete),
    IamAction("autoscaling:RecordLifecycleActionHeartbeat", probes.heartbeat),
    IamAction("autoscaling:DescribeAutoScalingGroups", probes.groups),
    IamAction("autoscaling:DescribeAutoScalingInstances", probes.group_instances),
    IamAction("autoscaling:DescribeInstanceRefreshes", probes.refreshes),
    IamAction("autoscaling:DescribeLifecycleHooks", probes.hooks),
    IamAction("autoscaling:DescribeWarmPool", probes.warm_pool),
    IamAction("dynamodb:BatchWriteItem", probes.delete_items),
    IamAction("dynamodb:DeleteItem", probes.delete_item),
    IamAction("dynamodb:PutItem", probes.put_item),
    IamAction("dynamodb:Query", probes.query),
    IamAction("ec2:DescribeInstanceStatus", probes.scheduled_events, _follows_maintenance),
    IamAction("ec2:DescribeInstances", probes.instances),
    IamAction("eks:DescribeCluster", probes.cluster),
    IamAction("eks:DescribeNodegroup", probes.node_group),
    IamAction(
        f"{_ELB}:DeregisterInstancesFromLoadBalancer", probes.deregister_classic, _deregisters
    ),
    IamAction(f"{_ELB}:DeregisterTargets", probes.deregister_targets, _deregisters),
    IamAction(f"{_ELB}:DescribeInstanceHealth", probes.classic_health),
    IamAction(f"{_ELB}:DescribeLoadBalancerAttributes", probes.classic_attributes),
    IamAction(f"{_ELB}:DescribeLoadBalancers", probes.classic_balancers),
    IamAction(f"{_ELB}:DescribeTags", probes.target_group_tags),
    IamAction(f"{_ELB}:DescribeTargetGroupAttributes", probes.target_group_attributes),
    IamAction(f"{_ELB}:DescribeTargetGroups", probes.target_groups),
    IamAction(f"{_ELB}:DescribeTargetHealth", probes.target_health),
    IamAction(f"{_ELB}:RegisterInstancesWithLoadBalancer", probes.register_classic, _deregisters),
    IamAction(f"{_ELB}:RegisterTargets", probes.register_targets, _deregisters),
    IamAction("sqs:SendMessage", probes.send_message),
    # Any call would be a real event or message.
    IamAction("events:PutEvents"),
    IamAction("sns:Publish", needed=lambda settings: settings.outcome_topic_arn is not None),
    # The load balancing guide lists these for its calls. The function never makes them itself.
    IamAction("ec2:DescribeAccountAttributes"),
    IamAction("ec2:DescribeClassicLinkInstances"),
    IamAction("ec2:DescribeInternetGateways"),
    IamAction("ec2:DescribeSecurityGroups"),
    IamAction("ec2:DescribeSubnets"),
    IamAction("ec2:DescribeVpcClassicLink"),
    IamAction("ec2:DescribeVpcs"),
    # Lambda makes these calls for the function.
    IamAction("logs:CreateLogStream"),
    IamAction("logs:PutLogEvents"),
    IamAction("sqs:DeleteMessage"),
    IamAction("sqs:GetQueueAttributes"),
    IamAction("sqs:ReceiveMessage"),
)
