"""Checks that the function can use the Kubernetes API, and that the API server calls the gate.

A request must reach the cluster's endpoint, be recognised through an EKS access entry, and be
allowed by RBAC. Each of these steps is one check, and a failed step stops those after it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ssl import SSLCertVerificationError

from urllib3.exceptions import ConnectTimeoutError

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.errors import ClusterGoneError, DeniedError, LastcallError, UnreachableError
from lastcall.kube import gate, policies
from lastcall.kube.access_reviews import Permission, is_allowed, own_groups
from lastcall.kube.api_server import server_version
from lastcall.kube.client import Kube
from lastcall.probes.findings import (
    CheckOutput,
    CheckResult,
    blocked_by,
    error,
    run_check,
    sentence,
)

CLUSTER_CHECKS = ("endpoint", "access-entry", "rbac")

# What infra/rbac.yaml grants. The Lambda package has neither that file nor a YAML parser, so a
# test keeps the two equal.
_RESOURCES_BY_VERB = {
    "get": (
        "nodes",
        "pods",
        "persistentvolumeclaims",
        "replicasets.apps",
        "deployments.apps",
        "statefulsets.apps",
        "jobs.batch",
        "rollouts.argoproj.io",
        "nodeclaims.karpenter.sh",
    ),
    "list": (
        "nodes",
        "pods",
        "events",
        "services",
        "endpointslices.discovery.k8s.io",
        "poddisruptionbudgets.policy",
        "volumeattachments.storage.k8s.io",
        "mutatingwebhookconfigurations.admissionregistration.k8s.io",
        "validatingwebhookconfigurations.admissionregistration.k8s.io",
        "nodeclaims.karpenter.sh",
        "targetgroupbindings.elbv2.k8s.aws",
        "targetgroupbindings.eks.amazonaws.com",
        *(f"{name}.{group}" for group, names in policies.RESOURCES.items() for name in names),
    ),
    "patch": ("nodes", "pods", "pods/status"),
    "create": ("pods/eviction", "events"),
    "delete": ("pods",),
}
PERMISSIONS = (
    *(Permission(verb, name) for verb, names in _RESOURCES_BY_VERB.items() for name in names),
    Permission("get", "mutatingwebhookconfigurations.admissionregistration.k8s.io", "", "lastcall"),
    Permission("get", "configmaps", "", "lastcall-teardown"),
)


@dataclass(frozen=True)
class GateState:
    """Whether the cluster has the gate's webhook configuration, and whether that webhook works."""

    is_configured: bool
    fault: str = ""  # Why a dry-run eviction did not come back from the gate.


def probe_gate(kube: Kube) -> GateState:
    """Looks for the gate's webhook configuration, and tests it with a dry-run eviction."""
    is_configured = gate.is_configured(kube)
    return GateState(is_configured, gate.probe(kube) if is_configured else "")


@dataclass
class ClusterAccess:
    """Checks that an IAM role, or else the user's kubeconfig, may use the Kubernetes API."""

    aws: Aws
    cluster: str
    connect: Callable[[eks.ClusterAddress], Kube]
    role: str | None  # The function's role. None with `doctor --local`.
    results: dict[str, CheckResult] = field(default_factory=dict)
    gate_state: GateState | None = None

    def check(self) -> None:
        """Runs the cluster checks in order. In the function, it then tests the gate's webhook.

        Each result is stored at once, because the caller may stop waiting before the last one.
        """
        checks = self._endpoint(), self._access_entry(), self._rbac()
        failed = None
        for name, check in zip(CLUSTER_CHECKS, checks, strict=True):
            self.results[name] = blocked_by(failed, name) if failed else run_check(name, check)
            if self.results[name].findings and not failed:
                failed = name
        if self.role and failed in (None, "rbac"):
            with suppress(LastcallError):  # The command then tries, and reports what stops it.
                self.gate_state = probe_gate(self._kube)

    @property
    def _who(self) -> str:
        return f"role {self.role}" if self.role else "your kubeconfig's user"

    def _endpoint(self) -> CheckOutput:
        try:
            self._address = eks.describe_cluster(self.aws, self.cluster)
        except ClusterGoneError as gone:
            yield error(
                self.cluster,
                sentence(f"EKS says that {gone}"),
                "Deploy lastcall with the right ClusterName, in the cluster's region.",
            )
            return
        self._kube = self.connect(self._address)
        try:
            with suppress(DeniedError):  # A refusal proves that the endpoint answers.
                server_version(self._kube)
        except UnreachableError as failure:
            yield error(self._kube.endpoint, *self._explain_unreachable(failure))

    def _explain_unreachable(self, failure: UnreachableError) -> tuple[str, str]:
        """Returns why the API server cannot be reached, and a fix that suits its network."""
        cause = failure.cause
        if isinstance(origin := failure.__cause__, ConnectTimeoutError):
            # The usual text ends with general advice, and the advice below is more exact.
            cause = f"{type(origin).__name__}: {origin.__cause__ or origin}"
        problem = f"The API server at {self._kube.endpoint} cannot be reached: {sentence(cause)}"
        if _is_bad_certificate(failure):
            return (
                f"{problem} Its certificate does not match the cluster's CA or name.",
                "Exempt the cluster's endpoint from any proxy or firewall that inspects TLS.",
            )
        fix = (
            "Deploy with SubnetIds in the cluster's VPC, and with SecurityGroupIds that the "
            "control plane admits on port 443."
            if self.role
            else "Connect to the cluster's VPC, or check --context."
        )
        public_to = self._address.public_to
        if public_to == ():
            problem += " The endpoint is private."
        elif public_to and "0.0.0.0/0" not in public_to:
            problem += f" From the internet, the endpoint admits only {', '.join(public_to)}."
            fix += " Or add the address that the calls come from to the cluster's public CIDRs."
        elif public_to and self.role:
            fix = f"In a VPC, the function needs a NAT gateway or the private endpoint. {fix}"
        return problem, fix

    def _access_entry(self) -> CheckOutput:
        try:
            groups = own_groups(self._kube)
        except DeniedError:
            yield error(
                self.role or "kubeconfig",
                f"Cluster {self.cluster} does not recognise {self._who} (HTTP 401).",
                self._access_entry_fix("create"),
            )
            return
        # Another group, or an EKS access policy, is just as good if it grants enough.
        if self.role and groups is not None and "lastcall" not in groups and self._denied():
            yield error(
                self.role,
                f"The cluster recognises {self._who}, but has not put it in the Kubernetes group "
                "lastcall, which lastcall's RBAC is bound to.",
                self._access_entry_fix("update"),
            )

    def _access_entry_fix(self, verb: str) -> str:
        if self.role is None:
            return f"Run `aws eks update-kubeconfig --name {self.cluster}`, or pass --context."
        if self._address.authentication_mode == "CONFIG_MAP":
            return (
                "The cluster does not support access entries. Add the stack's output AwsAuthEntry "
                "to mapRoles in ConfigMap kube-system/aws-auth. The role's ARN must have no path "
                "there."
            )
        fix = (
            f"Run `aws eks {verb}-access-entry --cluster-name {self.cluster} --principal-arn "
            f"{self.role} --kubernetes-groups lastcall`."
        )
        if verb == "create":
            fix += " If the role was recreated, delete its old access entry first."
        return fix

    def _rbac(self) -> CheckOutput:
        if denied := self._denied():
            yield error(
                self.role or "kubeconfig",
                f"Kubernetes RBAC does not allow {self._who} to: {', '.join(denied)}.",
                "Apply infra/rbac.yaml: `lastcall rbac | kubectl apply -f -`."
                if self.role
                else "To run passes with your own credentials, join the Kubernetes group lastcall. "
                "The deployed function does not depend on your access.",
            )

    def _denied(self) -> list[str]:
        return [str(needed) for needed in PERMISSIONS if not is_allowed(self._kube, needed)]


def _is_bad_certificate(failure: BaseException | None) -> bool:
    """Whether the failure began with a TLS certificate that could not be verified."""
    while failure and not isinstance(failure, SSLCertVerificationError):
        failure = failure.__cause__ or failure.__context__
    return failure is not None
