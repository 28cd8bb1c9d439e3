"""NetworkPolicies and SecurityGroupPolicies, cut down to the pods that they name."""

from collections.abc import Iterator
from dataclasses import dataclass

from lastcall.kube.client import Json, Kube
from lastcall.label_selectors import Selector, from_manifest


@dataclass(frozen=True)
class PodSelector:
    namespace: str | None  # None: it may reach into any.
    selector: Selector


def network_policy_selectors(kube: Kube) -> tuple[PodSelector, ...]:
    """Of the pods that they apply to, and of those pods' peers."""
    found = kube.collect("/apis/networking.k8s.io/v1/networkpolicies", lambda one: [*_named(one)])
    return tuple({selector for some in found for selector in some})


def security_group_selectors(kube: Kube) -> tuple[PodSelector, ...]:
    url = "/apis/vpcresources.k8s.aws/v1beta1/securitygrouppolicies"
    return tuple(selector for policy in kube.list_if_installed(url) for selector in _named(policy))


def _named(policy: Json) -> Iterator[PodSelector]:
    namespace, spec = policy["metadata"]["namespace"], policy.get("spec", {})
    rules = [*(spec.get("ingress") or []), *(spec.get("egress") or [])]
    peers = [peer for rule in rules for peer in rule.get("from") or rule.get("to") or []]
    for part in (spec, *peers):
        if part.get("podSelector"):
            within = None if "namespaceSelector" in part else namespace
            yield PodSelector(within, from_manifest(part["podSelector"]))
