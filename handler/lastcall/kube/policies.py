"""Collects the words in the network and mesh policies, to tell which pod labels are safe to change.

Each policy engine has a selector language of its own. A label that no policy mentions is safe in
all of them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from lastcall.kube.client import Kube
from lastcall.type_aliases import Json

_CALICO = ("networkpolicies", "globalnetworkpolicies")
RESOURCES = {
    "networking.k8s.io": ("networkpolicies",),
    "networking.k8s.aws": ("applicationnetworkpolicies", "clusternetworkpolicies"),
    "policy.networking.k8s.io": (
        "adminnetworkpolicies",
        "baselineadminnetworkpolicies",
        "clusternetworkpolicies",
    ),
    "cilium.io": (
        "ciliumclusterwidenetworkpolicies",
        "ciliumegressgatewaypolicies",
        "ciliumnetworkpolicies",
    ),
    "crd.projectcalico.org": _CALICO,
    "crd.antrea.io": ("clustergroups", "clusternetworkpolicies", "groups", "networkpolicies"),
    "security.istio.io": ("authorizationpolicies", "peerauthentications", "requestauthentications"),
    "networking.istio.io": ("envoyfilters", "gateways", "sidecars"),
    "extensions.istio.io": ("wasmplugins",),
    "policy.linkerd.io": ("servers", "serverauthorizations"),
}
_WORD = re.compile(r"[\w./-]+")
_SOURCE = re.compile(r"^(?:k8s|any)\.")  # Cilium's prefix of a key. With a colon, it is no word.
_ANY = ""


@dataclass(frozen=True)
class PolicyWords:
    """All the words that occur in the cluster's policies, by namespace."""

    by_namespace: Mapping[str, frozenset[str]]

    def about(self, namespace: str) -> frozenset[str]:
        """The words of the policies that may name a pod in this namespace."""
        nothing = frozenset[str]()
        return self.by_namespace.get(_ANY, nothing) | self.by_namespace.get(namespace, nothing)


def read_policies(kube: Kube) -> PolicyWords:
    """Reads every kind of policy that the cluster serves. Raises if one kind cannot be listed."""
    return gather(_list_policies(kube))


def gather(found: Iterable[tuple[str, tuple[str, set[str]]]]) -> PolicyWords:
    """Merges the words of single policies.

    Each comes as its API group and the result of `words_of`.
    """
    words = defaultdict[str, set[str]](set)
    for group, (namespace, some) in found:
        words[namespace if group == "networking.k8s.io" else _ANY] |= some
    return PolicyWords({namespace: frozenset(some) for namespace, some in words.items()})


def _list_policies(kube: Kube) -> Iterator[tuple[str, tuple[str, set[str]]]]:
    for group in kube.request("GET", "/apis")["groups"]:
        wanted = set(RESOURCES.get(group["name"], ()))
        for root in (f"/apis/{version['groupVersion']}" for version in group["versions"]):
            served = kube.request("GET", root)["resources"] if wanted else []
            for plural in wanted.intersection(resource["name"] for resource in served):
                wanted.remove(plural)
                for found in kube.collect(f"{root}/{plural}", words_of):
                    yield group["name"], found


def words_of(policy: Json) -> tuple[str, set[str]]:
    """A policy's namespace, and the words in its rules.

    The namespace is empty for a policy that can select pods in other namespaces.
    """
    rules = {key: part for key, part in policy.items() if key not in ("metadata", "status")}
    words = set(_WORD.findall(re.sub(r"\\[nrt]", " ", json.dumps(rules))))
    namespace = _ANY if "namespaceSelector" in words else policy["metadata"].get("namespace", _ANY)
    return namespace, words | {_SOURCE.sub("", word) for word in words}
