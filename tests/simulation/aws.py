"""AWS in memory, behind the same calls as boto3's clients."""

import math
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from types import SimpleNamespace

from botocore.exceptions import ClientError, ReadTimeoutError

from lastcall.events import TERMINATING
from lastcall_sandbox.aws.groups import global_timeout

_CODES = {"deny": "AccessDenied", "throttle": "Throttling", "error": "ServiceUnavailable"}
_READ_TIMEOUT = 4


def refuse(code, message=""):
    raise ClientError({"Error": {"Code": code, "Message": message}}, "call")


@dataclass
class Instance:
    id: str
    node: str
    group: str
    opened_at: float | None = None  # Its lifecycle action.
    closed_at: float | None = None
    closed_by: str = ""
    heartbeats: list = field(default_factory=list)
    off_at: float = math.inf
    is_stopped: bool = False
    is_pending: bool = False
    security_group: str = "sg-nodes"
    events: dict = field(default_factory=dict)  # Its scheduled maintenance, by code.

    @property
    def lifecycle_state(self):
        return "Terminating:Wait" if self.is_held else "Pending" if self.is_pending else "InService"

    @property
    def is_held(self):
        return self.opened_at is not None and self.closed_at is None


@dataclass
class TargetGroup:
    name: str
    delay: float
    protocol: str
    tags: dict
    deregistered_at: dict  # By instance id. Infinite for a registered target.

    def quiet_at(self, instance):
        lag = 120 if self.protocol == "TCP" else 0
        return self.deregistered_at.get(instance.id, -math.inf) + max(self.delay, lag)


class Pages(list):
    def search(self, expression):
        assert expression == "Reservations[].Instances[]"
        return [one for page in self for made in page["Reservations"] for one in made["Instances"]]


class Client:
    def __init__(self, call):
        self._call = call

    def __getattr__(self, action):
        return partial(self._call, action)

    def get_paginator(self, action):
        def paginate(**params):
            return Pages([self._call(action, **params)])

        return SimpleNamespace(paginate=paginate)


class Aws:
    def __init__(self, clock, cluster):
        self.session = SimpleNamespace(region_name="eu-west-1")
        self.latency, self.breaker = 0.0, None
        self.faults = {}  # A pattern such as "dynamodb:*" -> deny, throttle, error or hang.
        self.calls = []
        self.hook_timeout = 1800
        self.replaces = False
        self.instances, self.target_groups, self.items, self.queue = {}, {}, {}, []
        self._clock, self._cluster = clock, cluster
        self._describes, self._describes_at = 40.0, clock.now()

    def client(self, service):
        return Client(partial(self._call, service))

    def count(self, pattern):
        return sum(fnmatchcase(action, pattern) for action in self.calls)

    def expire_actions(self):
        for instance in self.instances.values():
            if instance.is_held:
                last = max([instance.opened_at, *instance.heartbeats[-1:]])
                ceiling = instance.opened_at + global_timeout(self.hook_timeout)
                if (end := min(last + self.hook_timeout, ceiling)) <= self._clock.now():
                    self._close(instance, "timeout", end)

    def _call(self, service, action, **params):
        name = f"{service}:{action}"
        if self.breaker:  # As botocore's hooks do.
            self.breaker.check(service, action)
        self.calls.append(name)
        fault = next((kind for key, kind in self.faults.items() if fnmatchcase(name, key)), None)
        if fault == "hang":
            self._clock.sleep(_READ_TIMEOUT * (1 if service.startswith("elb") else 2))
            error = ReadTimeoutError(endpoint_url=service)
            self.breaker.record(service, error)
            raise error
        self._clock.sleep(self.latency)
        if fault:
            refuse(_CODES[fault])
        if service.startswith("elb") and action.startswith("describe"):
            self._take_from_the_accounts_bucket()
        return getattr(self, f"_{action}")(**params)

    def _take_from_the_accounts_bucket(self):
        now = self._clock.now()
        self._describes = min(40.0, self._describes + 10 * (now - self._describes_at))
        self._describes_at = now
        if self._describes < 1:
            refuse("Throttling")
        self._describes -= 1

    def _query(self, **params):
        wanted = params["ExpressionAttributeValues"][":pk"]["S"]
        return {"Items": [item for key, item in sorted(self.items.items()) if key[0] == wanted]}

    def _put_item(self, **params):
        self.items[self._checked_key(params["Item"], params)] = params["Item"]

    def _delete_item(self, **params):
        self.items.pop(self._checked_key(params["Key"], params), None)

    def _batch_write_item(self, **params):
        (requests,) = params["RequestItems"].values()
        assert 1 <= len(requests) <= 25
        for request in requests:
            self._delete_item(**request["DeleteRequest"])

    def _checked_key(self, item, params):
        key = item["pk"]["S"], item["sk"]["S"]
        expected = params.get("ExpressionAttributeValues", {}).get(":revision")
        if params.get("ConditionExpression") == "attribute_exists(pk)" and key not in self.items:
            refuse("ConditionalCheckFailedException")
        if "ConditionExpression" in params and self.items.get(key, {}).get("revision") != expected:
            refuse("ConditionalCheckFailedException")
        return key

    def _send_message(self, **params):
        self.queue.append(params["MessageBody"])

    def _put_events(self, **params):
        return {"Entries": [{} for _ in params["Entries"]]}

    def _members(self):
        return [
            {
                "InstanceId": instance.id,
                "AutoScalingGroupName": instance.group,
                "LifecycleState": instance.lifecycle_state,
            }
            for instance in self.instances.values()
            if instance.closed_at is None
        ]

    def _describe_auto_scaling_groups(self, **_):
        members = self._members()
        groups = []
        for name in dict.fromkeys(instance.group for instance in self.instances.values()):
            own = [member for member in members if member["AutoScalingGroupName"] == name]
            staying = sum(member["LifecycleState"] != "Terminating:Wait" for member in own)
            groups.append(
                {
                    "AutoScalingGroupName": name,
                    "DesiredCapacity": staying + self.replaces,
                    "Instances": own,
                    "Tags": [{"Key": "eks:cluster-name", "Value": self._cluster}],
                }
            )
        return {"AutoScalingGroups": groups}

    def _describe_auto_scaling_instances(self, **params):
        wanted = set(params["InstanceIds"])
        found = [member for member in self._members() if member["InstanceId"] in wanted]
        return {"AutoScalingInstances": found}

    def _describe_instance_refreshes(self, **_):
        return {"InstanceRefreshes": []}

    def _describe_lifecycle_hooks(self, **_):
        hook = {"LifecycleTransition": TERMINATING, "HeartbeatTimeout": self.hook_timeout}
        return {"LifecycleHooks": [hook | {"GlobalTimeout": global_timeout(self.hook_timeout)}]}

    def _record_lifecycle_action_heartbeat(self, **params):
        self._held(params).heartbeats.append(self._clock.now())

    def _complete_lifecycle_action(self, **params):
        self._close(self._held(params), "api", self._clock.now())

    def _held(self, params):
        self.expire_actions()
        instance = self.instances[params["InstanceId"]]
        if not instance.is_held:
            refuse("ValidationError", "No active Lifecycle Action found")
        return instance

    def _close(self, instance, by, at):
        instance.closed_at, instance.closed_by, instance.off_at = at, by, min(instance.off_at, at)

    def _describe_instances(self, **params):
        found = [
            {
                "InstanceId": instance.id,
                "State": {"Name": self._state(instance)},
                "VpcId": "vpc-1",
                "PrivateDnsName": instance.node,
                "SecurityGroups": [{"GroupId": instance.security_group}],
            }
            for instance in map(self.instances.get, params["Filters"][0]["Values"])
        ]
        return {"Reservations": [{"Instances": found}]}

    def _state(self, instance):
        if self._clock.now() >= instance.off_at:
            return "terminated"
        return "stopped" if instance.is_stopped else "running"

    def _describe_instance_status(self, **_):
        found = [
            {"InstanceId": instance.id, "Events": list(instance.events.values())}
            for instance in self.instances.values()
            if instance.events
        ]
        return {"InstanceStatuses": found}

    def _runs(self, instance_id):
        return self._state(self.instances[instance_id]) == "running"

    def _describe_load_balancers(self, **_):
        return {"LoadBalancerDescriptions": []}

    def _describe_target_groups(self, **params):
        start = int(params.get("Marker", 0))
        end = start + params["PageSize"]
        groups = [
            {"TargetGroupArn": arn, "TargetGroupName": arn, "Protocol": group.protocol}
            for arn, group in sorted(self.target_groups.items())[start:end]
        ]
        more = {"NextMarker": str(end)} if end < len(self.target_groups) else {}
        return {"TargetGroups": groups, **more}

    def _target_group(self, arn):
        return self.target_groups.get(arn) or refuse("TargetGroupNotFound")

    def _describe_tags(self, **params):
        assert len(params["ResourceArns"]) <= 20
        described = [
            {
                "ResourceArn": arn,
                "Tags": [{"Key": k, "Value": v} for k, v in self._target_group(arn).tags.items()],
            }
            for arn in params["ResourceArns"]
        ]
        return {"TagDescriptions": described}

    def _describe_target_group_attributes(self, **params):
        delay = str(self._target_group(params["TargetGroupArn"]).delay)
        return {"Attributes": [{"Key": "deregistration_delay.timeout_seconds", "Value": delay}]}

    def _describe_target_health(self, **params):
        group, now = self._target_group(params["TargetGroupArn"]), self._clock.now()

        def state(key, since):
            return "draining" if now >= since else "healthy" if self._runs(key) else "unused"

        listed = [
            {"Target": {"Id": key, "Port": 30080}, "TargetHealth": {"State": state(key, since)}}
            for key, since in group.deregistered_at.items()
            if now < since + group.delay
        ]
        return {"TargetHealthDescriptions": listed}

    def _deregister_targets(self, **params):
        times = self._target_group(params["TargetGroupArn"]).deregistered_at
        for target in params["Targets"]:
            if target["Id"] in times and target.get("Port") == 30080:
                times[target["Id"]] = min(times[target["Id"]], self._clock.now())

    def _register_targets(self, **params):
        if not all(self._runs(target["Id"]) for target in params["Targets"]):
            refuse("InvalidTarget", "The targets are not in a running state")
        times = self._target_group(params["TargetGroupArn"]).deregistered_at
        times |= {target["Id"]: math.inf for target in params["Targets"]}
