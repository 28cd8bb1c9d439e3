"""The simulation's AWS, with the sandbox's target groups: these know `ip` targets and health."""

from types import SimpleNamespace

from lastcall_sandbox.aws.balancers import Balancers, Pool
from lastcall_sandbox.aws.node_groups import NodeGroups
from tests.simulation.aws import Aws, TargetGroup, refuse

_DEDUPLICATION = 300.0


class ModelBalancers(Balancers):
    """Keeps its groups' descriptions in the simulation's AWS instead of in moto."""

    def __init__(self, clock, descriptions):
        super().__init__(SimpleNamespace(answer=lambda *_: None), clock)
        self._descriptions = descriptions

    def create(self, name, kind, port, delay, tags):
        arn = f"arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/{name}/1"
        protocol = "HTTP" if kind.startswith("alb") else "TCP"
        self._descriptions[arn] = TargetGroup(name, delay, protocol, tags, {})
        self.pools[arn] = Pool(self._clock, arn, name, kind, port, delay)
        return self.pools[arn]

    def _group(self, params):
        pool = self.pools.get(params["TargetGroupArn"]) or refuse("TargetGroupNotFound")
        return pool, [(each["Id"], each.get("Port", 80)) for each in params.get("Targets", [])]


class ModelAws(Aws):
    def __init__(self, clock, cluster, on_release):
        super().__init__(clock, cluster)
        self.balancers = ModelBalancers(clock, self.target_groups)
        self.journal_reads = 0
        self.node_groups = NodeGroups()
        self._sent_at = {}  # By deduplication id.
        self._on_release = on_release

    def _query(self, **params):
        self.journal_reads += 1
        return super()._query(**params)

    def _batch_get_item(self, **params):
        ((table, wanted),) = params["RequestItems"].items()
        found = (self.items.get((key["pk"]["S"], key["sk"]["S"])) for key in wanted["Keys"])
        return {"Responses": {table: list(filter(None, found))}, "UnprocessedKeys": {}}

    def _send_message(self, **params):
        key, now = params["MessageDeduplicationId"], self._clock.now()
        if key not in self._sent_at or now >= self._sent_at[key] + _DEDUPLICATION:
            self._sent_at[key] = now
            super()._send_message(**params)

    def _members(self):
        """An instance of Karpenter's is in no group."""
        return [each for each in super()._members() if each["AutoScalingGroupName"]]

    def _describe_auto_scaling_groups(self, **params):
        groups = super()._describe_auto_scaling_groups(**params)["AutoScalingGroups"]
        for group in groups:
            if (name := group["AutoScalingGroupName"]) in self.node_groups.names:
                group["Tags"].append({"Key": "eks:nodegroup-name", "Value": name})
        return {"AutoScalingGroups": [each for each in groups if each["AutoScalingGroupName"]]}

    def _describe_nodegroup(self, **params):
        name = params["nodegroupName"]
        if params["clusterName"] != self._cluster or name not in self.node_groups.names:
            refuse("ResourceNotFoundException", f"No node group found: {name}")
        return {"nodegroup": {"nodegroupName": name, "status": self.node_groups.status(name)}}

    def _close(self, instance, by, at):
        super()._close(instance, by, at)
        self._on_release(instance)

    def _describe_target_groups(self, **params):
        wanted = params.get("TargetGroupArns") or params.get("Names")
        groups = [
            {
                "TargetGroupArn": arn,
                "TargetGroupName": pool.name,
                "Protocol": self.target_groups[arn].protocol,
                "TargetType": "ip" if pool.kind.endswith("ip") else "instance",
                "VpcId": "vpc-1",
            }
            for arn, pool in self.balancers.pools.items()
            if not wanted or arn in wanted or pool.name in wanted
        ]
        return {"TargetGroups": groups} if groups or not wanted else refuse("TargetGroupNotFound")

    def _describe_target_health(self, **params):
        return self.balancers._describe_target_health(params)

    def _deregister_targets(self, **params):
        self.balancers._deregister_targets(params)

    def _register_targets(self, **params):
        self.balancers._register_targets(params)
