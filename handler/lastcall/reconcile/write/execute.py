"""Carries out the writes that a plan asks for, and records the result of each."""

import operator
import random
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from functools import partial

from lastcall.drain.departure import closing
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.settling import record_release
from lastcall.drain.pods import detachment
from lastcall.errors import ApiError, ConflictError, UnreachableError
from lastcall.kube import nodes, pods
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.balancers import deregister, register
from lastcall.reconcile.write.change_pods import give_notice, make_change, stop
from lastcall.type_aliases import Json

_PATCH_ATTEMPTS = 4
_WRITES_AT_ONCE = 4  # For each drain.


class Executor:
    """Makes the writes of one pass. A write that fails or is refused stops no other write."""

    def __init__(self, run: Invocation, records: Records) -> None:
        self._run = run
        self._records = records
        self._tried: set[tuple[str, Mark]] = set()
        self._released: list[Drain] = []

    def carry_out(self, drain: Drain, plan: Plan) -> None:
        """Makes all the plan's writes except for deregistrations, whose calls the drains share."""
        writes = _pod_writes(self._run, drain, plan)
        if plan.marks:
            # One that keeps failing, perhaps slowly, must not take the pods' time.
            place = 0 if plan.marks.isdisjoint(drain.failures) else len(writes)
            writes.insert(place, partial(self.put_marks, drain, plan.node, plan.marks))
        if plan.reopen and plan.node is not None:
            writes.insert(0, partial(patch_node, self._run, plan.node, marks.reopen_patch))
        for _, error in self._run.writing.each(operator.call, writes, _WRITES_AT_ONCE):
            self._run.report("Write to a pod failed", error, drain)
        register(self._run, {key: drain.balancers[key] for key in plan.register})
        for pod in (*plan.evict, *plan.delete, *(change.pod for change in plan.changes)):
            self._run.runtime.pods_written_at[pod.namespace] = self._run.now
        if plan.release:
            self.release(drain)

    def put_marks(self, drain: Drain, node: Node | None, wanted: Set[Mark]) -> Node | None:
        """Puts the wanted cordon, taint or label on the Node, trying each once in a pass.

        Returns the patched Node, or None if no patch was tried.
        """
        untried = {mark for mark in wanted if (drain.instance_id, mark) not in self._tried}
        if node is None or not untried:
            return None
        self._tried |= {(drain.instance_id, mark) for mark in untried}
        node = self._put_marks(drain, node, untried)
        closing.record_marks(drain, node, self._run.now)
        return node

    def deregister(self, wanted: Sequence[tuple[Drain, list[str]]]) -> list[Drain]:
        """Deregisters each drain's instance from the balancers with these ids.

        Returns the drains for which the rate limit has kept a call back.
        """
        run = self._run
        # A target with no delay vanishes at once, so the journal must know of it first.
        unsaved = [
            drain
            for drain, keys in wanted
            if not self._records.cached(drain).saved_balancers.issuperset(keys)
        ]
        failed = set()
        for drain, error in run.writing.each(self._records.save, unsaved):
            run.report(Work.RELEASES.failure, error, drain)
            failed.add(drain.instance_id)
        return deregister(run, [pair for pair in wanted if pair[0].instance_id not in failed])

    def release(self, drain: Drain) -> None:
        """Completes the drain's lifecycle action.

        The outcome is saved first, and only one of two racing passes can save it.
        """
        hook = drain.hook
        self._records.save(drain)
        if hook and not drain.released_at and drain.outcome is not Outcome.RELEASED_ELSEWHERE:
            self._run.autoscaling.complete(drain.group, hook.name, drain.instance_id, drain.result)
        record_release(drain, self._run.now)
        self._released.append(drain)

    def file_released(self) -> None:
        """Moves the released drains to the history.

        No instance waits for that, so it comes last.
        """
        for drain, error in self._run.saving.each(self._records.finish, self._released):
            self._run.report("Drain not moved to the history", error, drain)
        self._released.clear()

    def _put_marks(self, drain: Drain, node: Node, wanted: Set[Mark]) -> Node:
        run = self._run
        try:
            run.writing.check()
            return patch_node(run, node, lambda fresh: marks.marking_patch(fresh, wanted))
        except ApiError as error:
            if len(wanted) > 1 and not isinstance(error, UnreachableError | ConflictError):
                # A policy may forbid only one of them.
                for mark in sorted(wanted):
                    node = self._put_marks(drain, node, {mark})
                return node
            run.report("Node not marked", error, drain)
            for mark in wanted:
                pacing.record_result(drain, mark, str(error), run.now)
            return node


def reopen_now(run: Invocation, plan: Plan) -> None:
    """Removes lastcall's marks from a Node and its pods, where no drain is open.

    Raises if a write fails.
    """
    if plan.node is not None and plan.reopen:
        patch_node(run, plan.node, marks.reopen_patch)
    for change in plan.changes:
        pods.patch(run.kube, change.pod, detachment.patch_for(change.pod, None))
    for pod in plan.unannounce:
        pods.set_stop_time(run.kube, pod, None)


def patch_node(run: Invocation, node: Node, make_patch: Callable[[Node], Json | None]) -> Node:
    """Patches the Node, and returns the result.

    A conflict is retried, because kubelets write to Nodes too.
    """
    for attempts_left in reversed(range(_PATCH_ATTEMPTS)):
        patch = make_patch(node)
        if patch is None:
            break
        try:
            return nodes.patch_node(run.kube, node.name, patch)
        except ConflictError:
            may_retry = attempts_left and not run.writing.spent
            fresh = nodes.get_node(run.kube, node.name) if may_retry else None
            if fresh is None or fresh.instance_id != node.instance_id:
                raise
            node = fresh
    return node


def _pod_writes(run: Invocation, drain: Drain, plan: Plan) -> list[Callable[[], object]]:
    """The plan's writes to pods, most urgent first."""

    def evict_in_turn(siblings: list[Pod]) -> None:
        for pod in siblings:
            run.writing.check()
            stop(run, drain, pod, deletes=False)

    # Pods of one owner share a budget. Evicted at once, they conflict over it in the API server,
    # which then sleeps for half a second a time.
    by_owner: dict[str, list[Pod]] = defaultdict(list)
    # Those that were refused before go last, and in a new order, so that none starves another.
    shuffled = random.sample(plan.evict, len(plan.evict))
    for pod in sorted(shuffled, key=lambda pod: drain.state_of(pod).refusal is not None):
        by_owner[pod.owner_uid or pod.uid].append(pod)
    untried = [group for group in by_owner.values() if drain.state_of(group[0]).refusal is None]
    return [
        *(partial(stop, run, drain, pod, deletes=True) for pod in plan.delete),
        *(partial(make_change, run, drain, change) for change in plan.changes),
        *(partial(evict_in_turn, group) for group in untried),
        *(partial(pods.set_stop_time, run.kube, pod, None) for pod in plan.unannounce),
        *(partial(give_notice, run, notice) for notice in plan.notices),
        *(partial(evict_in_turn, group) for group in list(by_owner.values())[len(untried) :]),
    ]
