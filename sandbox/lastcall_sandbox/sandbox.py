"""One cluster, its AWS account and lastcall's stack, wired together."""

import base64
import math
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from email.utils import formatdate
from functools import cached_property, partial
from types import TracebackType
from typing import Any, Self

from moto.core.exceptions import ServiceException
from werkzeug import Request

from lastcall.aws.journal import Journal
from lastcall.drain.model.record import Drain
from lastcall.settings import usable_settings
from lastcall_sandbox.aws.account import REGION
from lastcall_sandbox.aws.balancers import Balancers, Pool
from lastcall_sandbox.aws.cloud import Params
from lastcall_sandbox.aws.deployment import DeployedFunction, Deployment
from lastcall_sandbox.aws.functions import Function, InProcess, UnderLambda
from lastcall_sandbox.aws.groups import LAUNCHING, Groups, Instance, LifecycleAction
from lastcall_sandbox.aws.maintenance import ScheduledEvents
from lastcall_sandbox.aws.missing_apis import serve_missing_apis
from lastcall_sandbox.aws.node_groups import NodeGroups
from lastcall_sandbox.aws.refreshes import Refreshes
from lastcall_sandbox.aws.stack import Stack
from lastcall_sandbox.aws.trigger import SqsTrigger
from lastcall_sandbox.cluster.admin import RefusedError
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.cluster import Cluster, empty
from lastcall_sandbox.cluster.descheduler import deschedule
from lastcall_sandbox.cluster.evictions import TRY_LATER, NodeRemoval
from lastcall_sandbox.cluster.karpenter_nodes import POOL_LABEL, KarpenterNodes
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.network import Network
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.serving import serve
from lastcall_sandbox.timing import SandboxClock, Span, Task, Timers, seconds
from lastcall_sandbox.webhook import HostedGate

CLUSTER = "sandbox"
GROUP = "workers"
EKS_HOOK = "Terminate-LC-Hook"
SPOT_NOTICE = 120.0


class Sandbox:
    """A cluster with lastcall installed, and methods that make things happen to its nodes.

    By default it runs in real time, with the function in a process of its own.

    With `fast`, the function runs in this process, only during `run`, and the clock skips over
    every wait. The clock then starts `head_start` in the past, because the control plane keeps real
    time, and a pod that it deleted must not seem overdue.
    """

    def __init__(
        self,
        rig: Rig,
        parameters: Mapping[str, str] | None = None,
        *,
        fast: bool = False,
        head_start: Span = "72h",
        namespace: str | None = None,
    ) -> None:
        self.rig = rig
        self.cloud = rig.cloud
        self.interceptor = rig.cloud.interceptor
        self.clock = SandboxClock(-seconds(head_start) if fast else 0)
        self.lose_events = False
        self.checks_health = True  # Many thousands of targets would take a whole core.
        self.eks_lag = 10.0  # Before EKS starts to drain a node of a managed group.
        self.eks: dict[str, Any] | None = None  # What DescribeCluster says. None: deleted.
        self.node_groups = NodeGroups()
        self._fast = fast
        self._webhook: HostedGate | None = None
        self._gate_endpoint = ""
        self._skipping = threading.Lock()
        self._stopping = threading.Event()
        self._exits = ExitStack()
        with ExitStack() as on_failure:
            on_failure.push(self._exits)
            self._wire({"ClusterName": CLUSTER, **(parameters or {})}, namespace)
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._exits.close()
        if kind is None:
            self._check()

    @property
    def webhook(self) -> HostedGate:
        """lastcall's gate. Raises an error if the stack has no gate."""
        if self._webhook is None:
            raise SandboxError(
                "This sandbox has no gate. Start it with the parameter Gate=private."
            )
        return self._webhook

    def add_group(
        self,
        name: str = GROUP,
        hook_timeout: int | None = 1800,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Creates an Auto Scaling group. With `hook_timeout=None`, it has no lifecycle hook."""
        owned = {f"kubernetes.io/cluster/{self.name}": "owned"}
        self.groups.create(name, owned if tags is None else tags)
        if hook_timeout is not None:
            self.groups.put_hook(name, self.hook, hook_timeout)

    def add_managed_group(self, name: str) -> None:
        """Creates a managed node group, which has EKS's own hook beside lastcall's."""
        self.add_group(name, tags={"eks:cluster-name": self.name, "eks:nodegroup-name": name})
        self.groups.put_hook(name, EKS_HOOK)
        self.node_groups.names.add(name)

    def add_node(self, group: str = GROUP, instance_id: str | None = None) -> Instance:
        """Adds an instance that is in service, and whose Node is ready, at once."""
        if group not in self.cloud.backend("autoscaling").autoscaling_groups:
            self.add_group(group)
        instance = self.groups.add(group, instance_id)
        self._boot(instance)
        return instance

    @cached_property
    def karpenter(self) -> KarpenterNodes:
        return KarpenterNodes(self.cluster, self.timers)

    def add_karpenter_node(
        self, pool: str = "default", labels: Mapping[str, str] | None = None
    ) -> Instance:
        """Adds a node with a NodeClaim. It is in no Auto Scaling group, so it has no hook."""
        tags = {f"kubernetes.io/cluster/{self.name}": "owned", "eks:eks-cluster-name": self.name}
        instance = self.groups.add_loose(tags | {POOL_LABEL: pool})

        def terminate() -> None:
            instance.leaving_at = self.clock.now()
            instance.state.lifecycle_state = "Terminated"
            self.groups.power_off(instance)

        self.network.plug_in(instance.id, instance.node)
        labels = {POOL_LABEL: pool, **(labels or {})}
        self.karpenter.register(instance.node, instance.id, labels, terminate)
        return instance

    def give_security_group(self, *instances: Instance) -> None:
        """Puts these nodes, and no others, into a security group with a rule for the balancers."""
        ec2 = self.cloud.client("ec2")
        group = ec2.create_security_group(
            GroupName=instances[0].id, Description="Nodes", VpcId=self.cloud.vpc_id
        )["GroupId"]
        for instance in instances:
            ec2.modify_instance_attribute(InstanceId=instance.id, Groups=[group])
            self.cluster.controller.security_groups[instance.id] = group

    def launch_node(self, boots_in: float, group: str = GROUP) -> Instance:
        """Raises the group's desired capacity. The instance is `Pending` until its Node joins."""
        instance = self.groups.add(group)
        instance.state.lifecycle_state = "Pending"

        def join() -> None:
            instance.state.lifecycle_state = "InService"
            self._boot(instance)

        self.timers.after(boots_in, join)
        return instance

    def held_nodes(self) -> list[str]:
        """Returns the names of the nodes whose instances are in Terminating:Wait."""
        instances = self.groups.instances.values()
        return [
            instance.node
            for instance in instances
            if instance.state.lifecycle_state == "Terminating:Wait"
        ]

    def add_balancer(
        self,
        name: str,
        kind: str = "nlb",
        *,
        port: int = 30080,
        delay: Span = "300s",
        nlb_lag: Span = "120s",
        members: list[Instance] | None = None,
    ) -> Pool:
        """Creates a target group of instances, or a Classic load balancer.

        The load balancer controller keeps its targets up to date, unless `members` lists them.
        """
        tags = {"elbv2.k8s.aws/cluster": self.name} if members is None else {}
        pool = self.balancers.create(name, kind, port, seconds(delay), tags)
        pool.nlb_lag = seconds(nlb_lag) if kind == "nlb" else 0.0
        if members is None:
            self.cluster.controller.manage(pool)
        for instance in members or []:
            pool.register(instance.id, port, healthy=True)
        return pool

    def add_ip_balancer(
        self, app: App, kind: str = "nlb", *, delay: Span = "300s", nlb_lag: Span = "120s"
    ) -> Pool:
        """Creates a target group of the app's ready pods, through a TargetGroupBinding."""
        tags = {"elbv2.k8s.aws/cluster": self.name}
        pool_kind = "ip" if kind == "nlb" else "alb-ip"
        pool = self.balancers.create(app.name, pool_kind, 8080, seconds(delay), tags)
        pool.nlb_lag = seconds(nlb_lag) if kind == "nlb" else 0.0
        self.cluster.ip_controller.bind(pool, app)
        return pool

    def interrupt(self, instance: Instance) -> None:
        """Sends a Spot interruption warning, and stops the instance two minutes later."""
        detail = {"instance-id": instance.id, "instance-action": "terminate"}
        self.stack.publish(
            self.stack.event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)
        )
        self.timers.after(SPOT_NOTICE, lambda: self.groups.power_off(instance))

    def kubectl_drain(
        self,
        instance: Instance,
        then: Task | None = None,
        *,
        selector: str = "",
        timeout: Span = math.inf,
        grace_period: int | None = None,
    ) -> NodeRemoval:
        """Starts `kubectl drain`, and calls `then` if it succeeds.

        The other arguments are --pod-selector, --timeout and --grace-period.
        """
        return self.cluster.drainers.drain_as_kubectl(
            instance.node,
            then,
            selector=selector,
            timeout=seconds(timeout),
            grace_period=grace_period,
        )

    def drain_once(self, instance: Instance) -> NodeRemoval:
        """Drains as Ansible's k8s_drain does: cordons, and fails at the first refusal."""
        return self.cluster.drainers.drain_once(instance.node)

    def deschedule(
        self, instance: Instance, *, limit: int | None = None, every: Span = "2m", rounds: int = 1
    ) -> NodeRemoval:
        """Evicts up to `limit` pods in each round with no cordon, as the descheduler does."""
        return deschedule(self.cluster.evictions, instance.node, limit, seconds(every), rounds)

    def upgrade(self, instance: Instance, *, force: bool = False) -> NodeRemoval:
        """Starts to replace one node of a managed node group, as an EKS upgrade does."""
        terminate = partial(self._terminate_once, instance)
        begin = partial(self.cluster.drainers.upgrade, instance.node, terminate, force=force)
        return self.node_groups.upgrade(instance.group, begin, lambda: instance.off_at is not None)

    def scale_down(self, instance: Instance, *, again_after: Span | None = None) -> NodeRemoval:
        """Starts cluster-autoscaler's removal of the node.

        If the autoscaler gives up, it picks the node again after `again_after`.
        """
        again = None if again_after is None else seconds(again_after)
        terminate = partial(self._terminate_once, instance)
        return self.cluster.autoscaler.remove(instance.node, terminate, again)

    def disrupt(
        self,
        instance: Instance,
        grace: Span | None = None,
        *,
        replacement_time: Span = 0,
        taints_late: bool = False,
    ) -> NodeRemoval:
        """Starts Karpenter's removal of the node, which can be called off in `replacement_time`.

        With `taints_late`, as on expiry or an interruption, the taint follows the Node's deletion.
        """
        limit = None if grace is None else seconds(grace)
        return self.karpenter.disrupt(
            instance.node, limit, seconds(replacement_time), taints_late=taints_late
        )

    def add_launch_hook(self, group: str = GROUP) -> None:
        self.groups.put_hook(group, f"{self.hook}-launch", 180, LAUNCHING)

    def announce_maintenance(
        self,
        instance: Instance,
        code: str = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED",
        starts_in: Span | None = None,
        lasts: Span | None = None,
        status: str = "upcoming",
    ) -> None:
        """Schedules EC2 maintenance, and sends its AWS Health event.

        A second call with the same instance and code updates the event.
        """
        detail: dict[str, Any] = {
            "eventArn": f"arn:aws:health:{REGION}::event/EC2/{code}/{code}_{instance.id}",
            "service": "EC2",
            "eventTypeCode": code,
            "eventTypeCategory": "scheduledChange",
            "statusCode": status,
            "affectedEntities": [{"entityValue": instance.id}],
        }
        start = None if starts_in is None else self.clock.now() + seconds(starts_in)
        end = None if start is None or lasts is None else start + seconds(lasts)
        times = {"startTime": start, "endTime": end}
        detail |= {key: formatdate(at, usegmt=True) for key, at in times.items() if at}
        if status == "closed":
            self.maintenance.cancel(instance.id, code)
        else:
            self.maintenance.schedule(instance.id, code, start, end)
        if not self.lose_events:
            self.stack.publish(self.stack.event("aws.health", "AWS Health Event", detail))

    def recommend_rebalance(self, instance: Instance) -> None:
        kind = "EC2 Instance Rebalance Recommendation"
        self.stack.publish(self.stack.event("aws.ec2", kind, {"instance-id": instance.id}))

    def reboot(self, instance: Instance, down_for: Span = "60s") -> None:
        """Reboots the instance. Its Auto Scaling group does not notice."""
        self._shut_down(instance, keep_node=True)
        self.timers.after(seconds(down_for), lambda: self._boot(instance))

    def start_again(self, instance: Instance) -> None:
        """Starts a stopped instance that its group has not replaced."""
        with self.cloud.lock:
            state = instance.state.instance._state
            instance.off_at = None
            state.name = "running"
            state.code = 16
        self._boot(instance)

    def hook_event(self, action: LifecycleAction) -> dict[str, Any]:
        """Returns the EventBridge event that announces the lifecycle action."""
        verb = "launch" if action.transition == LAUNCHING else "terminate"
        kind = f"EC2 Instance-{verb} Lifecycle Action"
        return self.stack.event("aws.autoscaling", kind, action.fields())

    def grant(self, deployment: Deployment) -> None:
        """Gives the running function this deployment's rights, in AWS and in the cluster."""
        self.rig.control_plane.authenticator.groups = deployment.kubernetes_groups
        self.interceptor.allows = deployment.role.allows

    def serve(self, deployment: Deployment) -> None:
        """Runs this deployment's main function from now on."""
        earlier = self.function
        earlier.stop()
        self._connect(deployment)
        self.function.listeners = earlier.listeners

    def serve_gate(self, deployed: DeployedFunction | None) -> bool:
        """Runs this gate from now on, in place of any other. Returns False for None."""
        authenticator = self.rig.control_plane.authenticator
        authenticator.gate_groups = deployed.kubernetes_groups if deployed else None
        if self._webhook is not None:
            self._webhook.close()
        if deployed is not None:
            self.interceptor.allows_gate = deployed.role.allows
            template = self.stack.template
            admin = self.cluster.admin
            self._webhook = HostedGate(
                deployed, template, self.cloud, self.clock, admin, fast=self._fast
            )
            self._exits.callback(self._webhook.close)
        return deployed is not None

    def gate_endpoint(self) -> str:
        """Returns the loopback address at which API Gateway takes the gate's calls."""
        if not self._gate_endpoint:
            app = Request.application(lambda request: self.webhook.answer(request))
            address = self._exits.enter_context(serve(app, self.rig.control_plane.ca_file))
            self._gate_endpoint = f"https://{address}"
        return self._gate_endpoint

    def start_trigger(self) -> None:
        """Has the queue invoke the function from now on. The sandbox must run in real time."""
        self.repeat(self.trigger.deliver, 0.02)
        self._exits.callback(self.function.stop)  # First, so as not to wait for an invocation.
        self._exits.callback(self._stopping.set)

    def run(self, until: Callable[[], object], limit: Span = "10m", what: str = "") -> None:
        """Lets time pass until the condition holds. Raises an error about `what` after `limit`."""
        end = self.clock.now() + seconds(limit)
        while not until():
            self._check()
            if self.clock.now() > end:
                blockers = [
                    blocker.text for drain in self.open_drains() for blocker in drain.blockers[:3]
                ]
                raise SandboxError(
                    f"{what or 'The expected change'} did not happen within {limit}. "
                    f"lastcall is waiting for: {blockers}"
                )
            self._step(end + 0.01)

    def run_for(self, span: Span) -> None:
        end = self.clock.now() + seconds(span)
        while self.clock.now() < end:
            self._check()
            self._step(end)

    def open_drains(self) -> list[Drain]:
        return self.journal.read_open().drains

    def finished_drains(self) -> list[Drain]:
        return list(self.journal.read_finished())

    def _wire(self, parameters: Mapping[str, str], namespace: str | None) -> None:
        exits = self._exits
        plane = self.rig.control_plane
        clock = self.clock
        cloud = self.cloud
        cloud.reset(clock)
        endpoint = "" if parameters.get("Gate", "false") == "false" else self.gate_endpoint()
        self.stack = Stack(cloud, clock, "lastcall", parameters, endpoint)
        self.name = plane.authenticator.cluster = parameters["ClusterName"]
        self.hook = self.stack.template.parameters["HookName"]
        self.grant(self.stack)
        self.eks = {
            "name": self.name,
            "status": "ACTIVE",
            "endpoint": plane.url,
            "certificateAuthority": {"data": base64.b64encode(plane.ca_file.read_bytes()).decode()},
            "accessConfig": {"authenticationMode": "API_AND_CONFIG_MAP"},
        }
        serve_missing_apis(cloud, lambda: self.eks, self.gate_endpoint)
        cloud.answer("eks", "DescribeCluster", self._describe_cluster)
        cloud.answer("eks", "DescribeNodegroup", self._describe_node_group)
        cloud.answer("eks", "ListClusters", lambda _: {"clusters": [self.name] if self.eks else []})

        self.timers = Timers(clock)
        exits.callback(self.timers.close)
        self.cluster = cluster = self._start_cluster(namespace)
        self.apps = cluster.apps
        self.network = Network(clock, cluster.kubelet, cluster.services, cluster.slices)
        self.network.is_blocked = cluster.controller.is_blocked
        self.balancers = Balancers(cloud, clock)
        self.groups = Groups(cloud, clock, self.timers, self.balancers)
        self.groups.listeners.append(self._on_power)
        self.groups.on_action = self._on_action
        self.maintenance = ScheduledEvents(lambda key: self.groups.instances[key].off_at is None)
        cloud.answer("ec2", "DescribeInstanceStatus", self.maintenance.describe)
        self.refreshes = Refreshes(cloud, clock, self.timers, self.groups, self._on_refresh)

        self._connect(self.stack)
        if self.serve_gate(self.stack.gate_function):
            self.webhook.install(exits)
        exits.callback(self._stop_stand_ins)
        self.timers.after(self.stack.tick_interval, self._tick)
        if self._fast:
            clock.skip_with = self._skip_to
        else:
            self.repeat(self._check_health, 0.2)

    def _start_cluster(self, namespace: str | None) -> Cluster:
        admin = self.rig.control_plane.admin
        empty(admin)
        return Cluster(self._exits, admin, self.clock, self.timers, namespace)

    def _connect(self, deployment: Deployment) -> None:
        runner = InProcess if self._fast else UnderLambda
        self.function: Function = runner(deployment, self.clock, self.cloud)
        self.interceptor.stand_ins["lambda:InvokeFunction"] = self.function.answer_invoke
        self.trigger = SqsTrigger(self.cloud, self.clock, deployment, self.function)
        if settings := usable_settings(deployment.variables)[0]:
            self.journal = Journal(self.cloud.admin, settings)

    def _stop_stand_ins(self) -> None:
        self.function.stop()
        self.timers.close()
        self.cluster.kubelet.listeners.clear()
        self.network.close()

    def repeat(self, task: Callable[[], object], pause: float) -> None:
        """Runs `task` repeatedly in a thread, and pauses whenever it returns a false value."""

        def loop() -> None:
            while not self._stopping.is_set():
                try:
                    if not task():
                        self._stopping.wait(pause)
                except Exception as error:
                    self.timers.fail(error)
                    self._stopping.wait(1)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self._exits.callback(thread.join)
        self._exits.callback(self._stopping.set)

    def _check(self) -> None:
        if self.timers.error is not None:
            raise SandboxError(
                f"A simulated component failed: {self.timers.error!r}"
            ) from self.timers.error

    def _check_health(self) -> None:
        if self.checks_health:
            self.balancers.check_health(self.network.passes_health_check)

    def _step(self, end: float) -> None:
        if not self._fast:
            self.clock.sleep(0.05)
        elif not self.trigger.deliver():
            self._skip_to(min(end, self.clock.now() + 30), first_timer_only=True)

    def _skip_to(self, moment: float, *, first_timer_only: bool = False) -> None:
        """Moves the clock forward, and stops at each timer so that it runs at its own time."""
        with self._skipping:
            while True:
                worked = self._settle()
                if self.clock.now() >= moment or (worked and first_timer_only):
                    return
                self.clock.jump_to(min(moment, self.timers.next_due()))
                if first_timer_only:
                    moment = self.clock.now()

    def _settle(self) -> bool:
        """Runs the timers that are due, and lets the cluster react. Returns whether any ran."""
        self.cluster.catch_up()
        worked = False
        while self.timers.finish_due():
            worked = True
            self.cluster.catch_up()
        self._check_health()
        return worked

    def _tick(self) -> None:
        self.timers.after(self.stack.tick_interval, self._tick)
        self.stack.tick()

    def _describe_cluster(self, params: Params) -> object:
        if self.eks is None or params["name"] != self.name:
            raise ServiceException(
                "ResourceNotFoundException", f"No cluster found: {params['name']}"
            )
        return {"cluster": self.eks}

    def _describe_node_group(self, params: Params) -> object:
        self._describe_cluster(params)
        name = params["nodegroupName"]
        if name not in self.node_groups.names:
            raise ServiceException("ResourceNotFoundException", f"No node group found: {name}")
        return {"nodegroup": {"nodegroupName": name, "status": self.node_groups.status(name)}}

    def _terminate_once(self, instance: Instance) -> None:
        if instance.leaving_at is None:
            self.groups.terminate(instance)

    def _boot(self, instance: Instance) -> None:
        self.network.plug_in(instance.id, instance.node)
        self.cluster.join(instance.node, instance.id)

    def _on_power(self, instance: Instance, what: str) -> None:
        if what == "on":
            self.timers.after(0, lambda: self._boot(instance))
            return
        state = instance.state.lifecycle_state
        if not state.startswith("ReplacingRoot"):  # A new root volume keeps the instance's host.
            self.maintenance.complete(instance.id)
        self._shut_down(instance, keep_node=state.startswith(("Warmed:Pending", "ReplacingRoot")))

    def _shut_down(self, instance: Instance, *, keep_node: bool) -> None:
        def forget() -> None:
            if instance.node not in self.cluster.kubelet.silent:
                return
            if not instance.group and not keep_node:
                self.karpenter.release(instance.node)
            try:
                self.cluster.forget(instance.node, keep_node=keep_node)
            except RefusedError as error:
                if error.status != TRY_LATER:
                    raise
                self.timers.after(5, forget)  # The cloud controller's next round.

        self.network.unplug(instance.id)
        self.cluster.kubelet.power_off(instance.node)
        self.timers.after(3, forget)

    def _on_refresh(self, kind: str, detail: Mapping[str, str]) -> None:
        if not self.lose_events:
            self.stack.publish(self.stack.event("aws.autoscaling", kind, detail))

    def _on_action(self, action: LifecycleAction) -> None:
        if not self.lose_events:
            self.stack.publish(self.hook_event(action))
        if action.hook == EKS_HOOK:
            node = self.groups.instances[action.instance_id].node

            def let_go() -> None:
                self.groups.close(action, "CONTINUE", by="api")

            self.timers.after(
                self.eks_lag, lambda: self.cluster.drainers.drain_as_eks(node, let_go)
            )
