"""The reopen stage: takes our marks, and no others, off a Node that stays and off its pods."""

from collections.abc import Iterable

from lastcall.drain import balancers, disruptions, pacing, residents
from lastcall.drain.context import Context
from lastcall.drain.marks import MARKS_ANNOTATION
from lastcall.drain.observed import Node, Pod, Source
from lastcall.drain.plan import Change, Plan, Step
from lastcall.drain.record import BlockerKind, Membership, Stage
from lastcall.drain.replacements import key_of
from lastcall.drain.stages.replace import finish_handover
from lastcall.drain.verdicts import STOP_AT

_RETRY_REGISTERING_FOR = 300.0


def run(context: Context) -> None:
    """Undoes a drain that is called off or stands by, until a look shows nothing left to undo."""
    drain, seen, plan = context.drain, context.seen, context.plan
    drain.reopening_since = drain.reopening_since or context.now
    for source in (Source.NODE, Source.PODS):
        if source in seen.unread:
            context.wait_for_answer(Stage.REOPEN, seen.unread[source])
    if plan_reopening(drain.instance_id, seen.node).reopen:
        plan.node, plan.reopen = seen.node, True
        _wait(context, BlockerKind.LABEL, "", "its marks to be taken off")
    if Source.PODS not in seen.unread:
        _undo_pods(context)
    for key, membership in drain.balancers.items():
        if membership.taken_out:
            _register(context, key, membership)


def _undo_pods(context: Context) -> None:
    drain, plan = context.drain, context.plan
    residents.track(drain, context.pods, context.now)
    for judged in context.pods:
        pod = judged.pod
        if pod.is_live and pod.is_unlisted and pod.uid not in drain.refusals:
            # Its successor has the traffic. Given back, it would have that one removed instead.
            finish_handover(context, judged)
            if pod.title not in plan.subjects_of(Stage.REPLACE) and not _is_changed(plan, pod):
                plan.evict.append(pod)
            _wait(context, BlockerKind.POD, pod.title, f"{pod.title} to give way to its successor")
        elif pod.is_live and pod.detached:
            plan.changes += plan_reattaching([pod]).changes
            _wait(context, BlockerKind.POD, pod.title, f"{pod.title} to be given back to its owner")
        elif pod.is_live and STOP_AT in pod.annotations:
            plan.unannounce.append(pod)
            _wait(context, BlockerKind.POD, pod.title, f"{pod.title} to lose its stop time")


def _is_changed(plan: Plan, pod: Pod) -> bool:
    return any(change.pod is pod for change in plan.changes)


def _register(context: Context, key: str, membership: Membership) -> None:
    """No controller will, if the balancer was made by hand."""
    drain, name = context.drain, membership.name
    if membership.error and context.now > _began_at(context) + _RETRY_REGISTERING_FOR:
        text = f"The instance could not be put back into {name}: {membership.error}"
        remedy = "Register it by hand, unless a controller has"
        disruptions.record_given_up(drain, name, text, remedy, context.now, "NotRegistered")
        balancers.put_back(membership)
    else:
        context.plan.register.append(key)
        error = f" ({membership.error})" if membership.error else ""
        _wait(context, BlockerKind.TARGET, name, f"registration in {name}{error}")


def _began_at(context: Context) -> float:
    return context.drain.reopening_since or context.now


def _wait(context: Context, kind: BlockerKind, subject: str, text: str) -> None:
    context.plan.wait(Stage.REOPEN, kind, subject, text)
    context.plan.look_by(pacing.poll(context.now, _began_at(context), share=0.25))


def plan_reopening(instance_id: str, node: Node | None) -> Plan:
    """A Node of the same name may belong to another instance by now."""
    if node is None or not node.may_belong_to(instance_id):
        return Plan()
    return Plan(node=node, reopen=MARKS_ANNOTATION in node.annotations)


def plan_reattaching(pods: Iterable[Pod]) -> Plan:
    """Their ReplicaSets then have a pod too many, and each removes one."""
    live = [pod for pod in pods if pod.is_live]
    return Plan(
        changes=[Change(Step.REATTACH, pod, key_of(pod)) for pod in live if pod.detached],
        unannounce=[pod for pod in live if STOP_AT in pod.annotations],
    )
