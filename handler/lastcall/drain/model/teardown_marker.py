"""The ConfigMap with which `lastcall teardown` says that the cluster is being deleted.

While this marker is in force, drains overrule PodDisruptionBudgets, and keep the controllers that
must still release cloud resources.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from lastcall.clock import format_time, parse_time
from lastcall.durations import DAY
from lastcall.label_selectors import Selector, parse_selector

if TYPE_CHECKING:
    from lastcall.drain.model.observed import Pod

FORMAT = "1"
ROLE_LABEL = "lastcall/teardown"  # On a pod: `wait` registers it, and `keep` keeps it running.
DONE_LABEL = "lastcall/teardown-done"  # Acknowledges, with the marker's id.
BALANCER_CONTROLLERS = ("aws-load-balancer-controller", "aws-alb-ingress-controller")
KARPENTER = ("karpenter",)
EXTERNAL_DNS = ("external-dns",)

_CONTROLLERS = (
    *(*BALANCER_CONTROLLERS, *KARPENTER, *EXTERNAL_DNS),
    *("aws-cloud-controller-manager", "aws-gateway-controller", "gateway-api-controller"),
    *("coredns", "kube-dns", "node-local-dns", "aws-node", "kube-proxy"),
    *("cilium", "cilium-agent", "cilium-envoy", "cilium-operator"),
    *("calico-node", "calico-typha", "tigera-operator"),
    *("eks-pod-identity-agent", "kube2iam", "kiam", "kiam-agent", "kiam-server"),
)
_CSI_SIDECAR = re.compile(r"(csi|external)-(provisioner|attacher)|(csi-)?node-driver-registrar")
_CSI_DRIVER = re.compile(r"(.+-)?csi-(controller|node|driver)(-windows)?")
_OUTLIVES_DEADLINE_BY = DAY
_NAME_LABELS = ("app.kubernetes.io/name", "k8s-app", "app")


class Step(StrEnum):
    """The steps of a cluster's teardown, in order."""

    DENY = "deny"
    NOTIFY = "notify"
    RELEASE = "release"
    WORKLOADS = "workloads"
    CONTROLLERS = "controllers"
    REPORT = "report"

    def is_after(self, other: "Step") -> bool:
        return list(Step).index(self) > list(Step).index(other)


@dataclass(frozen=True)
class Marker:
    """The state of a cluster's teardown. Other programs read it, so a release may only add keys."""

    cluster: str
    id: str
    step: Step
    started_at: float
    acknowledge_by: float
    deadline: float
    delete_volumes: bool = False
    keep: tuple[str, ...] = ()
    needs_controllers: bool = False  # After the workloads, for DNS records or NodePools.

    def to_data(self) -> dict[str, str]:
        """Returns the marker as a ConfigMap's data."""
        return {
            "format": FORMAT,
            "cluster": self.cluster,
            "id": self.id,
            "step": self.step,
            "startedAt": format_time(self.started_at),
            "acknowledgeBy": format_time(self.acknowledge_by),
            "deadline": format_time(self.deadline),
            "deleteVolumes": json.dumps(self.delete_volumes),
            "keep": "\n".join(self.keep),
            "needsControllers": json.dumps(self.needs_controllers),
        }

    @classmethod
    def from_data(cls, data: Mapping[str, str]) -> "Marker":
        """Reads a ConfigMap's data. Raises ValueError, which names what is wrong."""

        def time(key: str) -> float:
            if (moment := parse_time(data.get(key))) is None:
                raise ValueError(f"its {key} is not a time")
            return moment

        if data.get("format") != FORMAT:
            raise ValueError(f"its format is {data.get('format')!r}, and this release reads 1")
        if not data.get("cluster") or not data.get("id"):
            raise ValueError("it has no cluster or no id")
        return cls(
            cluster=data["cluster"],
            id=data["id"],
            step=Step(data.get("step", "")),
            started_at=time("startedAt"),
            acknowledge_by=time("acknowledgeBy"),
            deadline=time("deadline"),
            delete_volumes=data.get("deleteVolumes") == "true",
            keep=tuple(parse_selector(line).text for line in data.get("keep", "").splitlines()),
            needs_controllers=data.get("needsControllers") == "true",
        )

    @property
    def expires_at(self) -> float:
        """When drains stop heeding the marker.

        A teardown that got as far as the workloads has emptied the cluster, whose groups are
        deleted some time later. A teardown that stopped earlier was given up, and the cluster lives
        on.
        """
        emptied = self.step.is_after(Step.RELEASE)
        return self.deadline + (_OUTLIVES_DEADLINE_BY if emptied else 0.0)

    @cached_property
    def _selectors(self) -> list[Selector]:
        return [parse_selector(text) for text in self.keep]

    def keeps(self, pod: "Pod") -> bool:
        """Whether the teardown keeps the pod running, as a controller that other pods need."""
        return is_controller(pod) or any(keep.matches(pod.labels) for keep in self._selectors)

    def reason_to_keep(self, pod: "Pod", now: float) -> str | None:
        """Why a drain must leave the pod running for the teardown, or None if it need not."""
        has_late_work = self.delete_volumes or self.needs_controllers
        last_use = Step.CONTROLLERS if has_late_work else Step.RELEASE
        if self.step.is_after(last_use) or now >= self.deadline:
            return None
        if pod.is_daemon or pod.phase != "Running" or not self.keeps(pod):
            return None
        return "the cluster's teardown still needs it to release cloud resources"


def is_controller(pod: "Pod") -> bool:
    """Whether the pod is a well-known controller, such as DNS or CSI, that every teardown keeps."""
    return (
        pod.labels.get(ROLE_LABEL) == "keep"
        or runs(pod, _CONTROLLERS)
        or any(map(_CSI_DRIVER.fullmatch, _names(pod)))
        or (pod.owner_kind is not None and any(map(_CSI_SIDECAR.fullmatch, pod.programs)))
    )


def runs(pod: "Pod", wanted: tuple[str, ...]) -> bool:
    """Whether the pod runs one of these programs. In kube-system, a name's prefix is enough."""
    names = _names(pod)
    if pod.namespace == "kube-system":
        return any(f"{name}-".startswith(f"{start}-") for name in names for start in wanted)
    return any(name in wanted for name in names)


def _names(pod: "Pod") -> list[str]:
    """The names of the pod's workload and program, by which a controller is recognised.

    The pod's own name is left out, because users choose it.
    """
    if pod.owner_kind not in ("ReplicaSet", "DaemonSet"):
        return []
    # A Deployment's ReplicaSet is named after it and this label.
    workload = (pod.owner_name or "").removesuffix(f"-{pod.labels.get('pod-template-hash')}")
    labels = (pod.labels[key] for key in _NAME_LABELS if key in pod.labels)
    return [workload, *labels, *pod.programs[:1]]
