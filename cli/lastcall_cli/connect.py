"""The caller's way to AWS, to the installation and to its cluster."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube.client import Kube
from lastcall.settings import Settings
from lastcall_cli.aws.installations import Installation, Search
from lastcall_cli.aws.stacks import DeployedStack, NoStackError, read_stack
from lastcall_cli.kube.teardown_signs import teardown_signs, way_out
from lastcall_cli.options import DEFAULT_STACK


@dataclass
class Connection:
    """The clients and the installation that a command uses.

    Each part is made when it is first used, so `status` never needs Kubernetes.
    """

    profile: str | None
    region: str | None
    context: str | None
    stack_name: str
    cluster: str | None = None  # It finds the installation, unless a stack is named too.
    installation: Installation | None = field(default=None, repr=False)

    def to(self, installation: Installation) -> "Connection":
        """A connection to another installation, with the same sign-in."""
        other = replace(self, cluster=installation.cluster, installation=installation)
        other.aws = self.aws
        return other

    @cached_property
    def aws(self) -> Aws:
        return Aws.for_user(self.profile, self.region)

    @cached_property
    def installations(self) -> list[Installation]:
        """Every installation in the region that the caller may see."""
        search = Search(self.aws)
        found = search.all()
        if denied := sorted({denial.operation for denial in search.denials}):
            print(
                f"Without {' and '.join(denied)}, an installation may be missed.", file=sys.stderr
            )
        return found

    @cached_property
    def stack(self) -> DeployedStack:
        if self.installation is not None:
            return self.installation.read()
        if self.cluster is not None and self.stack_name == DEFAULT_STACK:
            return self._find(self.cluster).read()
        try:
            stack = read_stack(self.aws, self.stack_name)
        except NoStackError as error:
            raise NoStackError(f"{error} {self._others()}".strip()) from error
        if self.cluster not in (None, stack.settings.cluster_name):
            raise LastcallError(
                f"Stack {stack.name} serves cluster {stack.settings.cluster_name}, not "
                f"{self.cluster}. Drop --stack or --cluster, or unset its LASTCALL_ variable."
            )
        return stack

    @property
    def settings(self) -> Settings:
        return self.stack.settings

    @property
    def flag(self) -> str:
        """What a command that we suggest needs, to find this installation again."""
        if self.stack_name != DEFAULT_STACK and self.installation is None:
            return f" --stack {self.stack_name}"
        return f" --cluster {self.cluster}" if self.cluster else ""

    @cached_property
    def kube(self) -> Kube:
        return self.kube_for(self.settings.cluster_name)

    def teardown_notes(self) -> list[str]:
        """What a teardown has put in force, and how to lift it."""
        cluster = self.settings.cluster_name
        signs = teardown_signs(self.kube, cluster, time.time())
        return [*signs, way_out(cluster)] if signs else []

    def kube_for(self, cluster: str) -> Kube:
        """The kubeconfig's cluster, once it is known to be the one meant."""
        from lastcall_cli.kube.kubeconfig import context_for, open_cluster

        address, context = eks.describe_cluster(self.aws, cluster), self.context
        if context is None and self.cluster is not None:
            context = context_for(address.endpoint)
        kube = open_cluster(context)
        # Through a tunnel the address differs, but each EKS cluster has a CA of its own.
        same_ca = bool(kube.ca_bundle.strip()) and kube.ca_bundle.strip() in address.ca_bundle
        if kube.endpoint.lower().rstrip("/") != address.endpoint.lower() and not same_ca:
            raise LastcallError(
                f"The kubeconfig points at {kube.endpoint}, but cluster {cluster} is at "
                f"{address.endpoint}. Pass --context, or run "
                f"`aws eks update-kubeconfig --name {cluster}`."
            )
        return kube

    def _find(self, cluster: str) -> Installation:
        where = f"cluster {cluster!r} in {self.aws.session.region_name}"
        try:
            found = Search(self.aws).for_cluster(cluster)
        except DeniedError as denial:
            cause = f"{denial.cause.rstrip('.')}. Without it, lastcall was not found for {where}"
            raise DeniedError(denial.operation, cause, denial.code) from denial
        if found is None:
            step = self._others() or "Check --region and --profile."
            raise LastcallError(f"lastcall is not installed for {where}. {step}")
        return found

    def _others(self) -> str:
        with suppress(ApiError):
            if names := [installation.cluster for installation in Search(self.aws).all()]:
                return f"It is installed for: {', '.join(names)}. Pass one as --cluster."
        return ""
