"""What the function must be allowed. Tests compare this with template.yaml and infra/rbac.yaml."""

from collections.abc import Callable
from dataclasses import dataclass

from lastcall.aws import iam_probes as probes
from lastcall.kube import policies
from lastcall.settings import Settings


@dataclass(frozen=True)
class Verb:
    verb: str
    resource: str  # Or resource/subresource.
    group: str = ""
    namespace: str = ""  # Empty: in every namespace.
    name: str = ""  # For a rule with resourceNames.

    def __str__(self) -> str:
        parts = (self.verb, f"{self.resource}.{self.group}".rstrip("."), self.name)
        return " ".join(filter(None, parts)) + (f" in {self.namespace}" if self.namespace else "")


RBAC_VERBS = (
    Verb("get", "nodes"),
    Verb("list", "nodes"),
    Verb("patch", "nodes"),
    Verb("get", "pods"),
    Verb("list", "pods"),
    Verb("patch", "pods"),
    Verb("delete", "pods"),
    Verb("patch", "pods/status"),
    Verb("create", "pods/eviction"),
    Verb("create", "events"),
    Verb("list", "services"),
    Verb("list", "endpointslices", "discovery.k8s.io"),
    Verb("list", "volumeattachments", "storage.k8s.io"),
    Verb("get", "persistentvolumeclaims"),
    Verb("get", "replicasets", "apps"),
    Verb("get", "deployments", "apps"),
    Verb("get", "statefulsets", "apps"),
    Verb("list", "poddisruptionbudgets", "policy"),
    Verb("get", "rollouts", "argoproj.io"),
    Verb("get", "jobs", "batch"),
    *(Verb("list", plural, group) for group, some in policies.RESOURCES.items() for plural in some),
    Verb("list", "targetgroupbindings", "elbv2.k8s.aws"),
    Verb("list", "targetgroupbindings", "eks.amazonaws.com"),
    Verb("get", "configmaps", name="lastcall-teardown"),
)


@dataclass(frozen=True)
class Action:
    name: str
    probe: probes.Probe | None = None  # None if no call is harmless. The report then says so.
    needed: Callable[[Settings], bool] = lambda settings: True


def _deregisters(settings: Settings) -> bool:
    return not settings.watch_only


def _follows_maintenance(settings: Settings) -> bool:
    return settings.follow_maintenance


_ELB = "elasticloadbalancing"

IAM_ACTIONS = (
    Action("autoscaling:CompleteLifecycleAction", probes.complete),
    Action("autoscaling:RecordLifecycleActionHeartbeat", probes.heartbeat),
    Action("autoscaling:DescribeAutoScalingGroups", probes.groups),
    Action("autoscaling:DescribeAutoScalingInstances", probes.group_instances),
    Action("autoscaling:DescribeInstanceRefreshes", probes.refreshes),
    Action("autoscaling:DescribeLifecycleHooks", probes.hooks),
    Action("autoscaling:DescribeWarmPool", probes.warm_pool),
    Action("dynamodb:DeleteItem", probes.delete_item),
    Action("dynamodb:PutItem", probes.put_item),
    Action("dynamodb:Query", probes.query),
    Action("ec2:DescribeInstanceStatus", probes.scheduled_events, _follows_maintenance),
    Action("ec2:DescribeInstances", probes.instances),
    Action("eks:DescribeCluster", probes.cluster),
    Action(f"{_ELB}:DeregisterInstancesFromLoadBalancer", probes.deregister_classic, _deregisters),
    Action(f"{_ELB}:DeregisterTargets", probes.deregister_targets, _deregisters),
    Action(f"{_ELB}:DescribeInstanceHealth", probes.classic_health),
    Action(f"{_ELB}:DescribeLoadBalancerAttributes", probes.classic_attributes),
    Action(f"{_ELB}:DescribeLoadBalancers", probes.classic_balancers),
    Action(f"{_ELB}:DescribeTags", probes.target_group_tags),
    Action(f"{_ELB}:DescribeTargetGroupAttributes", probes.target_group_attributes),
    Action(f"{_ELB}:DescribeTargetGroups", probes.target_groups),
    Action(f"{_ELB}:DescribeTargetHealth", probes.target_health),
    Action(f"{_ELB}:RegisterInstancesWithLoadBalancer", probes.register_classic, _deregisters),
    Action(f"{_ELB}:RegisterTargets", probes.register_targets, _deregisters),
    Action("sqs:SendMessage", probes.send_message),
    # Any call would be a real event or message.
    Action("events:PutEvents"),
    Action("sns:Publish", needed=lambda settings: settings.outcome_topic_arn is not None),
    # The load balancing guide lists these for its calls. The function never makes them itself.
    Action("ec2:DescribeAccountAttributes"),
    Action("ec2:DescribeClassicLinkInstances"),
    Action("ec2:DescribeInternetGateways"),
    Action("ec2:DescribeSecurityGroups"),
    Action("ec2:DescribeSubnets"),
    Action("ec2:DescribeVpcClassicLink"),
    Action("ec2:DescribeVpcs"),
    # Lambda makes these calls for the function.
    Action("logs:CreateLogStream"),
    Action("logs:PutLogEvents"),
    Action("sqs:DeleteMessage"),
    Action("sqs:GetQueueAttributes"),
    Action("sqs:ReceiveMessage"),
)
