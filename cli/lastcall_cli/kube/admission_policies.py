"""The admission policies that keep deleted things from coming back."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass

from lastcall.errors import DeniedError
from lastcall.kube.client import Json, Kube, path
from lastcall.kube.config_maps import CONFIG_MAPS
from lastcall.kube.jobs import UNINSTALL_HOOKS
from lastcall.kube.objects import create_or_patch, delete_if_there
from lastcall_cli.kube import gateway_routes, node_pools
from lastcall_cli.kube.balancer_owners import NLB_ANNOTATION, NLB_TYPES

POLICIES = "validatingadmissionpolicies.admissionregistration.k8s.io"
BINDINGS = "validatingadmissionpolicybindings.admissionregistration.k8s.io"
ROOT = "/apis/admissionregistration.k8s.io/v1"
CLOUD, PODS = NAMES = ("lastcall-teardown", "lastcall-teardown-pods")

_POLICIES = f"{ROOT}/validatingadmissionpolicies"
_BINDINGS = f"{ROOT}/validatingadmissionpolicybindings"
_PROBE = "lastcall-teardown-probe"
_OWNERS = "object.metadata.ownerReferences"
UID_PREFIX = 8  # An expression holds 100,000 characters, and there can be thousands of Jobs.
_OWNER_UID = f"owner.uid.substring(0, {UID_PREFIX})"


@dataclass(frozen=True)
class AdmissionPolicy:
    """A policy and its binding. It also refuses one ConfigMap, so a probe needs few rights."""

    name: str
    rules: list[Json]
    allows: str
    message: str

    @property
    def _answer(self) -> str:
        """The digest that a probe gets back. It tells this version of the policy from others."""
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


def cloud_policy(cluster: str) -> AdmissionPolicy:
    """Refuses new balancers, volumes, routes and node pools, but not a finalizer's removal."""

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
        *(_rule(gateway_routes.GROUP, resource) for resource in gateway_routes.KINDS),
        _rule(node_pools.GROUP, "nodepools"),
    ]
    allows = (
        f"(request.resource.resource == 'services' && (!{wants_balancer('object')}"
        f" || (request.operation == 'UPDATE' && {wants_balancer('oldObject')})))"
    )
    return AdmissionPolicy(CLOUD, rules, allows, _message(cluster, "load balancers or volumes"))


def pod_policy(
    cluster: str, owner_uids: Collection[str], stopped_jobs: Collection[str]
) -> AdmissionPolicy:
    """The policy that refuses new pods, but for these owners' and uninstall hooks'.

    Unlike a cordon, it leaves no Pending pods for an autoscaler to buy nodes for.
    A hook's pod looks like any Job's. So the Jobs of today are refused their pods by UID,
    and of new Jobs only the uninstall hooks are let in.
    """
    stopped = json.dumps(sorted(uid[:UID_PREFIX] for uid in stopped_jobs))
    is_new_job = f"owner.kind == 'Job' && !({_OWNER_UID} in {stopped})"
    may_make_pods = f"owner.uid in {json.dumps(sorted(owner_uids))} || ({is_new_job})"
    allows = f"({_is_hook()} || (has({_OWNERS}) && {_OWNERS}.exists(owner, {may_make_pods})))"
    rules = [_rule("", "pods"), _rule("batch", "jobs")]
    return AdmissionPolicy(PODS, rules, allows, _message(cluster, "pods"))


def session_policy(cluster: str, owner_uids: Collection[str]) -> AdmissionPolicy:
    """Refuses what would be waited for too: Jobs, ownerless pods, and these owners' pods."""
    uids = json.dumps(sorted(uid[:UID_PREFIX] for uid in owner_uids))
    is_given = f"size(owner.uid) >= {UID_PREFIX} && {_OWNER_UID} in {uids}"
    is_owned = f"request.resource.resource == 'pods' && has({_OWNERS})"
    allows = f"({_is_hook()} || ({is_owned} && !{_OWNERS}.exists(owner, {is_given})))"
    rules = [_rule("", "pods"), _rule("batch", "jobs")]
    return AdmissionPolicy(PODS, rules, allows, _message(cluster, "sessions or Jobs"))


def is_bound(kube: Kube, name: str) -> bool:
    """Whether the policy has a binding. Takes the right to get that, or the one to probe it."""
    try:
        return kube.get(path(_BINDINGS, name)) is not None
    except DeniedError:
        return bool(probe(kube, name))


def probe(kube: Kube, name: str) -> str:
    """A policy's refusal of a dry run, or nothing. No field names the policy, only the text."""
    thing = {"metadata": {"name": f"{_PROBE}.{name}"}}
    try:
        kube.request("POST", CONFIG_MAPS, thing, {"dryRun": "All"})
    except DeniedError as error:
        if f"ValidatingAdmissionPolicy '{name}'" not in error.cause:
            raise
        return error.cause
    return ""


def lift(kube: Kube) -> bool:
    """Deletes the policies and their bindings, and returns whether there was any."""
    urls = [path(folder, name) for folder in (_BINDINGS, _POLICIES) for name in NAMES]
    return sum(delete_if_there(kube, url) for url in urls) > 0


def _is_hook() -> str:
    annotations = "object.metadata.annotations"
    tests = (
        f"('{key}' in {annotations} && {annotations}['{key}'].matches('{pattern}'))"
        for key, pattern in UNINSTALL_HOOKS.items()
    )
    return f"(has({annotations}) && ({' || '.join(tests)}))"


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
