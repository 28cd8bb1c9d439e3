"""The removal of one of a workload's nodes, as the drain's rules need to see it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lastcall.drain.balancers import memberships
from lastcall.drain.departure import opening
from lastcall.drain.model.observed import (
    Balancer,
    Budget,
    IpGroup,
    Node,
    Observation,
    Pod,
    Reading,
    Service,
    Surroundings,
    TargetHealth,
    TargetState,
    Workload,
)
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.pods.judging import judge_pod
from lastcall.drain.pods.needs import needs_of
from lastcall.drain.pods.verdicts import Judged
from lastcall.settings import Settings
from lastcall_cli.check.app import App

INSTANCE, _OTHER_INSTANCE = "the leaving instance", "an instance that stays"


@dataclass(frozen=True)
class Removal:
    app: App
    node: str
    own: Sequence[Judged]  # The workload's pods there.
    settings: Settings
    now: float

    @cached_property
    def pods(self) -> list[Judged]:
        """Its own, and the neighbours that leave with them."""
        beside = (other.pod for other in self.app.neighbours if other.pod.node == self.node)
        return [*self.own, *(_judge(pod, self.settings, self.now) for pod in beside)]

    @cached_property
    def budgets(self) -> list[Budget]:
        theirs = (budget for other in self.app.neighbours for budget in other.budgets)
        return list({budget.name: budget for budget in (*self.app.budgets, *theirs)}.values())

    @cached_property
    def seen(self) -> Observation:
        app = self.app
        ready = {service.title: service.ready for service in app.services}
        pods = tuple(judged.pod for judged in self.pods)
        local = (replace(service, ready=ready[service.title]) for service in app.local)
        return Observation(
            Node(self.node, INSTANCE),
            pods,
            surroundings={judged.pod.uid: self._around(judged) for judged in self.pods},
            services=tuple(service for service in local if any(map(service.selects, pods))),
            shinyproxy_apps=app.shared_apps,
            volumes=(),
            leaving=frozenset([self.node]),
            is_last_node=False,
        )

    @cached_property
    def balanced(self) -> list[str]:
        """The Local Services that are taken to have a balancer with the node as its target."""
        by_address = {group.service for group in self.app.ip_groups}
        return [service.title for service in self.seen.services if service.title not in by_address]

    def drain(self) -> Drain:
        """The record of a drain that begins now."""
        policy = Policy(Mode.ENFORCE, self.settings.max_hold)
        drain = opening.open_drain(INSTANCE, None, policy, self.now)
        opening.record_node(drain, self.seen.node, self.now)
        for service in self.seen.services:
            if service.title in self.balanced:
                nodes = {endpoint.node for endpoint in service.ready}
                reading = self._reading(
                    service.title, min(service.node_ports, default=30000), nodes
                )
                memberships.take_reading(drain, reading, (INSTANCE,), self.settings)
        return drain

    def _reading(self, name: str, port: int, serving: set[str]) -> Reading:
        healthy = {INSTANCE: self.node in serving, _OTHER_INSTANCE: bool(serving - {self.node})}
        targets = tuple(
            TargetState(
                instance,
                {"Id": instance, "Port": port},
                TargetHealth.HEALTHY if is_healthy else TargetHealth.UNHEALTHY,
            )
            for instance, is_healthy in healthy.items()
        )
        # Only AWS knows its delay. A longer one would hold the node for longer, and harm no pod.
        return Reading(Balancer(name, name, "nlb"), targets, self.now, self.settings.nlb_min_drain)

    def _around(self, judged: Judged) -> Surroundings:
        app, pod = self.app, judged.pod
        services = _services_of(app, pod)
        titles = {service.title for service in services}
        groups = tuple(group for group in self._ip_groups if group.service in titles)
        around = Surroundings(services, groups, policy_words=app.policy_words)
        if not needs_of(judged, self.settings).replicas:
            return around
        workload, claim = self._workloads.get(pod.owner_uid), app.sole_claim
        for other in app.neighbours:
            if other.pod.uid == pod.uid:
                workload, claim = other.workload, other.sole_claim
        workload = workload or self._services_replicas(pod, around)
        budgets = tuple(budget for budget in self.budgets if workload and budget.covers(pod))
        return replace(around, workload=workload, budgets=budgets, sole_claim=claim)

    @cached_property
    def _workloads(self) -> dict[str | None, Workload]:
        return {uid: replace(owner, pods=self.app.pods) for uid, owner in self.app.owners.items()}

    def _services_replicas(self, pod: Pod, around: Surroundings) -> Workload | None:
        if (service := around.widest_service(pod)) is None:
            return None
        if service.title not in self._workloads:
            known = (*self.app.pods, *(other.pod for other in self.app.neighbours))
            members = {
                endpoint.pod_uid: Pod(pod.namespace, "", endpoint.pod_uid, node=endpoint.node)
                for endpoint in service.ready
            } | {other.uid: other for other in known if service.selects(other.labels)}
            pods = tuple(members.values())
            self._workloads[service.title] = Workload(
                "Service", pod.namespace, service.name, pods=pods, replicas=len(pods)
            )
        return self._workloads[service.title]

    @cached_property
    def _ip_groups(self) -> list[IpGroup]:
        """Each ready endpoint is taken to be a healthy target."""
        ready = {service.title: service.ready for service in self.app.services}
        return [
            group
            if group.targets is None
            else replace(
                group,
                targets={found.address: TargetHealth.HEALTHY for found in ready[group.service]},
            )
            for group in self.app.ip_groups
        ]


def worst_removals(app: App, settings: Settings, now: float) -> list[Removal]:
    """One for each mix of pods that a node has: of those nodes, the one with the most."""
    on_node = defaultdict[str, list[Judged]](list)
    for pod in app.pods:
        if pod.node:
            on_node[pod.node].append(_judge(pod, settings, now))
    worst: dict[frozenset[object], str] = {}
    for node, own in sorted(on_node.items(), key=lambda pair: (-len(pair[1]), pair[0])):
        beside = (other.pod.uid for other in app.neighbours if other.pod.node == node)
        worst.setdefault(frozenset([*beside, *(sort_of(app, judged) for judged in own)]), node)
    return [Removal(app, node, on_node[node], settings, now) for node in worst.values()]


def sort_of(app: App, judged: Judged) -> object:
    """Pods of one sort have the same fate, such as the replicas that are not the leader."""
    pod = judged.pod
    # Each pod of a StatefulSet may have a Service of its own, and these are all alike.
    services = frozenset(
        (service.headless, service.lists_unready, frozenset(service.selector), len(service.ready))
        for service in _services_of(app, pod)
    )
    covered = tuple(budget.covers(pod) for budget in app.budgets)
    return judged.verdict.action, pod.owner_uid, pod.ready, pod.pre_stop, services, covered


def _services_of(app: App, pod: Pod) -> tuple[Service, ...]:
    return tuple(
        service
        for service in app.services
        if (service.selects(pod.labels) if service.selector else service.lists(pod))
    )


def _judge(pod: Pod, settings: Settings, now: float) -> Judged:
    """Judges the pod as it will be, once a protection that has an end has run out."""
    judged = judge_pod(pod, settings, now)
    if judged.verdict.until is None:
        return judged
    left = judged.verdict.until - now
    return judge_pod(replace(pod, started_at=(pod.started_at or now) - left - 1), settings, now)


def first_of_each_sort(app: App, pods: Iterable[Judged], most: int) -> list[Judged]:
    by_sort = defaultdict[object, list[Judged]](list)
    for judged in pods:
        by_sort[sort_of(app, judged)].append(judged)
    return [judged for alike in by_sort.values() for judged in alike[:most]]
