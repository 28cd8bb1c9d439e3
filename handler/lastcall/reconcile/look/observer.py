"""Makes a drain's `Observation`: its Node, its pods, and whatever else the rules need to decide.

It changes neither the cluster nor the drain's record.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from lastcall.drain.balancers import security_groups
from lastcall.drain.balancers.memberships import may_reach_host_ports
from lastcall.drain.model import marks
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import (
    Node,
    Observation,
    Pod,
    Pods,
    Services,
    Source,
    Surroundings,
)
from lastcall.drain.model.record import UID_PREFIX, Drain
from lastcall.drain.outcome import endings
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.judging import judge_all, needs_of, needs_template
from lastcall.drain.stages.evict import needs_attachments
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.reconcile.look.other_nodes import OtherNodes
from lastcall.reconcile.read.cluster import ClusterReader
from lastcall.reconcile.read.surroundings import SurroundingsReader
from lastcall.reconcile.runtime.invocation import Invocation

_READS_AT_ONCE = 4  # For each drain.
_EVICTS_WITHIN = 60.0
_LONGEST_DRAIN = 15 * 60.0  # An upgrade cordons a node hours before its turn.

Unread = dict[Source, str]


class Observer:
    """Observes the open drains in one pass.

    A source that cannot be read is named in the observation.
    """

    def __init__(self, run: Invocation, drains: Sequence[Drain]) -> None:
        self._run = run
        self._drains = drains
        self._emptying = [drain for drain in drains if drain.departure.phase is Phase.EMPTYING]
        self._queued = _queued(self._emptying, run.settings.max_parallel, run.now)
        # As the pass found them. What it does itself is shared out by `Allowances`.
        self._own_going = {drain.instance_id: _going(drain) for drain in drains}
        self._going = frozenset[str]().union(*self._own_going.values())
        self.reader = ClusterReader(run)
        self._others = OtherNodes(run)

    def look(self, drain: Drain, *, only_for_closing: bool = False) -> Observation:
        """Finds the drain's Node and observes it.

        Raises OutOfTimeError only if there is no time to read the Node or its pods.
        """
        unread: Unread = {}
        node = None
        with self._reading(Source.NODE, drain, unread):
            node = self.reader.find_node(drain)
        if unread and drain.node is None:
            return blind(unread[Source.NODE])
        if only_for_closing:
            seen = self._observe_for_closing(drain, node) if node else Observation(None)
            seen = replace(seen, is_for_closing=True)
        else:
            seen = self._with_evictor(drain, self.observe(drain, node))
        if node and drain.departure.phase is Phase.EMPTYING and security_groups.may_matter(drain):
            seen = self._with_security_groups(drain, seen)
        is_last = self._others.is_last_node(drain, node, self._drained)
        return replace(seen, unread={**seen.unread, **unread}, is_last_node=is_last)

    def look_after_death(self, drain: Drain) -> Observation:
        """Reads what is left of a node whose instance is gone, and which pods had stopped first."""
        name = drain.node or ""
        node = self.reader.find_node(drain)
        stopped = self.reader.stopped_since(drain, name, drain.started_at - _EVICTS_WITHIN, ())
        return Observation(node, self.reader.pods(name), stopped_earlier=stopped)

    def _with_security_groups(self, drain: Drain, seen: Observation) -> Observation:
        leaving = self._emptying
        ids = {drain.instance_id, *(other.instance_id for other in leaving)}
        staying = self._others.staying_security_groups(drain, ids)
        if not security_groups.holds_last_rule(drain, leaving, staying):
            return seen
        until = security_groups.rule_needed_until(drain, leaving, self._run.settings, self._run.now)
        return replace(seen, holds_last_rule=True, rule_needed_until=until)

    def _with_evictor(self, drain: Drain, seen: Observation) -> Observation:
        """Adds the NodeClaim to the observation, and the pods that stopped before the drain began.

        Only a drain that another evictor drives needs these, and it can do without either.
        """
        gate = drain.departure.last_gate
        node = seen.node
        if node is None or not (gate or drain.departure.is_by_autoscaler):
            return seen
        claim = self.reader.claim(drain, node) if gate and gate.profile.deletes_node else None
        earlier: tuple[str, ...] | None = ()
        deleted = endings.unexplained_work(drain, seen.pods) if gate else set()
        if (drain.closing.residents is None or deleted) and Source.PODS not in seen.unread:
            began_at = gate.since if gate else drain.started_at
            marked_at = (claim and claim.deleted_at) or marks.marked_at(node)
            since = min(marked_at or began_at - _EVICTS_WITHIN, began_at) - 1
            if gate and gate.profile.owns_cordon:
                since = max(since, began_at - _LONGEST_DRAIN)
            here = [pod for pod in seen.pods if pod.title not in deleted]
            earlier = self.reader.stopped_since(drain, node.name, since, here)
        return replace(seen, claim=claim, stopped_earlier=earlier, is_behind=self._run.is_behind)

    def _observe_for_closing(self, drain: Drain, node: Node) -> Observation:
        """Observes only what the exclusion label depends on.

        The node's pods are read only if a load balancer may send straight to them.
        """
        if drain.closing.labelled_at is not None and Mark.LABEL in marks.marks_on(node):
            return Observation(node)
        unread: Unread = {}
        local: Services = ()
        with self._reading(Source.SERVICES, drain, unread):
            local = self.reader.local_services(drain)
        by_host_port = may_reach_host_ports(drain)
        seen = self._observe(drain, node, node.name if local or unread or by_host_port else None)
        if seen.services or any(pod.on_host_network and not pod.is_daemon for pod in seen.pods):
            return self.observe(drain, node, with_volumes=False)
        return replace(seen, launching=self._others.is_launching(drain))

    def observe(self, drain: Drain, node: Node | None, *, with_volumes: bool = True) -> Observation:
        """Observes everything that the stages need.

        The pods of a deleted Node are read too, because they run on for a while.
        """
        name = node.name if node else drain.node
        if name is None or (node is None and drain.instance_id in self.reader.without_pods):
            return Observation(None, volumes=())
        run = self._run
        seen = self._observe(drain, node, name)
        if Source.PODS in seen.unread:
            return seen
        unread = dict(seen.unread)
        apps = seen.shinyproxy_apps
        here, surroundings = self._surroundings(drain, seen)
        seen = replace(seen, pods=here, surroundings=surroundings)
        if any(shinyproxy.is_server(pod, run.settings) for pod in seen.pods):
            with self._reading(Source.SHINYPROXY_APPS, drain, unread):
                apps = self.reader.shinyproxy_apps(drain)
        attached = None
        if with_volumes and needs_attachments(drain, judge_all(drain, here, run.settings, run.now)):
            attached = self.reader.volumes(drain, name, here)
        launching = self._others.is_launching(drain)
        return replace(
            seen, shinyproxy_apps=apps, volumes=attached, unread=unread, launching=launching
        )

    def _surroundings(
        self, drain: Drain, seen: Observation
    ) -> tuple[Pods, dict[str, Surroundings]]:
        """The node's pods with facts from their owners, and each pod's surroundings by UID."""
        # A pod that is stopping has no surroundings, but its verdict may depend on its template.
        live = [
            pod for pod in seen.pods if pod.is_live or (needs_template(pod) and not pod.finished)
        ]
        run = self._run
        if not live:
            return seen.pods, {}
        reader = SurroundingsReader(run, drain, seen, self.reader.written_at)
        marked: dict[str, Pod] = {}
        by_uid: dict[str, Surroundings] = {}

        def read(pod: Pod) -> None:
            pod = marked[pod.uid] = reader.with_owner(pod, with_template=needs_template(pod))
            if not pod.is_live:
                return
            (judged,) = judge_all(drain, [pod], run.settings, run.now)
            needs = needs_of(
                judged,
                run.settings,
                drain.state_of(pod).unlisting,
                has_evictor=drain.departure.gate is not None,
            )
            by_uid[pod.uid] = reader.read(pod, needs)

        # A pod with no Service and no named owner needs no call, and so no time.
        for pod in [pod for pod in live if not reader.needs_calls(pod)]:
            read(pod)
        todo = random.sample(live, len(live))  # So that a slow one cannot starve the others.
        todo = sorted(
            (pod for pod in todo if pod.uid not in by_uid), key=lambda pod: not pod.detached
        )
        for pod, error in run.reading.each(read, todo, _READS_AT_ONCE):
            run.report("Cluster not read: workloads", error, drain)
            by_uid[pod.uid] = Surroundings(reader.services_of(pod), unread=str(error))
        return tuple(marked.get(pod.uid, pod) for pod in seen.pods), by_uid

    def _observe(self, drain: Drain, node: Node | None, pods_of: str | None) -> Observation:
        unread = Unread()
        here: Pods = ()
        local: Services = ()
        marker = None
        if pods_of is not None:
            with self._reading(Source.PODS, drain, unread):
                here = self.reader.pods(pods_of)
        with self._reading(Source.SERVICES, drain, unread):
            local = self.reader.local_services_of(drain, here, unread.get(Source.PODS))
        with self._reading(Source.TEARDOWN, drain, unread):
            marker = self.reader.teardown(drain)
        leaving = self._leaving
        has_pods = any(pod.is_live and not pod.is_daemon for pod in here)
        is_partial = drain.departure.phase is Phase.SOME_PODS
        is_new_to_leaving = node is not None and not (node.name in leaving or is_partial)
        return Observation(
            node=node,
            pods=here,
            services=local,
            leaving=leaving | {node.name} if node and is_new_to_leaving else leaving,
            moving=self._moving,
            going=self._going - self._own_going.get(drain.instance_id, set()),
            still_open=self._still_open - {node.name if node else ""},
            queued=drain.instance_id in self._queued,
            teardown=marker,
            lacks_new_node=has_pods and self._others.lacks_new_node(drain, node),
            no_node_stays=has_pods and self._others.leaves_no_node(drain),
            unread=unread,
        )

    @contextmanager
    def _reading(self, source: Source, drain: Drain, unread: Unread) -> Iterator[None]:
        try:
            yield
        except LastcallError as error:
            if isinstance(error, OutOfTimeError) and source in (Source.NODE, Source.PODS):
                raise
            unread[source] = str(error)
            self._run.report(f"Cluster not read: {source}", error, drain)

    @cached_property
    def _leaving(self) -> frozenset[str]:
        """The names of the nodes that are being emptied.

        It is first read after the new drains' Nodes are found.
        """
        return frozenset(drain.node for drain in self._emptying if drain.node)

    @cached_property
    def _drained(self) -> frozenset[str]:
        return frozenset(
            drain.instance_id
            for drain in self._drains
            if drain.departure.phase is not Phase.REOPENING
        )

    @cached_property
    def _still_open(self) -> frozenset[str]:
        return frozenset(
            drain.node for drain in self._emptying if drain.node and not drain.closing.labelled_at
        )

    @cached_property
    def _moving(self) -> frozenset[str]:
        return frozenset(title for drain in self._drains for title in list(drain.closing.moving))


def blind(cause: str) -> Observation:
    """An observation of a node in which every read has failed, for the given reason."""
    return Observation(None, unread=dict.fromkeys(Source, cause))


def _going(drain: Drain) -> set[str]:
    """The UIDs of a drain's pods that are out of their Services, stopping, or free to evict."""
    gate = drain.departure.gate
    let_through = gate.let_through if gate else []
    states = drain.pods.items()
    return {uid for uid, state in states if state.is_going or uid[:UID_PREFIX] in let_through}


def _queued(drains: Sequence[Drain], limit: int | None, now: float) -> set[str]:
    """The instances whose drains must wait their turn under `MaxParallel`.

    Older and more urgent drains of the same group go first.
    """
    queued = set()
    busy = Counter[str]()
    for drain in sorted(
        drains,
        key=lambda drain: (not drain.departure.is_due(now), drain.started_at, drain.instance_id),
    ):
        if (
            limit is not None
            and drain.group
            and drain.progress.evicting
            and not drain.departure.has_fixed_end
        ):
            busy[drain.group] += 1
            if busy[drain.group] > limit:
                queued.add(drain.instance_id)
    return queued
