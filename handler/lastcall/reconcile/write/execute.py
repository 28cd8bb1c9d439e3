"""Carries out the effects of plans, and records what came of each."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from functools import partial

from lastcall.drain.departure import closing
from lastcall.drain.model import failures, marks
from lastcall.drain.model.marks import Mark, Patch
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.model.plan import Plan, PodNotice, PodStep
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome import disruptions
from lastcall.drain.outcome.ending import record_release
from lastcall.drain.pods import detachment
from lastcall.drain.pods.allowances import Allowances
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.errors import ApiError, ConflictError, UnreachableError
from lastcall.kube import events, nodes, pods
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.change_pods import make_change, stop
from lastcall.reconcile.write.deregister import deregister
from lastcall.reconcile.write.register import register

_PATCH_ATTEMPTS = 4
_WRITES_AT_ONCE = 4  # For each drain.
_EVENTS_FOR = 3.0


class Executor:
    """One write that fails or is refused stops no other."""

    def __init__(self, run: Invocation, records: Records) -> None:
        self._run = run
        self._records = records
        self._tried: set[tuple[str, Mark]] = set()
        self._allowances = Allowances()
        self._released: list[Drain] = []
        self._deregistrations: dict[str, tuple[Drain, list[str]]] = {}

    def carry_out(self, drain: Drain, plan: Plan) -> None:
        """Deregistrations are only gathered here, so that drains can share their calls."""
        self.gather_deregistrations(drain, plan)
        self._allowances.trim(plan)
        self._save_choices(drain, plan)
        writes = pod_writes(self._run, drain, plan)
        if plan.marks:
            # One that keeps failing, perhaps slowly, must not take the pods' time.
            place = 0 if plan.marks.isdisjoint(drain.failures) else len(writes)
            writes.insert(place, partial(self.put_marks, drain, plan))
        if plan.reopen and plan.node is not None:
            writes.insert(0, partial(patch_node, self._run, plan.node, marks.reopen_patch))
        write_side_by_side(self._run, drain, writes)
        register(self._run, {key: drain.balancers[key] for key in plan.register})
        for pod in (*plan.evict, *plan.delete, *(change.pod for change in plan.changes)):
            self._run.runtime.pods_written_at[pod.namespace] = self._run.clock.now()
        if plan.release:
            self.release(drain)

    def put_marks(self, drain: Drain, plan: Plan) -> Node | None:
        """Returns the Node as it is afterwards, or None if nothing was tried."""
        wanted = {mark for mark in plan.marks if (drain.instance_id, mark) not in self._tried}
        if plan.node is None or not wanted:
            return None
        self._tried |= {(drain.instance_id, mark) for mark in wanted}
        node = self._put_marks(drain, plan.node, wanted)
        closing.record_marks(drain, node, self._run.clock.now())
        return node

    def reopen(self, plan: Plan) -> None:
        if plan.node is not None and plan.reopen:
            patch_node(self._run, plan.node, marks.reopen_patch)
        for change in plan.changes:
            pods.patch(self._run.kube, change.pod, detachment.patch_for(change.pod, None))
        for pod in plan.unannounce:
            pods.annotate(self._run.kube, pod, STOP_AT, None)

    def gather_deregistrations(self, drain: Drain, plan: Plan) -> None:
        self._records.known[drain.instance_id].deregistering = False
        if plan.deregister and not plan.release:
            self._deregistrations[drain.instance_id] = drain, plan.deregister

    def deregister(self) -> None:
        """Carries out those that were gathered."""
        run, wanted, self._deregistrations = self._run, self._deregistrations, {}
        # A target with no delay vanishes at once, so the journal must know of it first.
        unsaved = [one for one, keys in wanted.values() if not self._records.has_saved(one, keys)]
        for drain, error in run.writing.each(self._records.save, unsaved):
            run.report("Drain not saved or released", error, drain)
            del wanted[drain.instance_id]
        for drain in deregister(run, wanted.values()):
            self._records.known[drain.instance_id].deregistering = True

    def release(self, drain: Drain) -> None:
        """Saves the outcome first. Of two passes that race, only one can."""
        run, hook = self._run, drain.hook
        self._records.save(drain)
        if hook and not drain.released_at and drain.outcome is not Outcome.RELEASED_ELSEWHERE:
            lifecycle.complete(run, drain.group, hook.name, drain.instance_id, drain.result)
        record_release(drain, run.clock.now())
        self._released.append(drain)

    def file_released(self) -> None:
        """Comes after all releases, as no instance waits for it."""
        run, released, self._released = self._run, self._released, []
        for drain, error in run.saving.each(self._records.finish, released):
            if not isinstance(error, ConflictError):
                run.report("Drain not moved to the history", error, drain)

    def post_events(self) -> None:
        """Tells the Nodes and the refused pods. What does not fit in the time is in the log."""
        run, news, self._records.news = self._run, self._records.news, []

        def post(item: tuple[Drain, Entry]) -> None:
            events.tell_node(run.kube, item[0].node or "", item[1])

        warnings_first = sorted(news, key=lambda item: not item[1].warning)
        limit = run.writing.at_most(_EVENTS_FOR)
        failed = limit.each(post, warnings_first)
        refused, run.refused_pods = run.refused_pods, []
        limit.each(partial(_give_notice, run), refused)
        if failed:
            (drain, _), error = failed[0]
            run.log.warning(
                "Event not posted on the Node", drain, error=str(error), count=len(failed)
            )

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
                failures.record_result(drain, mark, str(error), run.clock.now())
            return node

    def _save_choices(self, drain: Drain, plan: Plan) -> None:
        """Saves what a repeated pass could not work out again, or else drops the writes."""
        stopped = plan.evict + plan.delete
        chosen = {pod.uid for pod in stopped} & {*drain.to_force, *drain.moving.values()}
        lasting = [one for one in plan.changes if one.step is PodStep.DETACH or one.leaves]
        if not (
            chosen or lasting or any(disruptions.must_be_saved_first(drain, pod) for pod in stopped)
        ):
            return
        try:
            self._records.save(drain)
        except ConflictError:
            raise
        except ApiError as error:
            self._run.report("Drain not saved or released", error, drain)
            if not drain.departure.has_fixed_end:  # Which is taken away, whatever the journal says.
                plan.evict = [pod for pod in plan.evict if pod.uid not in chosen]
                plan.delete = [pod for pod in plan.delete if pod.uid not in chosen]
                plan.changes = [one for one in plan.changes if one not in lasting]


def patch_node(run: Invocation, node: Node, make_patch: Callable[[Node], Patch | None]) -> Node:
    """Returns the Node with the patch in. Kubelets write to it too, so a conflict is retried."""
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


def pod_writes(run: Invocation, drain: Drain, plan: Plan) -> list[Callable[[], object]]:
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
    for pod in sorted(shuffled, key=lambda pod: pod.uid in drain.refusals):
        by_owner[pod.owner_uid or pod.uid].append(pod)
    untried = [group for group in by_owner.values() if group[0].uid not in drain.refusals]
    return [
        *(partial(stop, run, drain, pod, deletes=True) for pod in plan.delete),
        *(partial(make_change, run, drain, change) for change in plan.changes),
        *(partial(evict_in_turn, group) for group in untried),
        *(partial(pods.annotate, run.kube, pod, STOP_AT, None) for pod in plan.unannounce),
        *(partial(_give_notice, run, notice) for notice in plan.notices),
        *(partial(evict_in_turn, group) for group in list(by_owner.values())[len(untried) :]),
    ]


def write_side_by_side(
    run: Invocation, drain: Drain, writes: Sequence[Callable[[], object]]
) -> None:
    for _, error in run.writing.each(lambda write: write(), writes, _WRITES_AT_ONCE):
        run.report("Write to a pod failed", error, drain)


def _give_notice(run: Invocation, notice: PodNotice) -> None:
    """Posts the Event and sets the annotation. Either may be refused without the other."""
    entry = Entry(at=run.clock.now(), text=notice.text, reason=notice.reason, warning=True)
    try:
        events.tell_pod(run.kube, notice.pod, entry)
    except ApiError as error:
        run.log.warning("Event not posted on the pod", pod=notice.pod.title, error=str(error))
    if notice.stop_at:
        run.writing.check()
        pods.annotate(run.kube, notice.pod, STOP_AT, notice.stop_at)
