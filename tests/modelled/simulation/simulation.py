"""A World that is quick to fill with nodes, pods and target groups, and that notes each pod's end.

No controller that makes pods runs here, so nothing replaces an evicted pod, and a Node outlives its
instance. Handovers are the subject of tests/drawn/.
"""

import math
from dataclasses import dataclass, field

from lastcall_sandbox.aws.balancers import Pool
from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL
from lastcall_sandbox.cluster.kubelet import SHUTDOWN, Life
from tests.fakes.kubernetes.controllers import POD_OBSERVERS
from tests.fakes.kubernetes.objects import is_terminating, name_of, reference_to, uid_of
from tests.fakes.world import World

# For each kind of pod, its owner's kind and what is special in its spec.
POD_KINDS = {
    "app": ("ReplicaSet", {}),
    "budgeted": ("ReplicaSet", {}),  # It has a PodDisruptionBudget of its own.
    "critical": ("ReplicaSet", {"priorityClassName": "system-cluster-critical"}),
    "edge": ("ReplicaSet", {"hostNetwork": True}),
    "session": (None, {}),
    "daemon": ("DaemonSet", {}),
    "critical-daemon": ("DaemonSet", {"priorityClassName": "system-node-critical"}),
}
# Stopping a pod of these kinds always does harm.
_FRAGILE_KINDS = {
    "job": ("Job", {"restartPolicy": "OnFailure"}),
    "single": ("Operator", {}),  # The only pod of its Service, under a custom controller.
}
_API_VERSIONS = {"ReplicaSet": "apps/v1", "DaemonSet": "apps/v1", "Job": "batch/v1"}
_NODE_PORT = 30080
_NLB_LAG = 120
_MARKER_PATH = "/api/v1/namespaces/kube-public/configmaps"


@dataclass
class Pod:
    """What lastcall did to one pod, and when the pod ended."""

    name: str
    kind: str
    node: str
    grace: int
    life: Life = field(repr=False)  # The kubelet's record.
    offered_at: float | None = None  # Its first eviction, whether or not that was refused.
    last_request: str = ""  # "evicted" or "deleted".
    how: str = ""  # The request that stopped it.
    signalled_at: float | None = None

    @property
    def gone_at(self):
        return self.life.gone_at or math.inf

    @property
    def is_daemon(self):
        return self.kind.endswith("daemon")


@dataclass
class TargetGroup:
    """Answers by instance what the sandbox's Pool answers by target."""

    pool: Pool

    def quiet_at(self, instance):
        """Returns from when the group sends the instance nothing, or infinity if it still does."""
        return max(map(self.pool.quiet_at, self.pool.of(instance.id)), default=-math.inf)

    def is_registered(self, instance):
        return self.quiet_at(instance) == math.inf

    def deregister(self, instance):
        self.pool.deregister(instance.id, _NODE_PORT, by="controller")


class Simulation(World):
    def __init__(self, **values):
        super().__init__(POD_OBSERVERS, **values)
        self.admin = self.cluster.admin
        self.pods = {}  # By name.
        self.budgets_allow = True
        self.aws.on_register = self._begin_health_checks
        self.transport.listeners.append(self._on_request)
        self.cluster.pods.listeners.insert(0, self._on_pod)  # Before the kubelet ends the pod.

    def add_pod(self, instance, kind="app", grace=30, needs=1):
        """Starts a pod that needs so many seconds to stop after SIGTERM."""
        name = f"{len(self.pods):04}-{kind}"
        owner_kind, special = (POD_KINDS | _FRAGILE_KINDS)[kind]
        labels = {"pod": name}
        metadata = {"labels": labels, "annotations": {SHUTDOWN: f"{needs:.3f}s"}}
        spec = {"containers": [{"name": "main", "image": "none"}], **special}
        if owner_kind:
            metadata["ownerReferences"] = [self._add_owner(owner_kind, name, labels, spec)]
        spec |= {"nodeName": instance.node, "terminationGracePeriodSeconds": grace}
        manifest = self._create("v1", "Pod", name, spec, **metadata)
        if kind == "single":
            self._create("v1", "Service", name, {"selector": labels, "ports": [{"port": 80}]})
        if kind == "budgeted":
            budget = {"selector": {"matchLabels": labels}} | self._budget_limit()
            self._create("policy/v1", "PodDisruptionBudget", name, budget)
        self.clock.advance_to(self.now)  # The kubelet starts it from a timer.
        life = self.cluster.kubelet.lives[uid_of(manifest)]
        self.pods[name] = Pod(name, kind, instance.node, grace, life)
        return self.pods[name]

    def add_target_group(self, members, delay=10, kind="alb", owner=None):
        """`owner` is the cluster that the group's tag names."""
        balancers = self.aws.balancers
        # Scattered as ARNs are, so that the order of creation is not the order of listing.
        name = f"group-{len(balancers.pools) * 7919 % 10007:05}"
        tags = {"elbv2.k8s.aws/cluster": owner} if owner else {}
        pool = balancers.create(name, kind, _NODE_PORT, delay, tags)
        pool.nlb_lag = _NLB_LAG if kind == "nlb" else 0
        for member in members:
            pool.register(member.id, _NODE_PORT, healthy=True)
        return TargetGroup(pool)

    def bind(self, group):
        """Creates a TargetGroupBinding of instances that names the group."""
        self.cluster.ip_controller.install()
        service = {"name": "web", "port": 80}
        spec = {"targetGroupARN": group.pool.id, "targetType": "instance", "serviceRef": service}
        self._create("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "web", spec)

    def set_budgets(self, *, allow):
        """Has every PodDisruptionBudget allow its pod's eviction, or refuse it."""
        self.budgets_allow = allow
        for budget in self.cluster.store["PodDisruptionBudget"].all():
            self.admin.request("PATCH", path_of(budget), {"spec": self._budget_limit()})

    def set_teardown_marker(self, data):
        self.admin.attempt("DELETE", f"{_MARKER_PATH}/lastcall-teardown")
        marker = {"metadata": {"name": "lastcall-teardown"}, "data": data}
        self.admin.request("POST", _MARKER_PATH, marker)

    def end_pod(self, pod):
        """Ends the pod now, by no doing of lastcall's, and removes it."""
        self.cluster.kubelet.exit(pod.life)
        self.admin.remove_now(pod.life.pod)

    def finish(self, instance, limit="3h"):
        """Runs until the instance is released, and returns its drain."""
        self.run(lambda: not instance.is_held, limit)
        return self.record(instance)

    def scale_in(self, instance, limit="3h"):
        self.terminate(instance)
        return self.finish(instance, limit)

    def record(self, instance):
        return next((drain for drain in self.drains() if drain.instance_id == instance.id), None)

    def pods_on(self, instance):
        return [pod for pod in self.pods.values() if pod.node == instance.node]

    def living(self, instance, at):
        """Returns the instance's pods that had not ended at that time."""
        return [pod for pod in self.pods_on(instance) if pod.gone_at > at]

    def is_cordoned(self, instance):
        return bool(self.cluster.node(instance.node)["spec"].get("unschedulable"))

    def is_labelled(self, instance):
        """Whether the Node has the label that excludes it from load balancers."""
        return EXCLUDE_LABEL in self.cluster.node(instance.node)["metadata"]["labels"]

    def _create(self, api_version, kind, name, spec, **metadata):
        metadata |= {"namespace": self.cluster.namespace, "name": name}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return self.admin.create(manifest)

    def _add_owner(self, kind, name, labels, pod_spec):
        """Creates the owner of one pod, and returns the pod's reference to it."""
        if kind not in _API_VERSIONS:
            metadata = {"name": name, "uid": name}
            return reference_to(
                {"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata}
            )
        template = {"metadata": {"labels": labels}, "spec": pod_spec}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        if kind == "ReplicaSet":
            spec["replicas"] = 1
        return reference_to(self._create(_API_VERSIONS[kind], kind, name, spec))

    def _budget_limit(self):
        return {"minAvailable": 0 if self.budgets_allow else 1}

    def _begin_health_checks(self, pool):
        """Lets a target that was just registered turn healthy, after the usual time."""
        for delay in (0, pool.check_time):
            self.clock.after(delay, lambda: self.aws.balancers.check_health(lambda target: True))

    def _on_request(self, call, query):
        if call.plural != "pods" or call.name not in self.pods or "dryRun" in query:
            return
        pod = self.pods[call.name]
        if call.subresource == "eviction":
            pod.offered_at = pod.offered_at or self.now
            pod.last_request = "evicted"
        elif call.method == "DELETE":
            pod.last_request = "deleted"

    def _on_pod(self, manifest, deleted):
        if not (deleted or is_terminating(manifest)):
            return
        pod = self.pods[name_of(manifest)]
        if pod.signalled_at is None and pod.life.running:
            pod.signalled_at = self.now
            pod.how = pod.last_request
