"""Reads a pod's surroundings: its Services, target groups, replicas, budgets and policies."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from lastcall.drain.model.observed import (
    CHANGED,
    Budget,
    Endpoint,
    IpGroup,
    Observation,
    Pod,
    PodNeeds,
    Pods,
    Service,
    Services,
    Source,
    Surroundings,
    Workload,
)
from lastcall.drain.model.record import Drain
from lastcall.errors import ApiError, suppress_codes
from lastcall.kube import pods, policies, services, volumes, workloads
from lastcall.kube.api_server import admitting_pods
from lastcall.kube.services import Binding, list_bindings
from lastcall.label_selectors import Selector, from_manifest, or_value
from lastcall.reconcile.read.balancers import read_ip_group, unread_group
from lastcall.reconcile.read.cluster import CACHE_FOR, read_services
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.type_aliases import T

_FRESH_IF_SLOW_FOR = 90.0


class SurroundingsReader:
    """Reads the surroundings of one node's pods.

    A read that fails or is denied is named in the result, and the other reads go on. The pods of
    one workload get the same objects, so that each object is built and counted once.
    """

    def __init__(
        self, run: Invocation, drain: Drain, seen: Observation, written_at: Mapping[str, float]
    ) -> None:
        """`written_at` has the time of lastcall's last write to a pod, by namespace."""
        self._run = run
        self._drain = drain
        self._kube = run.kube
        self._written_at = written_at
        self._here = seen.pods  # They may have been listed at another time than the replicas.
        is_unread = Source.SERVICES in seen.unread
        self._services = (
            services.ServiceIndex((), {}, {}) if is_unread else read_services(run, drain)
        )
        self._workloads: dict[Hashable, Workload] = {}
        self._listings: dict[str, Service] = {}
        self._denied = defaultdict[str, set[str]](set)  # The missing RBAC rights, by pod UID.

    def services_of(self, pod: Pod) -> Services:
        return self._services.selecting(pod)

    def needs_calls(self, pod: Pod) -> bool:
        """Whether the pod has an owner or a Service, about which the cluster must be asked."""
        has_owner = pod.owner_name and pod.owner_kind in (*workloads.KINDS, "Job")
        return bool(self.services_of(pod) or has_owner or self._without_selector(pod))

    def with_owner(self, pod: Pod, *, with_template: bool) -> Pod:
        """The pod, with what its verdict needs to know of its owner and its Services."""
        owner = self._owner(pod, is_fresh=False) if with_template else None
        job = None
        if pod.owner_kind == "Job" and pod.owner_name:
            job = self._read(
                pod, "get jobs", workloads.get_job, pod.namespace, pod.owner_name, key=pod.owner_uid
            )
        selecting = self.services_of(pod)
        return replace(
            pod.behind(selecting),
            admits_pods=any(service.title in self._webhooks(pod) for service in selecting),
            template_marks=owner.template_marks if owner else frozenset(),
            has_retries=job is not None and job.has_retries,
        )

    def read(self, pod: Pod, needs: PodNeeds) -> Surroundings:
        """Reads the Services, replicas and budgets of a pod that has come from `with_owner`."""
        failures: list[ApiError] = []

        def attempt(read: Callable[..., T], *arguments: object) -> T | None:
            try:
                return read(*arguments)
            except ApiError as error:
                failures.append(error)
                return None

        workload = attempt(self._owners_replicas, pod) if needs.replicas else None
        callers = self.services_of(pod)
        if needs.endpoints:
            listed = attempt(self._with_endpoints, pod)
            callers = _listing_replicas(callers, workload) if listed is None else listed
        groups = []
        for service in callers:
            bound = [
                binding for binding in self._ip_bindings(pod) if binding.service == service.title
            ]
            groups += [
                attempt(read_ip_group, self._run, binding, needs.targets_may_age)
                or unread_group(binding)
                for binding in bound
            ]
            if service.wants_ip_targets and not bound:
                groups.append(IpGroup(service.title, service.title))
        result = Surroundings(callers, tuple(groups), policy_words=None)
        if needs.replicas and not (workload or failures):
            workload = self._services_replicas(pod, result)
        if workload or needs.budgets:
            budgets = attempt(self._budgets, pod)
            result = replace(
                result, budgets=tuple(budget for budget in budgets or () if budget.covers(pod))
            )
            if workload and budgets is None:  # A successor could get round an unknown budget.
                workload = replace(workload, no_successor="lastcall could not read its budgets")
        can_surge = workload and workload.reference and not workload.no_successor
        if pod.detached or (needs.obstacles and can_surge):
            result = replace(
                result, sole_claim=self._sole_claim(pod), policy_words=self._policy_words(pod)
            )
        if failures:
            self._run.report("Cluster not read: workloads", failures[0], self._drain)
            result = replace(result, unread=str(failures[0]))
        return replace(result, workload=workload, denied=frozenset(self._denied[pod.uid]))

    def _without_selector(self, pod: Pod) -> list[Service]:
        return self._services.without_selector.get(pod.namespace, [])

    def _with_endpoints(self, pod: Pod) -> Services:
        """The pod's Services with their endpoints, which also show any Service with no selector."""
        selecting = self.services_of(pod)
        others = self._without_selector(pod)
        if not (others or selecting):
            return ()
        load = partial(services.endpoints_in, self._kube, pod.namespace)
        ready = self._fresh(pod, "endpoints", load)

        def listing(service: Service) -> Service:
            if service.title not in self._listings:
                endpoints = tuple(map(self._with_pod, ready.get(service.name, ())))
                self._listings[service.title] = replace(service, ready=endpoints)
            return self._listings[service.title]

        return *map(listing, selecting), *(
            service for service in map(listing, others) if service.lists(pod)
        )

    def _with_pod(self, endpoint: Endpoint) -> Endpoint:
        """The endpoint with its pod. An endpoint that is kept by hand may have only an address."""
        if not endpoint.pod_uid:
            for pod in self._here:
                if pod.is_live and endpoint.address in pod.addresses:
                    return Endpoint(pod.uid, pod.node, endpoint.address)
        return endpoint

    def _budgets(self, pod: Pod) -> list[Budget] | None:
        right = "list poddisruptionbudgets"
        return self._read(pod, right, workloads.list_budgets, pod.namespace, is_fresh=True)

    def _owners_replicas(self, pod: Pod) -> Workload | None:
        """The pod's Deployment, Rollout, ReplicaSet or StatefulSet, with all its pods."""
        owner = self._owner(pod, is_fresh=True)
        if owner is None:
            return None
        if reference := owner.workload.reference:
            right = f"get {reference['kind'].lower()}s"
            above = self._read(
                pod,
                right,
                workloads.get_above,
                pod.namespace,
                reference,
                key=reference["uid"],
                is_fresh=True,
            )
            alone = replace(owner, workload=replace(owner.workload, reference=None))
            owner = alone if above is None else workloads.under(owner, above)
        if pod.owner_uid not in self._workloads:
            title = pod.workload_title
            members = tuple(
                other
                for other in self._pods(pod, owner.selector)
                if other.owner_uid == pod.owner_uid or other.workload_title == title
            )
            self._workloads[pod.owner_uid] = replace(owner.workload, pods=members)
        return self._workloads[pod.owner_uid]

    def _services_replicas(self, pod: Pod, surroundings: Surroundings) -> Workload | None:
        """The pods of this pod's largest Service, for a pod whose owner names no replicas."""
        service = surroundings.widest_service(pod)
        if service is None or pod.detached:
            return None
        if service.title not in self._workloads:
            members = self._pods(pod, from_manifest({"matchLabels": service.selector}))
            self._workloads[service.title] = Workload(
                "Service",
                pod.namespace,
                service.name,
                pods=members,
                replicas=sum(member.is_live for member in members),
            )
        return self._workloads[service.title]

    def _sole_claim(self, pod: Pod) -> str:
        load = partial(
            volumes.sole_claim, pod, partial(volumes.get_claim, self._kube, pod.namespace)
        )
        return self._recent(("sole claim", pod.namespace, pod.claims), load) if pod.claims else ""

    def _policy_words(self, pod: Pod) -> frozenset[str] | None:
        """The words in the policies that may name the pod.

        None if they are unread: no label is safe.
        """
        with suppress(ApiError):
            if words := self._read(pod, "list network policies", policies.read_policies):
                return words.about(pod.namespace)
        return None

    def _ip_bindings(self, pod: Pod) -> list[Binding]:
        bindings = self._read(pod, "list targetgroupbindings", list_bindings)
        return [binding for binding in bindings or () if binding.is_ip]

    def _owner(self, pod: Pod, *, is_fresh: bool) -> workloads.PodOwner | None:
        kind = pod.owner_kind or ""
        if kind not in workloads.KINDS or not pod.owner_name:
            return None
        arguments = kind, pod.namespace, pod.owner_name
        right = f"get {kind.lower()}s"
        return self._read(
            pod, right, workloads.get_owner, *arguments, key=pod.owner_uid, is_fresh=is_fresh
        )

    def _webhooks(self, pod: Pod) -> frozenset[str]:
        """The Services of the webhooks that admit pods, which only the eviction order needs."""
        with suppress(ApiError):
            return self._read(pod, "list webhook configurations", admitting_pods) or frozenset()
        return frozenset()

    def _pods(self, pod: Pod, selector: Selector) -> Pods:
        """The pods of this pod's namespace that match, or did until lastcall changed a label."""
        text = or_value(selector, CHANGED)
        listed = self._fresh(
            pod, ("pods", text), partial(pods.pods_in, self._kube, pod.namespace, text)
        )
        near = {
            other.uid: other for other in (*listed, *self._here) if other.namespace == pod.namespace
        }
        return tuple(other for other in near.values() if selector.matches(other.labels))

    def _read(
        self,
        pod: Pod,
        right: str,
        read: Callable[..., T],
        *arguments: object,
        key: Hashable = None,
        is_fresh: bool = False,
    ) -> T | None:
        """Calls `read` through the cache. If RBAC lacks the right, notes that and returns None.

        A denial is cached as a result is. `key` tells apart the reads that need the same right.
        """

        def load() -> list[T]:
            with suppress_codes("Forbidden"):
                return [read(self._kube, *arguments)]
            return []

        cache = partial(self._fresh, pod) if is_fresh else self._recent
        if result := cache((right, key), load):
            return result[0]
        self._denied[pod.uid].add(right)
        return None

    def _recent(self, key: Hashable, load: Callable[[], T]) -> T:
        """A read of something that changes slowly, which may be from an earlier pass."""
        return self._run.shared(self._drain, key, load, CACHE_FOR)

    def _fresh(self, pod: Pod, key: Hashable, load: Callable[[], T]) -> T:
        """A read in the pod's namespace on which a write depends.

        The read is from this pass or, if reads are slow, from after lastcall's last write there.
        """
        run = self._run
        since = max(self._written_at.get(pod.namespace, 0.0), run.started_at - _FRESH_IF_SLOW_FOR)
        return run.runtime.lookups.get(
            load, (pod.namespace, key), run.reading, since=since, strict=True
        )


def _listing_replicas(callers: Sequence[Service], workload: Workload | None) -> Services:
    """The Services with the workload's serving pods as endpoints, if the real ones are unread."""
    replicas = workload.pods if workload else ()
    serving = [pod for pod in replicas if pod.is_serving and not pod.set_unready]
    return tuple(
        replace(
            service,
            ready=tuple(
                Endpoint(pod.uid, pod.node) for pod in serving if service.selects(pod.labels)
            ),
        )
        for service in callers
    )
