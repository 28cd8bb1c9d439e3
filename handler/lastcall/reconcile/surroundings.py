"""Reads what is around a pod: its Services, target groups, replicas, budgets and policies."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

from lastcall.drain import twins
from lastcall.drain.detachment import DETACHED
from lastcall.drain.observed import IpGroup, Pod, Service, Surroundings, Workload
from lastcall.drain.residents import Judged
from lastcall.drain.verdicts import Action, endless_marks
from lastcall.errors import DeniedError
from lastcall.kube import budgets, network_policies, owners, pods, volumes
from lastcall.kube.client import Kube
from lastcall.kube.services import Services
from lastcall.kube.target_group_bindings import Binding, ip_bindings
from lastcall.label_selectors import Selector
from lastcall.settings import Settings

T = TypeVar("T")


class Cache(Protocol):
    def __call__(self, key: Hashable, load: Callable[[], T], /) -> T: ...


class NamespaceCache(Protocol):
    def __call__(self, namespace: str, key: Hashable, load: Callable[[], T], /) -> T: ...


class _Forbidden:
    """Stands for the result of a read that RBAC denies, so that the denial is kept as one is."""


@dataclass(frozen=True)
class SurroundingsReader:
    """Raises on any failure but a denial, which an earlier release's RBAC gives."""

    kube: Kube
    settings: Settings
    services: Services | None  # None: they could not be listed.
    recent: Cache  # For what changes slowly.
    fresh: NamespaceCache  # For what a write depends on.
    read_group: Callable[[Binding, bool], IpGroup]  # With its targets, or without.

    def services_of(self, pod: Pod) -> tuple[Service, ...]:
        return self.services.selecting(pod) if self.services else ()

    def needs_calls(self, pod: Pod) -> bool:
        return bool(self.services_of(pod) or (pod.owner_name and pod.owner_kind in owners.KINDS))

    def with_template_marks(self, pod: Pod) -> Pod:
        owner = self._owner(pod, set()) if endless_marks(pod.annotations) else None
        return replace(pod, template_marks=owner.template_marks) if owner else pod

    def read(self, judged: Judged, *, has_left: bool = False) -> Surroundings:
        """`has_left` says that no target group lists the pod any more."""
        pod, denied = judged.pod, set[str]()
        around = Surroundings(self.services_of(pod))
        if endless_marks(pod.annotations):
            self._owner(pod, denied)
        is_moved = judged.is_workload and judged.verdict.action is Action.EVICT
        if pod.detached or (is_moved and pod.ready):
            around = self._with_replicas(pod, around, denied)
        has_twin = bool(pod.detached) or not twins.reason_against_twin(pod, around, self.settings)
        if has_twin:
            around = self._with_obstacles(pod, around, denied)
        groups = self._ip_groups(around.services, denied, with_targets=has_twin and not has_left)
        return replace(around, ip_groups=groups, denied=frozenset(denied))

    def _with_replicas(self, pod: Pod, around: Surroundings, denied: set[str]) -> Surroundings:
        kube, namespace = self.kube, pod.namespace
        fresh: Cache = partial(self.fresh, namespace)
        owner = self._owner(pod, denied)
        if owner and owner.deployment:
            load = partial(owners.get_owner, kube, "Deployment", namespace, owner.deployment)
            key = "Deployment", owner.deployment
            owner = self._try(fresh, key, load, "get deployments", denied)
        if owner is None:
            return self._with_endpoints(pod, around)
        # First, so that a pod which is detached in between is not missed by both lists.
        selected = self._pods(namespace, owner.selector)
        detached = self._pods(namespace, DETACHED)
        workload = owner.workload
        members = {one.uid: one for one in selected} | {
            one.uid: one
            for one in detached
            if one.detached
            and (workload.kind, workload.name) == ("Deployment", one.detached.deployment)
        }
        load_budgets = partial(budgets.list_budgets, kube, namespace)
        right = "list poddisruptionbudgets"
        found = self._try(fresh, "budgets", load_budgets, right, denied) or []
        return replace(
            around,
            workload=replace(workload, pods=tuple((members | {pod.uid: pod}).values())),
            detached=detached,
            budgets=tuple(budget for budget in found if budget.covers(pod)),
        )

    def _with_endpoints(self, pod: Pod, around: Surroundings) -> Surroundings:
        """Where the owner says nothing, the pods of the same Service are the replicas."""
        service = next((one for one in around.services if not one.headless), None)
        if service is None or pod.detached:
            return around
        selector = ",".join(f"{key}={value}" for key, value in sorted(service.selector.items()))
        members = self._pods(pod.namespace, selector)
        workload = Workload("Service", pod.namespace, service.name, members, len(members))
        return replace(around, workload=workload)

    def _with_obstacles(self, pod: Pod, around: Surroundings, denied: set[str]) -> Surroundings:
        policies: list[Selector] = []
        for right, list_selectors in (
            ("list networkpolicies", network_policies.network_policy_selectors),
            ("list securitygrouppolicies", network_policies.security_group_selectors),
        ):
            found = self._try(self.recent, right, partial(list_selectors, self.kube), right, denied)
            policies += (
                one.selector for one in found or () if one.namespace in (None, pod.namespace)
            )
        load = partial(volumes.sole_claim, self.kube, pod)
        claim = self.recent(("sole claim", pod.namespace, pod.claims), load) if pod.claims else ""
        return replace(around, policies=tuple(policies), sole_claim=claim)

    def _ip_groups(
        self, services: tuple[Service, ...], denied: set[str], *, with_targets: bool
    ) -> tuple[IpGroup, ...]:
        if not services:
            return ()
        right = "list targetgroupbindings"
        bindings = self._try(self.recent, right, partial(ip_bindings, self.kube), right, denied)
        groups: list[IpGroup] = []
        for service in services:
            bound = [binding for binding in bindings or () if binding.service == service.title]
            groups += (self.read_group(binding, with_targets) for binding in bound)
            if service.wants_ip_targets and not bound:
                groups.append(IpGroup(service.title, service.title))
        return tuple(groups)

    def _owner(self, pod: Pod, denied: set[str]) -> owners.Owner | None:
        kind, name = pod.owner_kind or "", pod.owner_name
        if kind not in owners.KINDS or not name:
            return None
        load = partial(owners.get_owner, self.kube, kind, pod.namespace, name)
        return self._try(
            self.recent, ("owner", pod.owner_uid), load, f"get {kind.lower()}s", denied
        )

    def _pods(self, namespace: str, selector: str) -> tuple[Pod, ...]:
        load = partial(pods.pods_in, self.kube, namespace, selector)
        return self.fresh(namespace, ("pods", selector), load)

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
