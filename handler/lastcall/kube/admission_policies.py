"""The admission policies that keep deleted things from coming back."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass

from lastcall.errors import DeniedError
from lastcall.kube.balancer_owners import NLB_ANNOTATION, NLB_TYPES
from lastcall.kube.client import Json, Kube, path
from lastcall.kube.config_maps import CONFIG_MAPS
from lastcall.kube.objects import create_or_patch, delete_if_there

POLICIES = "validatingadmissionpolicies.admissionregistration.k8s.io"
BINDINGS = "validatingadmissionpolicybindings.admissionregistration.k8s.io"
ROOT = "/apis/admissionregistration.k8s.io/v1"
CLOUD, PODS = NAMES = ("lastcall-teardown", "lastcall-teardown-pods")

_POLICIES = f"{ROOT}/validatingadmissionpolicies"
_BINDINGS = f"{ROOT}/validatingadmissionpolicybindings"
_PROBE = "lastcall-teardown-probe"


@dataclass(frozen=True)
class Policy:
    """Also refuses one ConfigMap, so that probing it needs no right to create pods or Services."""

    name: str
    rules: list[Json]
    allows: str
    message: str

    @property
    def _answer(self) -> str:
        """Tells this version of the policy from the one before."""
        return hashlib.sha256(json.dumps(vars(self)).encode()).hexdigest()[:16]

    def install(self, kube: Kube) -> None:
        is_probe = "request.resource.resource == 'configmaps'"
        probe = {**_rule("", "configmaps"), "resourceNames": [f"{_PROBE}.{self.name}"]}
        checks = {f"{is_probe} || {self.allows}": self.message, f"!({is_probe})": self._answer}
        spec = {
            "matchConstraints": {"resourceRules": [*self.rules, probe]},
            "validations": [
                {"expression": expression, "message": message, "reason": "Forbidden"}
                for expression, message in checks.items()
            ],
        }
        metadata = {"name": self.name}
        create_or_patch(kube, _POLICIES, {"metadata": metadata, "spec": spec})
        binding = {"policyName": self.name, "validationActions": ["Deny"]}
        create_or_patch(kube, _BINDINGS, {"metadata": metadata, "spec": binding})

    def is_in_force(self, kube: Kube) -> bool:
        return self._answer in probe(kube, self.name)


def cloud_policy(cluster: str) -> Policy:
    """An update is refused only if it asks for a new balancer, so finalizers can be removed."""

    def wants_balancer(service: str) -> str:
        annotations = f"{service}.metadata.annotations"
        return (
            f"({service}.spec.type == 'LoadBalancer' || (has({annotations})"
            f" && '{NLB_ANNOTATION}' in {annotations}"
            f" && {annotations}['{NLB_ANNOTATION}'] in {json.dumps(NLB_TYPES)}))"
        )

    rules = [
        {**_rule("", "services"), "operations": ["CREATE", "UPDATE"]},
        _rule("", "persistentvolumeclaims"),
        _rule("networking.k8s.io", "ingresses"),
        _rule("gateway.networking.k8s.io", "gateways"),
        _rule("elbv2.k8s.aws", "targetgroupbindings"),
        _rule("eks.amazonaws.com", "targetgroupbindings"),
    ]
    allows = (
        f"(request.resource.resource == 'services' && (!{wants_balancer('object')}"
        f" || (request.operation == 'UPDATE' && {wants_balancer('oldObject')})))"
    )
    return Policy(CLOUD, rules, allows, _message(cluster, "load balancers or volumes"))


def pod_policy(cluster: str, owner_uids: Collection[str]) -> Policy:
    """Unlike a cordon, it leaves no Pending pods for an autoscaler to buy nodes for."""
    owners = "object.metadata.ownerReferences"
    uids = json.dumps(sorted(owner_uids))
    allows = f"(has({owners}) && {owners}.exists(owner, owner.uid in {uids}))"
    return Policy(PODS, [_rule("", "pods")], allows, _message(cluster, "pods"))


def probe(kube: Kube, name: str) -> str:
    """The named policy's refusal of a dry run, or nothing if it is not in force."""
    thing = {"metadata": {"name": f"{_PROBE}.{name}"}}
    try:
        kube.request("POST", CONFIG_MAPS, thing, {"dryRun": "All"})
    except DeniedError as error:
        if f"ValidatingAdmissionPolicy '{name}'" not in error.cause:
            raise
        return error.cause
    return ""


def lift(kube: Kube) -> bool:
    """Returns whether there was a policy."""
    urls = [path(folder, name) for folder in (_BINDINGS, _POLICIES) for name in NAMES]
    return sum(delete_if_there(kube, url) for url in urls) > 0


def _rule(group: str, resource: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "resources": [resource],
        "operations": ["CREATE"],
    }


def _message(cluster: str, what: str) -> str:
    return (
        f"Cluster {cluster} is being deleted, so it takes no new {what}. "
        f"To call that off: lastcall teardown {cluster} --abort"
    )
