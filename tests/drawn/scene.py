"""Sets a scenario's nodes and workloads up on a stage."""

from functools import partial
from unittest import mock

from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.definitions import defined, definition
from lastcall_sandbox.cluster.launchers import BOOT_TIME, GroupLauncher, KarpenterLauncher
from tests.drawn import manifests
from tests.drawn.scenarios import DEREGISTRATION_DELAY, NODES, Karpenter, Upgrade
from tests.drawn.scheduler import Scheduler
from tests.fakes.kubernetes.objects import is_ready

_SCALE = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}


class Scene:
    def __init__(self, stage, scenario):
        self.add_node = _node_maker(stage, scenario.evictor)
        self.instances = [self.add_node() for _ in range(NODES)]
        self.apps = {}  # By workload.
        self.pools = {}  # By workload.
        self._stage = stage
        self._cluster = stage.cluster
        self._admin = stage.cluster.admin
        self._defined = set()
        self._daemons = sum(workload.owner == "DaemonSet" for workload in scenario.workloads)
        self._scheduler = scheduler = Scheduler(stage.cluster, stage.timers)
        for number, workload in enumerate(scenario.workloads):
            self.apps[workload.name] = self._start(workload)
            self._add_services_and_policies(workload, node_port=30080 + number)
        for instance in self.instances:
            scheduler.room[instance.node] = len(scheduler.pods_on(instance.node)) + scenario.spare
        if own := self.instances[: scenario.in_own_security_group]:
            stage.give_security_group(*own)

    def start_launcher(self, evictor, on_launch):
        """Starts the autoscaler that goes with the evictor. `on_launch` gets each new instance."""
        stage = self._stage
        group = self.instances[0].group

        def bought(instance):
            self._scheduler.room[instance.node] = self._daemons + 1
            on_launch(instance)
            return instance.node

        if isinstance(evictor, Karpenter):
            return KarpenterLauncher(self._cluster, stage.timers, lambda: bought(self.add_node()))
        launch = partial(stage.launch_node, BOOT_TIME, group)
        return GroupLauncher(
            self._cluster, stage.timers, lambda: bought(launch()), stage.held_nodes
        )

    def _start(self, workload):
        if workload.owner != "DaemonSet":
            nodes = [self.instances[number].node for number in workload.placement]
            self._scheduler.seats[workload.name] = nodes
        create = self._create_rollout if workload.owner == "Rollout" else self._create_owner
        with self._cluster.kubelet.starting_at_once(manifests.labels(workload, "app")):
            app = App(create(workload), self._cluster.kubelet)
            self._stage.wait(
                lambda: sum(is_ready(life.pod) for life in app.lives) == workload.replicas
            )
        return app

    def _add_services_and_policies(self, workload, node_port):
        if workload.target:
            self._create(manifests.service(workload, node_port))
        if workload.target in ("instance", "local"):
            self._cluster.controller.manage(self._add_pool(workload, workload.balancer, node_port))
        if workload.target == "ip":
            pool = self._add_pool(workload, "ip" if workload.balancer == "nlb" else "alb-ip", 8080)
            self._cluster.ip_controller.bind(pool, self.apps[workload.name])
        if workload.policy:
            policy = manifests.policy(workload)
            if workload.policy[0] != "kubernetes":
                self._define(policy["apiVersion"], policy["kind"])
            self._create(policy)
        if workload.budget:
            path = path_of(self._create(manifests.budget(workload)))
            self._stage.wait(lambda: self._admin.request("GET", path)["status"].get("expectedPods"))

    def _add_pool(self, workload, kind, port):
        tags = {"elbv2.k8s.aws/cluster": self._stage.name}
        pool = self._stage.balancers.create(workload.name, kind, port, DEREGISTRATION_DELAY, tags)
        self.pools[workload.name] = pool
        return pool

    def _create_owner(self, workload):
        return self._create(manifests.owner(workload))

    def _create_rollout(self, workload):
        """Creates a Rollout. Its definition and one ReplicaSet stand in for Argo's controller."""
        scalable = definition(*manifests.ROLLOUT)
        (version,) = scalable["spec"]["versions"]
        version["subresources"] = {"scale": _SCALE, "status": {}}
        with mock.patch("lastcall_sandbox.cluster.definitions.definition", return_value=scalable):
            self._define(*manifests.ROLLOUT)
        rollout = self._create_owner(workload)
        counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
        patch = {"status": dict.fromkeys(counts, workload.replicas) | {"phase": "Healthy"}}
        self._admin.request("PATCH", path_of(rollout) + "/status", patch)
        self._create(manifests.replica_set_of(rollout, workload))
        return rollout

    def _define(self, api_version, kind):
        if (api_version, kind) not in self._defined:
            self._defined.add((api_version, kind))
            self._stage.exits.enter_context(defined(self._admin, api_version, kind))

    def _create(self, manifest):
        manifest["metadata"]["namespace"] = self._cluster.namespace
        return self._admin.create(manifest)


def _node_maker(stage, evictor):
    if isinstance(evictor, Upgrade):
        stage.add_managed_group("managed")
        return partial(stage.add_node, "managed")
    return stage.add_karpenter_node if isinstance(evictor, Karpenter) else stage.add_node
