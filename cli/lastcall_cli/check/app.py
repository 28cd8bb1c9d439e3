"""One workload, with all that decides what the removal of one of its nodes costs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

from lastcall.drain.model.observed import (
    Budget,
    Endpoint,
    IpGroup,
    LocalService,
    Pod,
    Service,
    Workload,
)
from lastcall.drain.pods.verdicts import REPLACE
from lastcall.kube.client import Json
from lastcall.kube.owners import pinned_node
from lastcall_cli.check.inventory import Autoscaler
from lastcall_cli.check.kinds import Key
from lastcall_cli.check.pod_specs import PodSpec, Port


@dataclass(frozen=True)
class Neighbour:
    """Another workload's pod that shares a Service, which nothing else on other nodes serves."""

    pod: Pod
    workload: Workload | None  # With its pods.
    budgets: tuple[Budget, ...]
    sole_claim: str


@dataclass(frozen=True)
class App:
    key: Key
    pods: tuple[Pod, ...]
    _: KW_ONLY
    labels: Mapping[str, str] = field(default_factory=dict)  # Of its own object.
    owners: Mapping[str | None, Workload] = field(default_factory=dict)  # By UID, without pods.

    # Their endpoints are its own, and enough of the others to stand for them all.
    services: tuple[Service, ...] = ()
    local: tuple[LocalService, ...] = ()  # Without endpoints.
    ip_groups: tuple[IpGroup, ...] = ()  # With empty targets, or with None if lastcall sees none.
    neighbours: tuple[Neighbour, ...] = ()
    budgets: tuple[Budget, ...] = ()
    sole_claim: str = ""
    spec: PodSpec = field(default=PodSpec(()))  # As its pods have it, with what was injected.
    target_ports: frozenset[Port] = frozenset()  # Those to which kube-proxy sends.
    policy_words: frozenset[str] | None = None  # Read only where a label would have to change.
    lacks_policies: bool = False  # They were needed, and could not be read.
    shared_apps: tuple[Pod, ...] = ()  # Of a ShinyProxy server.

    # For its remedy.
    template: Json | None = None
    template_in: Key | None = None  # None for the pods of an unknown controller.
    strategy: Json = field(default_factory=dict)
    autoscaler: Autoscaler | None = None

    unknown: str = ""  # Why nothing can be said of it.

    @property
    def replicas(self) -> int:
        """As its owner wants them. 0 if that does not say."""
        return max((owner.replicas for owner in self.owners.values()), default=0)

    @property
    def pinned_to(self) -> str:
        """The node that its template names."""
        return pinned_node(self.template["spec"]) if self.template else ""

    @property
    def may_run_twice(self) -> bool:
        """Whether its own manifests show that two of its pods may serve at once."""
        if self.sole_claim or any(
            pod.annotations.get(REPLACE, "true") != "true" for pod in self.pods
        ):
            return False
        surges = any(owner.max_surge and not owner.no_successor for owner in self.owners.values())
        is_scaled = self.autoscaler is not None and self.autoscaler.most > 1
        return is_scaled or (surges and not self.spec.data_store)

    def resized(self, replicas: int) -> "App":
        """With so many ready pods. New ones come to the node that has most, which is the worst."""
        ready = [pod for pod in self.pods if pod.ready]
        kept, model = ready[:replicas], ready[0]
        node = Counter(pod.node for pod in kept).most_common(1)[0][0]
        labels = self.owners[model.owner_uid].template_labels or model.labels
        names = [f"new pod {number}" for number in range(replicas - len(kept))]
        new = [
            replace(model, name=name, uid=name, addresses=(name,), node=node, labels=labels)
            for name in names
        ]
        gone = ready[replicas:]
        gone_uids = {pod.uid for pod in gone}

        def listing(service: Service) -> Service:
            left = (endpoint for endpoint in service.ready if endpoint.pod_uid not in gone_uids)
            added = (Endpoint(pod.uid, node, pod.uid) for pod in new if service.selects(labels))
            return replace(service, ready=(*left, *added))

        def recounted(budget: Budget) -> Budget:
            gained = sum(map(budget.covers, new)) - sum(map(budget.covers, gone))
            expected = budget.expected_pods and budget.expected_pods + replicas - self.replicas
            return budget.counted(expected, budget.healthy + gained)

        owner = self.owners[model.owner_uid]
        steps = owner.max_unavailable if replicas >= owner.replicas else 1
        owner = replace(owner, replicas=replicas, max_unavailable=steps)
        return replace(
            self,
            pods=tuple(replace(pod, owner_uid=model.owner_uid) for pod in (*kept, *new)),
            owners={model.owner_uid: owner},
            services=tuple(map(listing, self.services)),
            budgets=tuple(map(recounted, self.budgets)),
        )
