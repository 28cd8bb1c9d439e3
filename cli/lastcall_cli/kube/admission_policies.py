"""The ValidatingAdmissionPolicies with which a teardown keeps deleted objects from coming back.

While a cluster is being emptied, controllers and GitOps tools would recreate its load balancers,
volumes and pods. These policies make the API server refuse them. Their conditions are in CEL.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass

from lastcall.errors import DeniedError
from lastcall.kube.client import Kube, path
from lastcall.kube.config_maps import CONFIG_MAPS
from lastcall.kube.objects import create_or_patch, delete_if_there
from lastcall.kube.workloads import UNINSTALL_HOOKS
from lastcall.text import digest
from lastcall.type_aliases import Json
from lastcall_cli.kube import gateway_routes
from lastcall_cli.kube.balancer_owners import NLB_ANNOTATION, NLB_TYPES

POLICIES = "validatingadmissionpolicies.admissionregistration.k8s.io"
BINDINGS = "validatingadmissionpolicybindings.admissionregistration.k8s.io"
ROOT = "/apis/admissionregistration.k8s.io/v1"
CLOUD = "lastcall-teardown"
PODS = "lastcall-teardown-pods"
NAMES = (CLOUD, PODS)

_POLICIES = f"{ROOT}/validatingadmissionpolicies"
_BINDINGS = f"{ROOT}/validatingadmissionpolicybindings"
_PROBE = "lastcall-teardown-probe"
# Only this much of each UID is compared, because an expression can have 100,000 characters at most,
# and there can be thousands of Jobs.
UID_PREFIX = 8


@dataclass(frozen=True)
class AdmissionPolicy:
    """A ValidatingAdmissionPolicy, with its binding, that refuses some new objects.

    The policy also refuses one specially named ConfigMap. A dry run that creates this ConfigMap
    shows whether the policy is in force, and needs few permissions.
    """

    name: str
    rules: list[Json]
    allows: str  # A CEL expression for the requests that match `rules` but are let through.
    message: str

    @property
    def _digest(self) -> str:
        """A hash of the admission policy. Its refusal of a dry run shows which one is in force."""
        return digest(json.dumps(vars(self)), 16)

    def install(self, kube: Kube) -> None:
        """Creates the admission policy and its binding, or updates them if they exist."""
        is_probe = "request.resource.resource == 'configmaps'"
        probe = _rule("", "configmaps", resourceNames=[f"{_PROBE}.{self.name}"])
        checks = {f"{is_probe} || {self.allows}": self.message, f"!({is_probe})": self._digest}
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
        """Whether the API server already enforces this exact version of the admission policy."""
        return self._digest in probe(kube, self.name)


def cloud_policy(cluster: str) -> AdmissionPolicy:
    """Returns the admission policy that refuses new load balancers, volumes, routes and NodePools.

    A Service that already has a load balancer can still be updated, so its finalizer can go.
    """

    def wants_balancer(service: str) -> str:
        annotations = f"{service}.metadata.annotations"
        return (
            f"({service}.spec.type == 'LoadBalancer' || (has({annotations})"
            f" && '{NLB_ANNOTATION}' in {annotations}"
            f" && {annotations}['{NLB_ANNOTATION}'] in {json.dumps(NLB_TYPES)}))"
        )

    rules = [
        _rule("", "services", operations=["CREATE", "UPDATE"]),
        _rule("", "persistentvolumeclaims"),
        _rule("networking.k8s.io", "ingresses"),
        _rule("gateway.networking.k8s.io", "gateways"),
        _rule("elbv2.k8s.aws", "targetgroupbindings"),
        _rule("eks.amazonaws.com", "targetgroupbindings"),
        *(_rule(gateway_routes.GROUP, resource) for resource in gateway_routes.KINDS),
        _rule("karpenter.sh", "nodepools"),
    ]
    allows = (
        f"(request.resource.resource == 'services' && (!{wants_balancer('object')}"
        f" || (request.operation == 'UPDATE' && {wants_balancer('oldObject')})))"
    )
    return AdmissionPolicy(CLOUD, rules, allows, _message(cluster, "load balancers or volumes"))


def pod_policy(
    cluster: str, owner_uids: Collection[str], stopped_jobs: Collection[str]
) -> AdmissionPolicy:
    """Returns the admission policy that refuses new pods, except for the given owners' pods.

    Unlike a cordon, it leaves no Pending pods that would make an autoscaler add nodes. The Jobs
    that Helm and Argo CD run as uninstall hooks are also let through. Their pods look like those
    of any Job, so the policy refuses all other new Jobs, and the pods of `stopped_jobs` by UID.
    """
    return _refuse_pods(
        "has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, "
        f"owner.uid in {json.dumps(sorted(owner_uids))}"
        f" || (owner.kind == 'Job' && !({_owner_is_among(stopped_jobs)})))",
        _message(cluster, "pods"),
    )


def session_policy(cluster: str, owner_uids: Collection[str]) -> AdmissionPolicy:
    """Returns the admission policy that refuses new Jobs, ownerless pods, and these owners' pods.

    A teardown waits for running sessions and Jobs to end, so no more of them may start.
    """
    return _refuse_pods(
        "request.resource.resource == 'pods' && has(object.metadata.ownerReferences)"
        " && !object.metadata.ownerReferences.exists(owner, "
        f"size(owner.uid) >= {UID_PREFIX} && {_owner_is_among(owner_uids)})",
        _message(cluster, "sessions or Jobs"),
    )


def is_bound(kube: Kube, name: str) -> bool:
    """Whether the named admission policy has a binding, which makes the API server enforce it.

    A caller who may not read bindings finds out with a dry run instead.
    """
    try:
        return kube.get(path(_BINDINGS, name)) is not None
    except DeniedError:
        return bool(probe(kube, name))


def probe(kube: Kube, name: str) -> str:
    """Tests the named admission policy with a dry run, and returns the text of its refusal.

    Returns an empty string if the policy is not in force. Only the text of the API server's error
    says which policy refused a request.
    """
    config_map = {"metadata": {"name": f"{_PROBE}.{name}"}}
    try:
        kube.request("POST", CONFIG_MAPS, config_map, {"dryRun": "All"})
    except DeniedError as error:
        if f"ValidatingAdmissionPolicy '{name}'" not in error.cause:
            raise
        return error.cause
    return ""


def lift(kube: Kube) -> bool:
    """Deletes a teardown's admission policies and bindings, and returns whether any existed."""
    urls = [path(folder, name) for folder in (_BINDINGS, _POLICIES) for name in NAMES]
    return sum(delete_if_there(kube, url) for url in urls) > 0


def _refuse_pods(exception: str, message: str) -> AdmissionPolicy:
    """Returns a policy that refuses new pods and Jobs, except uninstall hooks and `exception`."""
    is_hook = " || ".join(
        f"('{key}' in object.metadata.annotations"
        f" && object.metadata.annotations['{key}'].matches('{pattern}'))"
        for key, pattern in UNINSTALL_HOOKS.items()
    )
    return AdmissionPolicy(
        PODS,
        [_rule("", "pods"), _rule("batch", "jobs")],
        f"((has(object.metadata.annotations) && ({is_hook})) || ({exception}))",
        message,
    )


def _owner_is_among(uids: Collection[str]) -> str:
    """Returns a CEL expression that tests whether the variable `owner` has one of these UIDs."""
    prefixes = sorted(uid[:UID_PREFIX] for uid in uids)
    return f"owner.uid.substring(0, {UID_PREFIX}) in {json.dumps(prefixes)}"


def _rule(group: str, resource: str, **overrides: list[str]) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "resources": [resource],
        "operations": ["CREATE"],
        **overrides,
    }


def _message(cluster: str, what: str) -> str:
    return (
        f"Cluster {cluster} is being deleted, so it takes no new {what}. "
        f"To stop the deletion, run: lastcall teardown {cluster} --abort"
    )
