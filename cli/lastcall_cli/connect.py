"""Connects a command to AWS, to an installation of lastcall and to its cluster.

An installation is one deployment of the function, with its queue and journal, and serves one EKS
cluster. Commands read their settings from it, and use the caller's own credentials and kubeconfig.
"""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from lastcall.aws import eks
from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.journal import Journal
from lastcall.aws.session import Aws, call
from lastcall.drain.model.observed import Group
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube.client import Kube
from lastcall.settings import Settings
from lastcall_cli.aws.installations import Installation, Search
from lastcall_cli.aws.stacks import DeployedStack, NoStackError, read_stack
from lastcall_cli.kube.teardown_signs import teardown_signs, way_out
from lastcall_cli.options import DEFAULT_STACK


@dataclass(eq=False)
class Connection:
    """The clients and the installation that a command uses.

    Each client is created when it is first used, so `status` never needs Kubernetes.
    """

    profile: str | None
    region: str | None
    context: str | None
    stack_name: str
    cluster: str | None = None  # Selects the installation, unless a stack is named too.
    installation: Installation | None = field(default=None, repr=False)

    def to(self, installation: Installation) -> "Connection":
        """Returns a connection to another installation, which shares this AWS session."""
        other = replace(self, cluster=installation.cluster, installation=installation)
        other.aws = self.aws
        return other

    @cached_property
    def aws(self) -> Aws:
        return Aws.for_user(self.profile, self.region)

    @cached_property
    def autoscaling(self) -> AutoScaling:
        return AutoScaling(self.aws)

    def groups(self) -> dict[str, Group]:
        """Lists the cluster's Auto Scaling groups, by name."""
        return self.autoscaling.groups_of(self.settings.cluster_name)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.aws, self.settings)

    @cached_property
    def caller(self) -> str:
        """The ARN of the IAM identity that runs the command."""
        return str(call(self.aws, "sts:GetCallerIdentity")["Arn"])

    @cached_property
    def installations(self) -> list[Installation]:
        """Every installation in the region that the caller may see."""
        search = Search(self.aws)
        installations = search.all()
        if denied := sorted({denial.operation for denial in search.denials}):
            print(
                f"Without {' and '.join(denied)}, an installation of lastcall may be missed.",
                file=sys.stderr,
            )
        return installations

    @cached_property
    def stack(self) -> DeployedStack:
        """The installation that --stack or --cluster selects, with its settings."""
        if self.installation:
            return self.installation.read()
        if self.cluster is not None and self.stack_name == DEFAULT_STACK:
            return self._find(self.cluster).read()
        try:
            stack = read_stack(self.aws, self.stack_name)
        except NoStackError as error:
            raise NoStackError(f"{error} {self._other_installations()}".strip()) from error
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
        """The --stack or --cluster flag that a suggested command needs to find this installation.

        It begins with a space, and is empty if no flag is needed.
        """
        if self.stack_name != DEFAULT_STACK and self.installation is None:
            return f" --stack {self.stack_name}"
        return f" --cluster {self.cluster}" if self.cluster else ""

    @cached_property
    def kube(self) -> Kube:
        return self.kube_for(self.settings.cluster_name)

    def teardown_notes(self) -> list[str]:
        """Returns sentences on what `lastcall teardown` blocks in the cluster, and how to end that.

        The list is empty if no teardown is under way.
        """
        cluster = self.settings.cluster_name
        signs = teardown_signs(self.kube, cluster, time.time())
        return [*signs, way_out(cluster)] if signs else []

    def kube_for(self, cluster: str) -> Kube:
        """Returns a Kubernetes client from the kubeconfig. Raises if it is for another cluster."""
        from lastcall_cli.kube.kubeconfig import context_for, open_cluster

        address = eks.describe_cluster(self.aws, cluster)
        context = self.context
        if context is None and self.cluster is not None:
            context = context_for(address.endpoint)
        kube = open_cluster(context)
        # Through a tunnel the address differs, but each EKS cluster has a CA of its own.
        ca_bundle = kube.ca_bundle.strip()
        same_ca = ca_bundle and ca_bundle in address.ca_bundle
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
            if installation := Search(self.aws).for_cluster(cluster):
                return installation
        except DeniedError as denial:
            cause = f"{denial.cause.rstrip('.')}. So lastcall could not be found for {where}"
            raise DeniedError(denial.operation, cause, denial.code) from denial
        step = self._other_installations() or "Check --region and --profile."
        raise LastcallError(f"lastcall is not installed for {where}. {step}")

    def _other_installations(self) -> str:
        """A sentence that names the clusters for which lastcall is installed, if any are found."""
        with suppress(ApiError):
            if names := [installation.cluster for installation in Search(self.aws).all()]:
                return f"lastcall is installed for: {', '.join(names)}. Pass one as --cluster."
        return ""
