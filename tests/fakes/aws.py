"""AWS in memory, behind the same calls as boto3's clients. A call can be made slow, or fail.

Target groups are the sandbox's, so targets behave the same here as beside moto.
"""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from types import SimpleNamespace

import jmespath
from botocore.exceptions import ClientError, ReadTimeoutError

from lastcall.events import TERMINATING
from lastcall_sandbox.aws.balancers import Balancers, Pool
from lastcall_sandbox.aws.groups import global_timeout
from lastcall_sandbox.aws.node_groups import NodeGroups

REGION = "eu-west-1"
_ERROR_CODES = {"deny": "AccessDenied", "throttle": "Throttling", "error": "ServiceUnavailable"}
_READ_TIMEOUT = 4
_DEDUPLICATION_INTERVAL = 300.0  # Of a FIFO queue.
# An account's limit on the describe calls of Elastic Load Balancing.
_DESCRIBE_BURST = 40.0
_DESCRIBES_PER_SECOND = 10
_LARGEST_PAGE = 400  # Of DescribeTargetGroups.


def refuse(code, message=""):
    """Raises what boto3 raises for an error of AWS."""
    raise ClientError({"Error": {"Code": code, "Message": message}}, "call")


@dataclass
class Instance:
    """An EC2 instance, with its lifecycle action if it has one."""

    id: str
    node: str
    group: str  # Empty for an instance of Karpenter's.
    launched_at: float
    opened_at: float | None = None  # When its lifecycle action began.
    closed_at: float | None = None
    closed_by: str = ""  # "api" or "timeout".
    heartbeats: list = field(default_factory=list)
    off_at: float = math.inf
    is_stopped: bool = False
    is_pending: bool = False
    security_group: str = "sg-nodes"
    events: dict = field(default_factory=dict)  # Its scheduled maintenance, by code.

    @property
    def lifecycle_state(self):
        if self.is_held:
            return "Terminating:Wait"
        return "Pending" if self.is_pending else "InService"

    @property
    def is_held(self):
        return self.opened_at is not None and self.closed_at is None


class Client:
    """Has the methods of any boto3 client, and hands each call to `call(action, **params)`."""

    def __init__(self, call):
        self._call = call

    def __getattr__(self, action):
        return partial(self._call, action)

    def get_paginator(self, action):
        return SimpleNamespace(paginate=partial(_Pages, self._call, action))


class _Pages:
    """boto3's PageIterator. Only the replies of Elastic Load Balancing have several pages here."""

    def __init__(self, call, action, **params):
        self._call = partial(call, action, **params)

    def __iter__(self):
        page = self._call()
        yield page
        while "NextMarker" in page:
            page = self._call(Marker=page["NextMarker"])
            yield page

    def search(self, expression):
        for page in self:
            matches = jmespath.search(expression, page)
            yield from matches if isinstance(matches, list) else [matches]


class TargetGroups(Balancers):
    """The sandbox's target groups, without moto."""

    def __init__(self, clock):
        super().__init__(SimpleNamespace(answer=lambda *_: None), clock)
        self.tags = {}  # By ARN.

    def create(self, name, kind, port, delay, tags):
        arn = f"arn:aws:elasticloadbalancing:{REGION}:123456789012:targetgroup/{name}/1"
        self.tags[arn] = tags
        self.pools[arn] = Pool(self._clock, arn, name, kind, port, delay)
        return self.pools[arn]

    def get(self, arn):
        return self.pools.get(arn) or refuse("TargetGroupNotFound")

    def _group(self, params):
        named = [(target["Id"], target.get("Port", 80)) for target in params.get("Targets", [])]
        return self.get(params["TargetGroupArn"]), named


class FakeAws:
    """Replaces the function's `Aws`. Each call of AWS is the method with boto3's name for it."""

    def __init__(self, clock, cluster_name):
        self.session = SimpleNamespace(region_name=REGION)
        self.breaker = None  # The function sets it for each invocation.
        self.latency = 0.0
        self.faults = {}  # From a pattern such as "dynamodb:*" to deny, throttle, error or hang.
        self.calls = []  # Such as "dynamodb:query".
        self.journal_reads = 0
        self.hook_timeout = 1800
        self.replaces = False  # Whether each group wants one more instance than will stay.
        self.instances = {}  # By id.
        self.attached = []  # The ARNs of the target groups that every group has attached.
        self.items = {}  # The journal's, by partition key and sort key.
        self.queue = []  # The bodies of its messages.
        self.node_groups = NodeGroups()
        self.balancers = TargetGroups(clock)
        self.balancers.is_dead = self._is_down
        self.on_release = lambda instance: None
        self.on_register = lambda pool: None
        self._clock = clock
        self._cluster_name = cluster_name
        self._sent_at = {}  # By deduplication id.
        self._describes_left = _DESCRIBE_BURST
        self._described_at = clock.now()

    def client(self, service):
        return Client(partial(self._call, service))

    def count(self, pattern):
        """Returns how many of the calls so far match a pattern such as "elb*:describe*"."""
        return sum(fnmatchcase(action, pattern) for action in self.calls)

    def expire_actions(self):
        """Ends each lifecycle action whose heartbeat timeout or global timeout has passed."""
        for instance in self.instances.values():
            if instance.is_held:
                last_heartbeat = max([instance.opened_at, *instance.heartbeats[-1:]])
                ceiling = instance.opened_at + global_timeout(self.hook_timeout)
                end = min(last_heartbeat + self.hook_timeout, ceiling)
                if end <= self._clock.now():
                    self._end_action(instance, "timeout", end)

    def _call(self, service, action, **params):
        name = f"{service}:{action}"
        if self.breaker:  # The function's own clients ask it through botocore's hooks.
            self.breaker.check(service, action)
        self.calls.append(name)
        fault = next((kind for key, kind in self.faults.items() if fnmatchcase(name, key)), None)
        if fault == "hang":
            attempts = 1 if service.startswith("elb") else 2
            self._clock.sleep(attempts * _READ_TIMEOUT)
            error = ReadTimeoutError(endpoint_url=service)
            self.breaker.record(service, error)
            raise error
        self._clock.sleep(self.latency)
        if fault:
            refuse(_ERROR_CODES[fault])
        if service.startswith("elb") and action.startswith("describe"):
            self._apply_rate_limit()
        return getattr(self, action)(**params)

    def _apply_rate_limit(self):
        now = self._clock.now()
        refilled = self._describes_left + _DESCRIBES_PER_SECOND * (now - self._described_at)
        self._describes_left = min(_DESCRIBE_BURST, refilled)
        self._described_at = now
        if self._describes_left < 1:
            refuse("Throttling")
        self._describes_left -= 1

    # DynamoDB

    def query(self, **params):
        self.journal_reads += 1
        wanted = params["ExpressionAttributeValues"][":pk"]["S"]
        return {"Items": [item for key, item in sorted(self.items.items()) if key[0] == wanted]}

    def batch_get_item(self, **params):
        ((table, request),) = params["RequestItems"].items()
        items = [self.items[key] for key in map(_key_of, request["Keys"]) if key in self.items]
        return {"Responses": {table: items}, "UnprocessedKeys": {}}

    def put_item(self, **params):
        key = _key_of(params["Item"])
        self._check_condition(key, params)
        self.items[key] = params["Item"]

    def delete_item(self, **params):
        key = _key_of(params["Key"])
        self._check_condition(key, params)
        self.items.pop(key, None)

    def batch_write_item(self, **params):
        (requests,) = params["RequestItems"].values()
        assert 1 <= len(requests) <= 25
        for request in requests:
            self.delete_item(**request["DeleteRequest"])

    def _check_condition(self, key, params):
        """Knows the journal's conditions: that an item exists, and that it has a revision."""
        expected = params.get("ExpressionAttributeValues", {}).get(":revision")
        if params.get("ConditionExpression") == "attribute_exists(pk)" and key not in self.items:
            refuse("ConditionalCheckFailedException")
        if "ConditionExpression" in params and self.items.get(key, {}).get("revision") != expected:
            refuse("ConditionalCheckFailedException")

    # SQS and EventBridge

    def send_message(self, **params):
        key = params["MessageDeduplicationId"]
        now = self._clock.now()
        if now >= self._sent_at.get(key, -math.inf) + _DEDUPLICATION_INTERVAL:
            self._sent_at[key] = now
            self.queue.append(params["MessageBody"])

    def put_events(self, **params):
        return {"Entries": [{} for _ in params["Entries"]]}

    # Auto Scaling and EKS

    def describe_auto_scaling_groups(self, **_):
        names = dict.fromkeys(instance.group for instance in self.instances.values())
        return {"AutoScalingGroups": [self._describe_group(name) for name in names if name]}

    def describe_auto_scaling_instances(self, **params):
        wanted = set(params["InstanceIds"])
        members = [member for member in self._members() if member["InstanceId"] in wanted]
        return {"AutoScalingInstances": members}

    def describe_instance_refreshes(self, **_):
        return {"InstanceRefreshes": []}

    def describe_lifecycle_hooks(self, **_):
        hook = {
            "LifecycleHookName": "lastcall",
            "LifecycleTransition": TERMINATING,
            "HeartbeatTimeout": self.hook_timeout,
            "GlobalTimeout": global_timeout(self.hook_timeout),
        }
        return {"LifecycleHooks": [hook]}

    def record_lifecycle_action_heartbeat(self, **params):
        self._held_instance(params).heartbeats.append(self._clock.now())

    def complete_lifecycle_action(self, **params):
        self._end_action(self._held_instance(params), "api", self._clock.now())

    def describe_nodegroup(self, **params):
        name = params["nodegroupName"]
        if params["clusterName"] != self._cluster_name or name not in self.node_groups.names:
            refuse("ResourceNotFoundException", f"No node group found: {name}")
        return {"nodegroup": {"nodegroupName": name, "status": self.node_groups.status(name)}}

    def _members(self):
        return [
            {
                "InstanceId": instance.id,
                "AutoScalingGroupName": instance.group,
                "LifecycleState": instance.lifecycle_state,
            }
            for instance in self.instances.values()
            if instance.group and instance.closed_at is None
        ]

    def _describe_group(self, name):
        members = [member for member in self._members() if member["AutoScalingGroupName"] == name]
        staying = sum(member["LifecycleState"] != "Terminating:Wait" for member in members)
        tags = {"eks:cluster-name": self._cluster_name}
        if name in self.node_groups.names:
            tags["eks:nodegroup-name"] = name
        return {
            "AutoScalingGroupName": name,
            "DesiredCapacity": staying + 1 if self.replaces else staying,
            "Instances": members,
            "TargetGroupARNs": self.attached,
            "Tags": _tag_list(tags),
        }

    def _held_instance(self, params):
        self.expire_actions()
        instance = self.instances[params["InstanceId"]]
        if not instance.is_held:
            refuse("ValidationError", "No active Lifecycle Action found")
        return instance

    def _end_action(self, instance, by, at):
        instance.closed_at = at
        instance.closed_by = by
        instance.off_at = min(instance.off_at, at)
        self.on_release(instance)

    # EC2

    def describe_instances(self, **params):
        instances = [
            {
                "InstanceId": instance.id,
                "State": {"Name": self._state(instance)},
                "LaunchTime": datetime.fromtimestamp(instance.launched_at, UTC),
                "VpcId": "vpc-1",
                "PrivateDnsName": instance.node,
                "SecurityGroups": [{"GroupId": instance.security_group}],
            }
            for instance in map(self.instances.get, params["Filters"][0]["Values"])
        ]
        return {"Reservations": [{"Instances": instances}]}

    def describe_instance_status(self, **_):
        statuses = [
            {"InstanceId": instance.id, "Events": list(instance.events.values())}
            for instance in self.instances.values()
            if instance.events
        ]
        return {"InstanceStatuses": statuses}

    def _state(self, instance):
        if self._clock.now() >= instance.off_at:
            return "terminated"
        return "stopped" if instance.is_stopped else "running"

    def _is_down(self, target_id):
        """Whether a target is an instance that is not running. A pod's address never is."""
        return target_id in self.instances and self._state(self.instances[target_id]) != "running"

    # Elastic Load Balancing

    def describe_load_balancers(self, **_):
        return {"LoadBalancerDescriptions": []}

    def describe_target_groups(self, **params):
        pools = [pool for _, pool in sorted(self.balancers.pools.items())]
        if wanted := params.get("TargetGroupArns") or params.get("Names"):
            pools = [pool for pool in pools if pool.id in wanted or pool.name in wanted]
            if len(pools) < len(set(wanted)):
                refuse("TargetGroupNotFound")
        start = int(params.get("Marker", 0))
        end = start + params.get("PageSize", _LARGEST_PAGE)
        page = {"TargetGroups": [_describe_pool(pool) for pool in pools[start:end]]}
        if end < len(pools):
            page["NextMarker"] = str(end)
        return page

    def describe_tags(self, **params):
        assert len(params["ResourceArns"]) <= 20
        descriptions = [
            {"ResourceArn": pool.id, "Tags": _tag_list(self.balancers.tags[pool.id])}
            for pool in map(self.balancers.get, params["ResourceArns"])
        ]
        return {"TagDescriptions": descriptions}

    def describe_target_group_attributes(self, **params):
        delay = str(self.balancers.get(params["TargetGroupArn"]).delay)
        return {"Attributes": [{"Key": "deregistration_delay.timeout_seconds", "Value": delay}]}

    def describe_target_health(self, **params):
        return self.balancers._describe_target_health(params)

    def deregister_targets(self, **params):
        self.balancers._deregister_targets(params)

    def register_targets(self, **params):
        if any(self._is_down(target["Id"]) for target in params["Targets"]):
            refuse("InvalidTarget", "The targets are not in a running state")
        self.balancers._register_targets(params)
        self.on_register(self.balancers.get(params["TargetGroupArn"]))


def _key_of(item):
    return item["pk"]["S"], item["sk"]["S"]


def _tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def _describe_pool(pool):
    return {
        "TargetGroupArn": pool.id,
        "TargetGroupName": pool.name,
        "Protocol": "HTTP" if pool.kind.startswith("alb") else "TCP",
        "TargetType": "ip" if pool.kind.endswith("ip") else "instance",
        "VpcId": "vpc-1",
    }
