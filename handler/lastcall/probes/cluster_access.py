"""The way into the cluster: its endpoint, then the access entry, then RBAC."""

from collections.abc import Callable
from ssl import SSLCertVerificationError

from urllib3.exceptions import ConnectTimeoutError

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.errors import ClusterGoneError, DeniedError, UnreachableError
from lastcall.kube import access_reviews
from lastcall.kube.client import Kube
from lastcall.kube.server import server_version
from lastcall.probes.findings import CheckOutput, CheckResult, error, run_check, sentence, unknown
from lastcall.probes.needs import RBAC_VERBS
from lastcall.settings import Settings

CLUSTER_CHECKS = ("endpoint", "access-entry", "rbac")

_GROUP = "lastcall"  # infra/rbac.yaml binds it.
_JOIN_VPC = (
    "Deploy with SubnetIds in the cluster's VPC, and SecurityGroupIds that the control plane "
    "admits on port 443."
)


class ClusterAccess:
    """Checks the way in for the function's `role`, or with None for the caller."""

    def __init__(
        self,
        aws: Aws,
        settings: Settings,
        connect: Callable[[eks.ClusterAddress], Kube],
        role: str | None,
    ) -> None:
        self.results: dict[str, CheckResult] = {}  # Filled one by one, as time may run out.
        self._aws = aws
        self._cluster = settings.cluster_name
        self._connect = connect
        self._role = role
        self._who = f"role {role}" if role else "your kubeconfig's user"

    def check(self) -> None:
        """Runs the checks in order. After one has failed, the rest are not checked."""
        steps = self._endpoint, self._access_entry, self._rbac
        blocker = None
        for name, step in zip(CLUSTER_CHECKS, steps, strict=True):
            if blocker:
                finding = unknown(f"The {blocker} check did not pass.", "Fix that first.")
                self.results[name] = CheckResult(name=name, findings=[finding])
            else:
                self.results[name] = run_check(name, step)
                blocker = name if self.results[name].findings else None

    def _endpoint(self) -> CheckOutput:
        try:
            self._address = eks.describe_cluster(self._aws, self._cluster)
        except ClusterGoneError as gone:
            fix = "Deploy with the right ClusterName, in the cluster's region."
            yield error(self._cluster, sentence(f"EKS says that {gone}"), fix)
            return
        self._kube = self._connect(self._address)
        try:
            server_version(self._kube)
        except DeniedError:
            pass  # A refusal is an answer.
        except UnreachableError as failure:
            yield error(self._kube.endpoint, *self._why_unreachable(failure))

    def _why_unreachable(self, failure: UnreachableError) -> tuple[str, str]:
        endpoint, public_to = self._kube.endpoint, self._address.public_to
        cause, origin = sentence(failure.cause), failure.__cause__
        if isinstance(origin, ConnectTimeoutError):  # Without its general advice: we know more.
            cause = sentence(f"{type(origin).__name__}: {origin.__cause__ or origin}")
        if _is_bad_certificate(failure):
            return (
                f"The certificate of {endpoint} does not match the cluster's CA or name: {cause}",
                "Exempt the endpoint from any proxy or firewall that inspects TLS.",
            )
        problem = f"{endpoint} cannot be reached: {cause}"
        fix = _JOIN_VPC if self._role else "Connect to the cluster's VPC, or check --context."
        if public_to == ():
            problem += " The endpoint is private."
        elif public_to and "0.0.0.0/0" not in public_to:
            problem += f" From the internet it admits only {', '.join(public_to)}."
            fix += " Or allow the address that the calls come from."
        elif public_to and self._role:
            fix = f"In a VPC, the function needs a NAT gateway or the private endpoint. {fix}"
        return problem, fix

    def _access_entry(self) -> CheckOutput:
        subject = self._role or "kubeconfig"
        try:
            groups = access_reviews.own_groups(self._kube)
        except DeniedError:
            problem = f"Cluster {self._cluster} does not know {self._who} (HTTP 401)."
            yield error(subject, problem, self._how_to_enter("create"))
            return
        # Another group, or an access policy, serves as well if it grants enough.
        outside = self._role and groups is not None and _GROUP not in groups
        if outside and self._denied_verbs():
            problem = f"The cluster knows {self._who}, but not as a member of group {_GROUP}."
            yield error(subject, problem, self._how_to_enter("update"))

    def _how_to_enter(self, verb: str) -> str:
        if self._role is None:
            return f"Run `aws eks update-kubeconfig --name {self._cluster}`, or pass --context."
        if self._address.authentication_mode == "CONFIG_MAP":
            return (
                "The cluster takes no access entries. Add the stack's output AwsAuthEntry to "
                "mapRoles in kube-system/aws-auth. The role's ARN must have no path there."
            )
        again = " If it has an entry from before it was recreated, delete that first."
        return (
            f"Run `aws eks {verb}-access-entry --cluster-name {self._cluster} --principal-arn "
            f"{self._role} --kubernetes-groups {_GROUP}`.{again if verb == 'create' else ''}"
        )

    def _rbac(self) -> CheckOutput:
        if denied := self._denied_verbs():
            fix = "Apply infra/rbac.yaml: `lastcall rbac | kubectl apply -f -`."
            if self._role is None:
                fix = f"To run passes yourself, join group {_GROUP}. The function does not need it."
            problem = f"The cluster denies {self._who}: {', '.join(denied)}."
            yield error(self._role or "kubeconfig", problem, fix)

    def _denied_verbs(self) -> list[str]:
        return [
            str(verb)
            for verb in RBAC_VERBS
            if not access_reviews.may(
                self._kube,
                verb.verb,
                verb.resource,
                verb.group,
                verb.namespace,
                verb.name,
            )
        ]


def _is_bad_certificate(failure: BaseException | None) -> bool:
    """Whether the failure began with a certificate that could not be verified."""
    while failure is not None and not isinstance(failure, SSLCertVerificationError):
        failure = failure.__cause__ or failure.__context__
    return failure is not None
