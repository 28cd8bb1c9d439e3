"""Puts the canary on the cluster, waits until its balancers work, and removes it all again."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.errors import ConflictError, LastcallError
from lastcall.kube import nodes
from lastcall.kube.client import Json, Kube, path
from lastcall.kube.objects import delete_if_there
from lastcall.settings import Settings
from lastcall_cli.aws import hooks, nlbs
from lastcall_cli.drill.canary import LABEL, NAMESPACE, PORT, Canary, CanaryWorkload
from lastcall_cli.drill.traffic import get
from lastcall_cli.drill.waiting import wait_for

_NAMESPACE = path("/api/v1/namespaces", NAMESPACE)
_PODS, _SERVICES = f"{_NAMESPACE}/pods", f"{_NAMESPACE}/services"
_CORDONED = "lastcall/drill-cordoned"  # On the namespace, so that --clean-up finds the node.
_PATIENCE = 900.0  # A new NLB takes about five minutes to answer.
_PLACEMENTS = 4
_ANSWERS_IN_A_ROW = 10
_CANNOT_START = ("ImagePullBackOff", "InvalidImageName", "CrashLoopBackOff")


class LeftoverError(LastcallError):
    """The namespace was there before, so it is not this drill's to remove."""


@dataclass
class CanaryBalancer:
    """One workload's balancer, and its pod on the node that will leave."""

    workload: CanaryWorkload
    pod: str = ""
    pod_address: str = ""
    url: str = ""
    target_group: str = ""


def second_hook(settings: Settings) -> str:
    return f"{settings.hook_name[:249]}-drill"


@dataclass
class DrillResources:
    aws: Aws
    kube: Kube
    settings: Settings
    _misplaced: Counter[str] = field(default_factory=Counter)

    def refuse_leftovers(self) -> None:
        if self._is_there():
            raise LeftoverError(
                f"Namespace {NAMESPACE} is there, from a drill that runs or that crashed. Once "
                "none runs, remove it with `lastcall drill --clean-up`."
            )

    def build(self, canary: Canary) -> None:
        try:
            namespace = {"metadata": {"name": NAMESPACE, "labels": {LABEL: "true"}}}
            self.kube.request("POST", "/api/v1/namespaces", namespace)
        except ConflictError as error:
            raise LeftoverError(f"Another drill has just made namespace {NAMESPACE}.") from error
        for workload in canary.workloads:
            controller = canary.controller_of(workload)
            kinds = f"{controller['kind'].lower()}s"
            self.kube.request("POST", f"/apis/apps/v1/namespaces/{NAMESPACE}/{kinds}", controller)
            self.kube.request("POST", _SERVICES, canary.service_of(workload))

    def wait_until_it_serves(self, canary: Canary, instance_id: str) -> list[CanaryBalancer]:
        balancers = [CanaryBalancer(workload) for workload in canary.workloads]
        for step in (
            lambda balancer: self._place_pod(balancer, canary.node),
            self._find_balancer,
            lambda balancer: self._missing_target(balancer, instance_id),
            _missing_answers,
        ):
            for balancer in balancers:
                self._wait_for(partial(step, balancer))
        return balancers

    def cordon(self, node: str) -> None:
        """Until `remove`, which uncordons it and so calls its drain off."""
        self._note_cordon(node)
        nodes.patch_node(self.kube, node, {"spec": {"unschedulable": True}})

    def leave_cordoned(self) -> None:
        self._note_cordon(None)

    def remove(self) -> list[str]:
        """Removes whatever any drill made. Returns what there was."""
        removed, failure = [], None
        try:
            removed += self._remove_hooks()
        except LastcallError as error:  # The balancers cost money, so go on.
            failure = error
        self.kube.begin_pass(None)  # An outage may be what ended the drill.
        if self._is_there():
            removed += self._uncordon()
            hosts = {
                _ingress(service).get("hostname", "").lower()
                for service in self.kube.list(_SERVICES)
            }
            delete_if_there(self.kube, _NAMESPACE)
            what = f"namespace {NAMESPACE} to go. See why: kubectl describe namespace {NAMESPACE}"
            self._wait_for(lambda: what if self._is_there() else "")
            self._wait_for(lambda: self._left_of(hosts))
            removed.append(f"namespace {NAMESPACE} with its load balancers")
        if failure is not None:
            raise failure
        return removed

    def _wait_for(self, attempt: Callable[[], str]) -> None:
        def afresh() -> str:
            self.kube.begin_pass(None)  # Forgets an outage, so that a wait can outlast one.
            return attempt()

        wait_for(afresh, _PATIENCE)

    def _note_cordon(self, node: str | None) -> None:
        self.kube.request("PATCH", _NAMESPACE, {"metadata": {"annotations": {_CORDONED: node}}})

    def _uncordon(self) -> list[str]:
        namespace = self.kube.get(_NAMESPACE) or {"metadata": {}}
        node = namespace["metadata"].get("annotations", {}).get(_CORDONED)
        if node is None or nodes.get_node(self.kube, node) is None:
            return []
        nodes.patch_node(self.kube, node, {"spec": {"unschedulable": None}})
        self._note_cordon(None)
        return [f"the cordon of {node}"]

    def _remove_hooks(self) -> list[str]:
        name, groups = second_hook(self.settings), AutoScaling(self.aws).groups_of
        hooked = [
            group
            for group in groups(self.settings.cluster_name)
            if name in hooks.hooks_on(self.aws, group)
        ]
        for group in hooked:
            hooks.delete_hook(self.aws, group, name)
        return [f"hook {name} of group {group}" for group in hooked]

    def _left_of(self, hosts: set[str]) -> str:
        left = [arn for host, arn in nlbs.balancers_by_host(self.aws).items() if host in hosts]
        return f"the deletion of load balancer {' and '.join(left)}" if left else ""

    def _is_there(self) -> bool:
        found = self.kube.get(_NAMESPACE)
        if found is not None and LABEL not in found["metadata"].get("labels", {}):
            raise LeftoverError(
                f"Namespace {NAMESPACE} was not made by a drill, and is left alone."
            )
        return found is not None

    def _place_pod(self, balancer: CanaryBalancer, node: str) -> str:
        """Gets a ready pod onto the node, and notes it. Returns what is still missing."""
        name = balancer.workload.name
        pods = self.kube.list(_PODS, labelSelector=f"{LABEL}={name}")
        for pod in (pod for pod in pods if "deletionTimestamp" not in pod["metadata"]):
            home, status = pod["spec"].get("nodeName"), pod["status"]
            if home == node:
                _check_start(pod)
            if home == node and _is_ready(pod):
                balancer.pod, balancer.pod_address = pod["metadata"]["name"], status["podIP"]
                return ""
            if home not in (None, node) and not balancer.workload.is_witness:
                self._place_again(pod, name, node)
        return f"a ready pod of {name} on {node}. See why: kubectl -n {NAMESPACE} get events"

    def _place_again(self, pod: Json, name: str, node: str) -> None:
        """Deletes a pod that was put on another node, so that the scheduler tries again.

        It may only prefer the node, or its successor could go nowhere.
        """
        self._misplaced[name] += 1
        if self._misplaced[name] >= _PLACEMENTS:
            raise LastcallError(
                f"The scheduler keeps the canary off {node}, which may be full. Try another --node."
            )
        delete_if_there(self.kube, path(_PODS, pod["metadata"]["name"]))

    def _find_balancer(self, balancer: CanaryBalancer) -> str:
        """Notes the balancer's address and target group. Returns what is still missing."""
        name = balancer.workload.name
        ingress = _ingress(self.kube.request("GET", path(_SERVICES, name)))
        host = ingress.get("hostname", "").lower()
        arn = nlbs.balancers_by_host(self.aws).get(host) if host else None
        balancer.target_group = (arn and nlbs.first_target_group(self.aws, arn)) or ""
        balancer.url = f"http://{ingress.get('ip') or host}:{PORT}/"
        if balancer.target_group:
            return ""
        return f"the NLB of {name}. See why: kubectl -n {NAMESPACE} describe service {name}"

    def _missing_target(self, balancer: CanaryBalancer, instance_id: str) -> str:
        states, target = (
            nlbs.target_states(self.aws, balancer.target_group),
            target_of(balancer, instance_id),
        )
        if states.get(target) == "healthy" and "initial" not in states.values():
            return ""
        state = states.get(target, "not registered")
        return f"the targets of {balancer.workload.name} to be healthy. {target} is {state}"


def target_of(balancer: CanaryBalancer, instance_id: str) -> str:
    return balancer.pod_address if balancer.workload.target_type == "ip" else instance_id


def _missing_answers(balancer: CanaryBalancer) -> str:
    answers = []
    for _ in range(_ANSWERS_IN_A_ROW):
        answer = get(balancer.url)
        if answer.error:
            return (
                f"an answer from {balancer.url} ({answer.error}). This machine must reach that "
                "port. From inside the VPC, pass --internal"
            )
        answers.append(answer.body)
    return "" if balancer.pod in answers else f"an answer from pod {balancer.pod} at {balancer.url}"


def _check_start(pod: Json) -> None:
    """Raises if the pod cannot start, however long we wait."""
    for container in pod["status"].get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _CANNOT_START:
            raise LastcallError(
                f"The canary cannot start: {waiting['reason']}, {waiting.get('message', '')}. "
                "Name a copy of busybox that the nodes can pull with --image."
            )


def _is_ready(pod: Json) -> bool:
    conditions = {
        condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])
    }
    return conditions.get("Ready") == "True"


def _ingress(service: Json) -> Json:
    return dict(next(iter(service["status"].get("loadBalancer", {}).get("ingress", [])), {}))
