"""The marker that says the cluster is being deleted, and what it changes for a drain."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from lastcall.clock import format_time, parse_time
from lastcall.label_selectors import Selector, parse_selector

if TYPE_CHECKING:
    from lastcall.drain.observed import Pod
    from lastcall.drain.plan import Plan

FORMAT = "1"
ROLE_LABEL = "lastcall/teardown"  # On a pod: `wait` registers it, and `keep` keeps it running.
DONE_LABEL = "lastcall/teardown-done"  # Acknowledges, with the marker's id.

BALANCER_CONTROLLERS = ("aws-load-balancer-controller", "aws-alb-ingress-controller")
_CONTROLLERS = (
    *BALANCER_CONTROLLERS,
    *("aws-cloud-controller-manager", "aws-gateway-controller", "karpenter"),
    *("coredns", "kube-dns", "node-local-dns", "external-dns"),
    *("aws-node", "kube-proxy", "cilium", "calico-node", "calico-typha", "tigera-operator"),
    *("eks-pod-identity-agent", "kube2iam", "kiam"),
)
_NAME_LABELS = ("app.kubernetes.io/name", "k8s-app", "app")


class Step(StrEnum):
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
    """Others read this too, so a later release may add keys but never change one."""

    cluster: str
    id: str
    step: Step
    started_at: float
    acknowledge_by: float
    deadline: float
    delete_volumes: bool = False
    keep: tuple[str, ...] = ()

    def to_data(self) -> dict[str, str]:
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
        }

    @classmethod
    def from_data(cls, data: Mapping[str, str]) -> "Marker":
        """Raises ValueError, which names what is wrong."""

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
            keep=tuple(parse_selector(each).text for each in data.get("keep", "").splitlines()),
        )

    @cached_property
    def _selectors(self) -> list[Selector]:
        return [parse_selector(text) for text in self.keep]

    def keeps(self, pod: "Pod") -> bool:
        """Whether the pod is a controller, which must outlive what it looks after."""
        return (
            pod.labels.get(ROLE_LABEL) == "keep"
            or is_named(pod, _CONTROLLERS)
            or any("csi" in name.split("-") for name in _names(pod))
            or any(selector.matches(pod.labels) for selector in self._selectors)
        )

    def hold_on(self, pod: "Pod", now: float) -> str | None:
        """Why a drain must leave a pod running. DaemonSets stay anyway while such a pod does."""
        last_use = Step.CONTROLLERS if self.delete_volumes else Step.RELEASE
        if self.step.is_after(last_use) or now >= self.deadline:
            return None
        if pod.is_daemon or pod.phase != "Running" or not self.keeps(pod):
            return None
        return "the cluster's teardown still needs it to release cloud resources"


def overrule_budgets(plan: "Plan", marker: Marker | None) -> None:
    """During a teardown no replacement comes, so no budget could ever be met."""
    if marker is not None:
        plan.evict, plan.delete = [], [*plan.delete, *plan.evict]


def is_named(pod: "Pod", wanted: tuple[str, ...]) -> bool:
    return any(f"{name}-".startswith(f"{each}-") for name in _names(pod) for each in wanted)


def _names(pod: "Pod") -> list[str]:
    return [pod.name, *(pod.labels[key] for key in _NAME_LABELS if key in pod.labels)]
