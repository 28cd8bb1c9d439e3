"""Creates what a drill needs, waits until it works, and removes it all again.

A drill creates a namespace with the canary's workloads and their NLBs. It may also add a second
lifecycle hook, or cordon a node. All of these can be found again without the process that made
them, so `lastcall drill --clean-up` works after a crash.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import time

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.errors import ConflictError, LastcallError, ThrottledError, UnreachableError
from lastcall.kube.client import Kube, path
from lastcall.kube.nodes import NODES
from lastcall.kube.objects import delete_if_there, patch_if_there
from lastcall.kube.pod_manifests import parse_pod
from lastcall.settings import Settings
from lastcall.type_aliases import Json
from lastcall_cli.aws import hooks, network
from lastcall_cli.drill.canary import IP, LABEL, LOCAL, NAMESPACE, PORT, Canary
from lastcall_cli.drill.measures import send_request
from lastcall_cli.waiting import polls

_NAMESPACE = path("/api/v1/namespaces", NAMESPACE)
_PODS = f"{_NAMESPACE}/pods"
_SERVICES = f"{_NAMESPACE}/services"
_CORDONED = "lastcall/drill-cordoned"  # On the namespace, so that --clean-up finds the node.
_WAIT_MINUTES = 15  # A new NLB takes about five minutes to answer.
_MOST_PLACEMENTS = 4
_ANSWERS_IN_A_ROW = 10
_CANNOT_START = ("ImagePullBackOff", "InvalidImageName", "CrashLoopBackOff")


class NamespaceTakenError(LastcallError):
    """The drill's namespace existed before this drill began, so this drill must not remove it."""


@dataclass
class CanaryBalancer:
    """One test workload's NLB, and that workload's pod on the node that will leave."""

    workload: str
    target: str  # What the NLB lists for the leaving node: its instance ID, or the pod's address.
    pod: str = ""
    url: str = ""
    target_group: str = ""
    misplaced_pods: int = 0


@dataclass
class DrillResources:
    """Creates and removes a drill's objects in Kubernetes and AWS."""

    aws: Aws
    kube: Kube
    settings: Settings

    @property
    def second_hook(self) -> str:
        """The name of the lifecycle hook that a drill adds beside lastcall's."""
        return f"{self.settings.hook_name[:249]}-drill"

    def refuse_leftovers(self) -> None:
        """Raises if the drill's namespace exists already."""
        if self._namespace():
            raise NamespaceTakenError(
                f"Namespace {NAMESPACE} exists already, so another drill is running or has "
                "crashed. Once no drill is running, remove it with `lastcall drill --clean-up`."
            )

    def build(self, canary: Canary) -> None:
        """Creates the drill's namespace, with the canary's workloads and Services."""
        create = partial(self.kube.request, "POST")
        try:
            create(
                "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": {LABEL: "true"}}}
            )
        except ConflictError as error:
            raise NamespaceTakenError(
                f"Another drill has just created namespace {NAMESPACE}. Wait until it has ended."
            ) from error
        for workload in canary.workloads:
            controller = canary.controller_of(workload)
            create(
                f"/apis/apps/v1/namespaces/{NAMESPACE}/{controller['kind'].lower()}s", controller
            )
            create(_SERVICES, canary.service_of(workload))

    def wait_until_it_serves(self, canary: Canary, instance_id: str) -> list[CanaryBalancer]:
        """Waits until each test workload answers through its NLB, from the node that will leave."""
        balancers = [CanaryBalancer(workload, instance_id) for workload in canary.workloads]
        place_pod = partial(self._place_pod, canary.nodes[0].name)
        for step in (place_pod, self._find_balancer, self._check_targets, _check_answers):
            for balancer in balancers:
                self._wait_for(partial(step, balancer))
        return balancers

    def set_cordon(self, node: str, *, cordoned: bool) -> bool:
        """Cordons or uncordons a node. Returns False if the node no longer exists."""
        return patch_if_there(self.kube, path(NODES, node), {"spec": {"unschedulable": cordoned}})

    def note_cordon(self, node: str | None) -> None:
        """Notes on the drill's namespace which node `remove` must uncordon. None means no node."""
        self.kube.request("PATCH", _NAMESPACE, {"metadata": {"annotations": {_CORDONED: node}}})

    def remove(self) -> list[str]:
        """Removes whatever any drill has made, and returns a description of each thing removed."""
        try:
            removed = self._remove_hooks()
        except LastcallError:
            self._remove_namespace()  # The NLBs cost money, so they are removed all the same.
            raise
        return removed + self._remove_namespace()

    def _remove_hooks(self) -> list[str]:
        removed = []
        for group in AutoScaling(self.aws).groups_of(self.settings.cluster_name):
            if self.second_hook in AutoScaling(self.aws).hooks(group):
                hooks.delete_hook(self.aws, group, self.second_hook)
                removed.append(f"hook {self.second_hook} of group {group}")
        return removed

    def _remove_namespace(self) -> list[str]:
        """Uncordons the drill's node, deletes its namespace, and waits until its NLBs are gone."""
        self.kube.begin_pass(None)  # Forgets an outage, which may be what ended the drill.
        if not (metadata := self._namespace()):
            return []
        removed = []
        node = metadata.get("annotations", {}).get(_CORDONED)
        if node and self.set_cordon(node, cordoned=False):  # That calls the node's drain off.
            self.note_cordon(None)
            removed.append(f"the cordon of {node}")
        hosts = {_address_of(service)[0] for service in self.kube.list(_SERVICES)}
        delete_if_there(self.kube, _NAMESPACE)

        def still_there() -> str:
            if self._namespace():
                return (
                    f"namespace {NAMESPACE} to be deleted. "
                    f"To see why, run: kubectl describe namespace {NAMESPACE}"
                )
            arns = [
                arn for host, arn in network.balancers_by_host(self.aws).items() if host in hosts
            ]
            return f"the deletion of load balancer {' and '.join(arns)}" if arns else ""

        self._wait_for(still_there)
        return [*removed, f"namespace {NAMESPACE} with its load balancers"]

    def _namespace(self) -> Json | None:
        """The metadata of the drill's namespace, or None. Raises if no drill made the namespace."""
        namespace = self.kube.get(_NAMESPACE)
        if namespace and LABEL not in namespace["metadata"].get("labels", {}):
            raise NamespaceTakenError(
                f"Namespace {NAMESPACE} was not made by a drill, so the drill leaves it alone and "
                "cannot run."
            )
        return namespace and namespace["metadata"]

    def _wait_for(self, find_missing: Callable[[], str]) -> None:
        """Polls until `find_missing` returns an empty string. Raises after 15 minutes."""
        for _ in polls(time() + _WAIT_MINUTES * 60, interval=0.3):
            self.kube.begin_pass(None)  # Forgets an outage, so that a wait can outlast one.
            try:
                if not (missing := find_missing()):
                    return
            except (ThrottledError, UnreachableError) as error:
                missing = f"an answer ({error})"
        raise LastcallError(f"Gave up after waiting {_WAIT_MINUTES} minutes for {missing}.")

    def _place_pod(self, node: str, balancer: CanaryBalancer) -> str:
        """Gets a ready pod of a test workload onto the node. Returns what is still missing.

        A Deployment's pod that is scheduled elsewhere is deleted, so the scheduler tries again.
        """
        workload = balancer.workload
        for manifest in self.kube.list(_PODS, labelSelector=f"{LABEL}={workload}"):
            pod = parse_pod(manifest)
            if pod.kill_at:
                continue
            if pod.node == node:
                _raise_if_it_cannot_start(manifest)
                if pod.ready and not pod.is_gated:
                    balancer.pod = pod.name
                    if workload == IP:
                        balancer.target = pod.addresses[0]
                    return ""
            elif pod.node and workload != LOCAL:
                balancer.misplaced_pods += 1
                if balancer.misplaced_pods >= _MOST_PLACEMENTS:
                    raise LastcallError(
                        f"The scheduler does not put the drill's test pod on {node}, which may be "
                        "full. Name another node with --node."
                    )
                delete_if_there(self.kube, path(_PODS, pod.name))
        return (
            f"a ready pod of test workload {workload} on {node}. "
            f"To see why, run: kubectl -n {NAMESPACE} get events"
        )

    def _find_balancer(self, balancer: CanaryBalancer) -> str:
        """Notes the URL and the target group of a workload's NLB. Returns what is still missing."""
        name = balancer.workload
        host, address = _address_of(self.kube.request("GET", path(_SERVICES, name)))
        balancer.url = f"http://{address or host}:{PORT}/"
        if arn := host and network.balancers_by_host(self.aws).get(host):
            balancer.target_group = network.first_target_group(self.aws, arn)
        if balancer.target_group:
            return ""
        return (
            f"the NLB of test workload {name}. "
            f"To see why, run: kubectl -n {NAMESPACE} describe service {name}"
        )

    def _check_targets(self, balancer: CanaryBalancer) -> str:
        """Returns what is missing until the leaving node is a healthy target of the NLB."""
        states = network.target_states(self.aws, balancer.target_group)
        state = states.get(balancer.target, "not registered")
        if state == "healthy" and "initial" not in states.values():
            return ""
        return f"the NLB targets of {balancer.workload} to be healthy. {balancer.target} is {state}"


def _check_answers(balancer: CanaryBalancer) -> str:
    """Returns what is missing until ten requests in a row succeed, one on the leaving node."""
    bodies = []
    for _ in range(_ANSWERS_IN_A_ROW):
        answer = send_request(balancer.url)
        if answer.error:
            return (
                f"an answer from {balancer.url} ({answer.error}). This machine must be able to "
                "reach that port. If it is inside the VPC, pass --internal"
            )
        bodies.append(answer.body)
    return "" if balancer.pod in bodies else f"an answer from pod {balancer.pod} at {balancer.url}"


def _raise_if_it_cannot_start(pod: Json) -> None:
    for container in pod["status"].get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _CANNOT_START:
            raise LastcallError(
                f"The drill's test pod cannot start: {waiting['reason']}, "
                f"{waiting.get('message', '')}. "
                "With --image, name a copy of busybox that the nodes can pull."
            )


def _address_of(service: Json) -> tuple[str, str]:
    """The host name and the IP address of a Service's load balancer. Either may be empty."""
    ingress = (service["status"].get("loadBalancer", {}).get("ingress") or [{}])[0]
    return ingress.get("hostname", "").lower(), ingress.get("ip", "")
