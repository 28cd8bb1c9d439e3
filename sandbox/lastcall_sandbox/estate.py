"""Gives a sandbox's cluster the AWS resources that a teardown must release.

These are load balancers, volumes, security groups and network interfaces, with the simulated
controllers that create and delete them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TypeVar, Unpack

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.aws.resources import Resources
from lastcall_sandbox.cluster import karpenter_nodes
from lastcall_sandbox.cluster.admin import Json, Watch, collection
from lastcall_sandbox.cluster.apps import PodOptions
from lastcall_sandbox.cluster.definitions import defined
from lastcall_sandbox.cluster.external_dns import ExternalDnsController
from lastcall_sandbox.cluster.karpenter import KarpenterController
from lastcall_sandbox.cluster.operators import GATEWAY_API, CsiDriver, GitOps, Operator, Provisioner
from lastcall_sandbox.cluster.service_balancers import ServiceBalancers
from lastcall_sandbox.sandbox import Sandbox
from lastcall_sandbox.timing import wait_until

OperatorT = TypeVar("OperatorT", bound=Operator)


@contextmanager
def estate_of(sandbox: Sandbox, **controller: Unpack[PodOptions]) -> Iterator["Estate"]:
    """Starts the load balancer controller, with these pod options. Add the nodes first."""
    with ExitStack() as exits:
        yield Estate(sandbox, exits, controller)


class Estate:
    """The AWS resources that a cluster owns, and the controllers that own them."""

    def __init__(self, sandbox: Sandbox, exits: ExitStack, controller: PodOptions) -> None:
        self.sandbox = sandbox
        self.resources = resources = Resources(sandbox.cloud)
        self._exits = exits
        self._admin = sandbox.cluster.admin
        self._apps = sandbox.apps
        self._has_gateways = False
        name = sandbox.name
        self._owned = {f"kubernetes.io/cluster/{name}": "owned"}

        tags = {**self._owned, "aws:eks:cluster-name": name}
        self.cluster_group = resources.security_group(f"eks-cluster-sg-{name}-1", tags)
        self._interfaces = {
            key: resources.interface({"cluster.k8s.amazonaws.com/name": name}, key)
            for key in sandbox.groups.instances
        }
        sandbox.groups.listeners.append(self._on_power)

        app = self._apps.deployment("aws-load-balancer-controller", **controller)
        self.provisioner = self._run(Provisioner(self._admin, sandbox.timers, app, resources, name))
        self.traffic = ServiceBalancers(sandbox.cluster, sandbox.balancers, sandbox.network)
        self.provisioner.traffic = self.traffic
        self.provisioner.follow(sandbox.cluster.services)
        self.provisioner.follow(self._watch("networking.k8s.io/v1", "Ingress"))

    @cached_property
    def gitops(self) -> GitOps:
        """The GitOps controller. Its label keeps it running for the whole of a teardown."""
        app = self._apps.deployment("gitops", labels={"lastcall/teardown": "keep"})
        return self._run(
            GitOps(self._admin, self.sandbox.timers, app, self.sandbox.cluster.services)
        )

    @cached_property
    def csi(self) -> CsiDriver:
        app = self._apps.deployment("ebs-csi-controller")
        claims = self._watch("v1", "PersistentVolumeClaim")
        return self._run(CsiDriver(self._admin, self.sandbox.timers, app, self.resources, claims))

    @cached_property
    def karpenter(self) -> KarpenterController:
        """The Karpenter controller. Its pod runs on a node of an Auto Scaling group."""
        kinds = "NodePool", "NodeClaim"
        for kind in kinds:
            self.sandbox.cluster.define(karpenter_nodes.API, kind)
        sandbox = self.sandbox
        app = self._apps.deployment("karpenter")
        karpenter = KarpenterController(
            sandbox.cluster, sandbox.timers, app, self.resources, sandbox.name
        )
        karpenter.follow(*(self._watch(karpenter_nodes.API, kind) for kind in kinds))
        return self._run(karpenter)

    def external_dns(
        self, owner: str, policy: str = "sync", interval: str = "1s"
    ) -> ExternalDnsController:
        flags = {"provider": "aws", "txt-owner-id": owner, "policy": policy, "interval": interval}
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        app = self._apps.deployment("external-dns", args=arguments)
        return self._run(
            ExternalDnsController(self._admin, self.sandbox.timers, app, self.sandbox.cloud)
        )

    def gateway(self, name: str) -> str:
        """Creates a Gateway with a route. Returns its load balancer's ARN."""
        if not self._has_gateways:
            self._has_gateways = True
            for kind in ("Gateway", "HTTPRoute"):
                self._exits.enter_context(defined(self._admin, GATEWAY_API, kind))
            self.provisioner.follow(self._watch(GATEWAY_API, "Gateway"))
        route = {"parentRefs": [{"name": name}]}
        self._admin.create(self._apps.manifest(GATEWAY_API, "HTTPRoute", name, route))
        spec = {"gatewayClassName": "alb"}
        return self._provisioned(self._apps.manifest(GATEWAY_API, "Gateway", name, spec))

    def service(self, name: str, *, in_git: bool = False) -> str:
        """Creates a LoadBalancer Service. Returns its load balancer's ARN."""
        spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
        manifest = self._apps.manifest("v1", "Service", name, spec)
        if in_git:
            self.gitops.track(manifest)
        return self._provisioned(manifest)

    def ingress(self, name: str) -> str:
        """Creates an `alb` Ingress. Returns its load balancer's ARN."""
        backend = {"service": {"name": name, "port": {"number": 80}}}
        spec = {"ingressClassName": "alb", "defaultBackend": backend}
        return self._provisioned(self._apps.manifest("networking.k8s.io/v1", "Ingress", name, spec))

    def claim(self, name: str, reclaim: str = "Delete") -> str:
        """Creates a PersistentVolumeClaim with its EBS volume. Returns the volume's id."""
        assert self.csi.app.lives
        namespace = self._apps.namespace
        made_for = "kubernetes.io/created-for/pvc"
        tags = {**self._owned, f"{made_for}/namespace": namespace, f"{made_for}/name": name}
        volume_id = self.resources.volume(tags)
        size = {"storage": "8Gi"}
        modes = ["ReadWriteOnce"]
        spec: Json = {
            "capacity": size,
            "accessModes": modes,
            "persistentVolumeReclaimPolicy": reclaim,
            "claimRef": {"namespace": namespace, "name": name},
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": volume_id},
        }
        volume = {"metadata": {"name": volume_id}, "spec": spec}
        self._admin.request("POST", collection("v1", "PersistentVolume"), volume)
        spec = {"accessModes": modes, "resources": {"requests": size}, "volumeName": volume_id}
        self._admin.create(self._apps.manifest("v1", "PersistentVolumeClaim", name, spec))
        return volume_id

    def delete_cluster(self) -> None:
        """Deletes the nodes and then the cluster, as Terraform does.

        EKS deletes the cluster's own security group with it.
        """
        sandbox = self.sandbox
        instances = list(sandbox.groups.instances.values())
        for group in {
            instance.group for instance in instances if instance.group and instance.off_at is None
        }:
            sandbox.cloud.client("autoscaling").delete_auto_scaling_group(
                AutoScalingGroupName=group, ForceDelete=True
            )
        self.resources.delete(self.cluster_group)
        sandbox.eks = None

    def _provisioned(self, manifest: Json) -> str:
        uid = self._admin.create(manifest)["metadata"]["uid"]
        made = self.provisioner.made
        wait_until(lambda: uid in made, f"the load balancer of {manifest['metadata']['name']}")
        return made[uid][0]

    def _on_power(self, instance: Instance, what: str) -> None:
        if what == "off":
            self.resources.delete(self._interfaces.get(instance.id, ""))

    def _watch(self, api_version: str, kind: str) -> Watch:
        watch = Watch(self._admin, collection(api_version, kind), self.sandbox.timers.fail)
        self._exits.callback(watch.close)
        return watch

    def _run(self, operator: OperatorT) -> OperatorT:
        self._exits.callback(operator.stop)
        return operator
