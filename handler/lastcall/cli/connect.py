"""The caller's way to AWS, to the deployed stack and to its cluster."""

import time
from dataclasses import dataclass
from functools import cached_property

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.aws.stacks import DeployedStack, read_stack
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube
from lastcall.kube.teardown_signs import teardown_signs, way_out
from lastcall.settings import Settings


@dataclass
class Connection:
    """Each part is made when it is first used, so `status` never needs Kubernetes."""

    profile: str | None
    region: str | None
    context: str | None
    stack_name: str

    @cached_property
    def aws(self) -> Aws:
        return Aws.for_user(self.profile, self.region)

    @cached_property
    def stack(self) -> DeployedStack:
        return read_stack(self.aws, self.stack_name)

    @property
    def settings(self) -> Settings:
        return self.stack.settings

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
        address = eks.describe_cluster(self.aws, cluster)
        kube = Kube.from_kubeconfig(self.context)
        # Through a tunnel the address differs, but each EKS cluster has a CA of its own.
        same_ca = bool(kube.ca_bundle.strip()) and kube.ca_bundle.strip() in address.ca_bundle
        if kube.endpoint.lower().rstrip("/") != address.endpoint.lower() and not same_ca:
            raise LastcallError(
                f"The kubeconfig points at {kube.endpoint}, but cluster {cluster} is at "
                f"{address.endpoint}. Pass --context, or run "
                f"`aws eks update-kubeconfig --name {cluster}`."
            )
        return kube
