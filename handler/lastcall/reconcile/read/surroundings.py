"""Reads what is around a pod: its Services, target groups, replicas, budgets and policies."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

from lastcall.drain.model.observed import (
    CHANGED,
    Endpoint,
    IpGroup,
    Pod,
    Service,
    Surroundings,
    Workload,
)
from lastcall.drain.model.pod_needs import PodNeeds
from lastcall.errors import ApiError, DeniedError
from lastcall.kube import budgets, jobs, owners, pods, policies, services, volumes
from lastcall.kube.api_backends import admitting_pods
from lastcall.kube.client import Kube
from lastcall.kube.target_group_bindings import Binding, ip_bindings
from lastcall.label_selectors import Selector, from_manifest, or_value
from lastcall.reconcile.read.ip_groups import unseen

T = TypeVar("T")

# Rights, as a warning names them.
POLICIES, JOBS = "list network policies", "get jobs"


class Cache(Protocol):
    def __call__(self, key: Hashable, load: Callable[[], T], /) -> T: ...


class NamespaceCache(Protocol):
    def __call__(self, namespace: str, key: Hashable, load: Callable[[], T], /) -> T: ...


class _Forbidden:
    """Stands for the result of a read that RBAC denies, so that the denial is kept as one is."""


@dataclass(frozen=True)
class SurroundingsReader:
    """A read that fails is named in the result, and a denied one too. The others go on.

    Pods of one workload get the same objects, so that each is built and counted once.
    """

    kube: Kube
    services: services.Services | None  # None: they could not be listed.
    recent: Cache  # For what changes slowly.
    fresh: NamespaceCache  # For what a write depends on.
    read_group: Callable[[Binding, float | None], IpGroup]  # With targets of this age at most.
    here: Sequence[Pod] = ()  # The pods of the node, which may have been listed at another time.
    report: Callable[[ApiError], None] | None = None  # Without it, a failure is raised.
    _workloads: dict[Hashable, Workload] = field(default_factory=dict)
    _denied: dict[str, set[str]] = field(default_factory=dict)  # Rights, by pod UID.
    _listings: dict[str, Service] = field(default_factory=dict)

    def services_of(self, pod: Pod) -> tuple[Service, ...]:
        return self.services.selecting(pod) if self.services else ()

    def needs_calls(self, pod: Pod) -> bool:
        has_owner = pod.owner_name and pod.owner_kind in (*owners.KINDS, "Job")
        return bool(self.services_of(pod) or has_owner or self._without_selector(pod))

    def with_owner(self, pod: Pod, *, with_template: bool) -> Pod:
        """The pod with what its verdict needs to know of its owner and its Services."""
        denied = self._denied[pod.uid] = set()
        owner = self._owner(pod, self.recent, denied) if with_template else None
        job, selecting = self._job(pod, denied), self.services_of(pod)
        return replace(
            pod.behind(selecting),
            admits_pods=any(service.title in self._webhooks(denied) for service in selecting),
            template_marks=owner.template_marks if owner else frozenset(),
            has_retries=job is not None and job.has_retries,
        )

    def read(self, pod: Pod, needs: PodNeeds) -> Surroundings:
        """Takes a pod that has come from `with_owner`."""
        denied, failures = self._denied[pod.uid], list[ApiError]()
        around = Surroundings(self.services_of(pod), policy_words=None)
        if needs.replicas:
            with _noting(failures):
                around = replace(around, workload=self._owners_replicas(pod, denied))
        if needs.endpoints:
            found = None
            with _noting(failures):
                found = self._with_endpoints(pod)
            around = replace(around, services=_listing_replicas(around) if found is None else found)
        age = needs.targets_may_age
        around = replace(around, ip_groups=self._ip_groups(around.services, denied, age, failures))
        if needs.replicas:
            workload = around.workload or (
                None if failures else self._services_replicas(pod, around)
            )
            around = replace(around, workload=workload)
        if around.workload or needs.budgets:
            around = self._with_budgets(pod, around, denied, failures)
        workload = around.workload
        can_surge = workload and workload.reference and not workload.no_successor
        if pod.detached or (needs.obstacles and can_surge):
            around = self._with_obstacles(pod, around, denied)
        if failures:
            if self.report is None:
                raise failures[0]
            self.report(failures[0])
        return replace(
            around, denied=frozenset(denied), unread=str(failures[0]) if failures else ""
        )

    def _without_selector(self, pod: Pod) -> list[Service]:
        return self.services.without_selector.get(pod.namespace, []) if self.services else []

    def _with_endpoints(self, pod: Pod) -> tuple[Service, ...]:
        """Its Services with their endpoints. Only those tell of one without a selector."""
        selecting, others = self.services_of(pod), self._without_selector(pod)
        if not (others or selecting):
            return ()
        load = partial(services.endpoints_in, self.kube, pod.namespace)
        ready = self.fresh(pod.namespace, "endpoints", load)

        def listing(service: Service) -> Service:
            if service.title not in self._listings:
                found = tuple(map(self._with_pod, ready.get(service.name, ())))
                self._listings[service.title] = replace(service, ready=found)
            return self._listings[service.title]

        return *map(listing, selecting), *(
            service for service in map(listing, others) if service.lists(pod)
        )

    def _with_pod(self, endpoint: Endpoint) -> Endpoint:
        """One that is kept by hand may give nothing but an address."""
        for pod in () if endpoint.pod_uid else self.here:
            if pod.is_live and endpoint.address in pod.addresses:
                return Endpoint(pod.uid, pod.node, endpoint.address)
        return endpoint

    def _with_budgets(
        self, pod: Pod, around: Surroundings, denied: set[str], failures: list[ApiError]
    ) -> Surroundings:
        fresh: Cache = partial(self.fresh, pod.namespace)
        load, found = partial(budgets.list_budgets, self.kube, pod.namespace), None
        with _noting(failures):
            found = self._try(fresh, "budgets", load, "list poddisruptionbudgets", denied)
        if found is None and around.workload:  # A successor could get round one.
            no_successor = "lastcall could not read its budgets"
            return replace(around, workload=replace(around.workload, no_successor=no_successor))
        return replace(
            around, budgets=tuple(budget for budget in found or () if budget.covers(pod))
        )

    def _owners_replicas(self, pod: Pod, denied: set[str]) -> Workload | None:
        fresh: Cache = partial(self.fresh, pod.namespace)
        owner = self._owner(pod, fresh, denied)
        if owner is None:
            return None
        if reference := owner.workload.reference:
            load = partial(owners.get_above, self.kube, pod.namespace, reference)
            right = f"get {reference['kind'].lower()}s"
            above = self._try(fresh, ("above", reference["uid"]), load, right, denied)
            alone = replace(owner, workload=replace(owner.workload, reference=None))
            owner = alone if above is None else owners.under(owner, above)
        if pod.owner_uid not in self._workloads:
            key = pod.workload_title
            members = tuple(
                other
                for other in self._pods(pod.namespace, owner.selector)
                if other.owner_uid == pod.owner_uid or other.workload_title == key
            )
            self._workloads[pod.owner_uid] = replace(owner.workload, pods=members)
        return self._workloads[pod.owner_uid]

    def _services_replicas(self, pod: Pod, around: Surroundings) -> Workload | None:
        service = around.widest_service(pod)
        if service is None or pod.detached:
            return None
        if service.title not in self._workloads:
            members = self._pods(pod.namespace, from_manifest({"matchLabels": service.selector}))
            self._workloads[service.title] = Workload(
                "Service",
                pod.namespace,
                service.name,
                pods=members,
                replicas=sum(member.is_live for member in members),
            )
        return self._workloads[service.title]

    def _with_obstacles(self, pod: Pod, around: Surroundings, denied: set[str]) -> Surroundings:
        load = partial(
            volumes.sole_claim, pod, partial(volumes.get_claim, self.kube, pod.namespace)
        )
        claim = self.recent(("sole claim", pod.namespace, pod.claims), load) if pod.claims else ""
        try:
            read = partial(policies.read_policies, self.kube)
            found = self._try(self.recent, "policies", read, POLICIES, denied)
        except ApiError:
            found = None  # Then no label is changed, and the rest goes on.
        words = found.about(pod.namespace) if found else None
        return replace(around, policy_words=words, sole_claim=claim)

    def _ip_groups(
        self,
        found: tuple[Service, ...],
        denied: set[str],
        targets_may_age: float | None,
        failures: list[ApiError],
    ) -> tuple[IpGroup, ...]:
        if not found:
            return ()
        right = "list targetgroupbindings"
        bindings = self._try(self.recent, right, partial(ip_bindings, self.kube), right, denied)
        groups: list[IpGroup] = []
        for service in found:
            bound = [binding for binding in bindings or () if binding.service == service.title]
            for binding in bound:
                group = unseen(binding)
                with _noting(failures):
                    group = self.read_group(binding, targets_may_age)
                groups.append(group)
            if service.wants_ip_targets and not bound:
                groups.append(IpGroup(service.title, service.title))
        return tuple(groups)

    def _owner(self, pod: Pod, cache: Cache, denied: set[str]) -> owners.PodOwner | None:
        kind, name = pod.owner_kind or "", pod.owner_name
        if kind not in owners.KINDS or not name:
            return None
        load = partial(owners.get_owner, self.kube, kind, pod.namespace, name)
        return self._try(cache, ("owner", pod.owner_uid), load, f"get {kind.lower()}s", denied)

    def _webhooks(self, denied: set[str]) -> frozenset[str]:
        """The Services that admit pods. They only decide an order, so a failure gives none."""
        load, right = partial(admitting_pods, self.kube), "list webhook configurations"
        with suppress(ApiError):
            return self._try(self.recent, right, load, right, denied) or frozenset()
        return frozenset()

    def _job(self, pod: Pod, denied: set[str]) -> jobs.Job | None:
        if pod.owner_kind != "Job" or not pod.owner_name:
            return None
        load = partial(jobs.get_job, self.kube, pod.namespace, pod.owner_name)
        return self._try(self.recent, ("job", pod.owner_uid), load, JOBS, denied)

    def _pods(self, namespace: str, selector: Selector) -> tuple[Pod, ...]:
        """Those that it selects, or did until we changed a label."""
        text = or_value(selector, CHANGED).text
        listed = self.fresh(
            namespace, ("pods", text), partial(pods.pods_in, self.kube, namespace, text)
        )
        near = {pod.uid: pod for pod in (*listed, *self.here) if pod.namespace == namespace}
        return tuple(pod for pod in near.values() if selector.matches(pod.labels))

    def _try(
        self, cache: Cache, key: Hashable, load: Callable[[], T], right: str, denied: set[str]
    ) -> T | None:
        def load_if_allowed() -> T | _Forbidden:
            try:
                return load()
            except DeniedError as error:
                if error.code != "Forbidden":
                    raise
                return _Forbidden()

        found = cache(key, load_if_allowed)
        if isinstance(found, _Forbidden):
            denied.add(right)
            return None
        return found


@contextmanager
def _noting(failures: list[ApiError]) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        failures.append(error)


def _listing_replicas(around: Surroundings) -> tuple[Service, ...]:
    """Its Services, with what the workload's own pods tell of their endpoints."""
    serving = [pod for pod in (around.workload.pods if around.workload else ()) if pod.is_serving]
    return tuple(
        replace(
            service,
            ready=tuple(
                Endpoint(pod.uid, pod.node)
                for pod in serving
                if service.selects(pod.labels) and not pod.set_unready
            ),
        )
        for service in around.services
    )
