"""The gate stage: keeps what the gate needs to know, and ends a drain that nobody waits for."""

from lastcall.drain.context import Context
from lastcall.drain.departure import causes, evictions
from lastcall.drain.model import pacing
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Pod, Source
from lastcall.drain.model.record import Gate
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.pods import wanted
from lastcall.drain.pods.verdicts import MIRROR
from lastcall.evictors import Evictor

_MORE_MAY_BE_ASKED_FOR = 120.0
_OWN_FAILURES_FOR = 60.0
_WILL_NOT_END = (BlockerKind.REFUSAL, BlockerKind.TURN)


def run(context: Context) -> None:
    gate, seen, plan, now = context.departure.gate, context.seen, context.plan, context.now
    if gate is None or Source.PODS in seen.unread or Source.NODE in seen.unread:
        return
    was_partial = context.departure.phase is Phase.SOME_PODS
    evictions.record_look(gate, seen.pods, now, needs_balancers_left=_takes_traffic(context, gate))
    if was_partial and context.departure.phase is Phase.EMPTYING:
        plan.wait(Stage.GATE, BlockerKind.LABEL, "", "the node to be closed")
        plan.look_by(now)
    is_out = not (was_partial or plan.waits_in(Stage.CLOSE) or plan.waits_in(Stage.LEAVE_BALANCERS))
    is_out |= gate.is_out_of_balancers and context.drain.last_look_at is not None
    # Karpenter would terminate as soon as the last one ends, before a look has seen how it did.
    has_work = plan.waits_in(Stage.SESSIONS, BlockerKind.SESSION, BlockerKind.WORK)
    if gate.evictor is Evictor.AUTOSCALER:
        _remove_finished(context, gate)
    evictions.record_plan(
        gate,
        [*plan.evict, *plan.delete],
        [pod for pod in seen.pods if _cannot_be_evicted(context, pod)],
        is_out=is_out,
        # Once the Node is deleted, Karpenter sets the exclusion label, whatever that cuts off.
        holds=plan.waits_in(Stage.CLOSE) or has_work or not (is_out or context.anchor),
    )
    if gate.gave_up:
        _end_when_done(context)
    elif context.departure.sole_evictor and gate.unasked and not plan.blockers:
        _await_more(context, gate)


def _remove_finished(context: Context, gate: Gate) -> None:
    """Evicts the pods that have ended since their dry run. The autoscaler waits for them to go."""
    for pod in context.seen.pods:
        if pod.finished and pod.kill_at is None and wanted.is_waited_for(gate, pod):
            context.plan.evict.append(pod)
            context.plan.wait(Stage.GATE, BlockerKind.POD, pod.title, f"{pod.title} to be removed")
            context.plan.look_by(pacing.poll(context.now, context.drain.progress_at))


def _takes_traffic(context: Context, gate: Gate) -> bool:
    """Whether balancers reach a pod that was asked for through this very node."""
    return any(
        pod.on_host_network or any(service.selects(pod) for service in context.seen.services)
        for pod in context.seen.pods
        if pod.is_live and wanted.is_asked_for(gate, pod)
    )


def _cannot_be_evicted(context: Context, pod: Pod) -> bool:
    """Whether only the evictor can. A failure that is lastcall's own must not hold it up."""
    drain, refuser = context.drain, context.drain.refusers.get(pod.uid)
    if refuser is None or refuser.is_budget:
        return MIRROR in pod.annotations
    return context.now >= drain.refused_since.get(pod.uid, context.now) + _OWN_FAILURES_FOR


def _await_more(context: Context, gate: Gate) -> None:
    until = max(gate.asked_at, context.drain.progress_at) + _MORE_MAY_BE_ASKED_FOR
    if context.now >= until:
        why = "the pods that were asked for have gone, and the others stay"
        causes.end(context.drain, CauseKind.EVICTOR, why, context.now)
    else:
        context.plan.wait(Stage.GATE, BlockerKind.DEPARTURE, "", "any more evictions", until)
        context.plan.look_by(min(until, pacing.retry(context.now, gate.asked_at)))


def _end_when_done(context: Context) -> None:
    """Reopens a node that cluster-autoscaler gave up on. It can then have it with no wait."""
    drain, plan = context.drain, context.plan
    is_stuck = all(blocker.kind in _WILL_NOT_END for blocker in plan.blockers)
    if is_stuck or context.now >= drain.deadline:
        why = "cluster-autoscaler has given up, and can pick it again"
        causes.end(drain, CauseKind.EVICTOR, why, context.now)
        plan.look_by(context.now)
