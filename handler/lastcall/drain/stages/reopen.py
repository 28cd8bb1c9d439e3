"""The reopen stage: takes our marks, and no others, off a Node that stays and off its pods."""

from collections.abc import Iterable

from lastcall.drain.marks import MARKS_ANNOTATION
from lastcall.drain.observed import Node, Pod
from lastcall.drain.plan import Change, Plan, Step
from lastcall.drain.replacements import key_of


def plan_reopening(instance_id: str, node: Node | None) -> Plan:
    """A Node of the same name may belong to another instance by now."""
    if node is None or not node.may_belong_to(instance_id):
        return Plan()
    return Plan(node=node, reopen=MARKS_ANNOTATION in node.annotations)


def plan_reattaching(pods: Iterable[Pod]) -> Plan:
    """Their ReplicaSets then have a pod too many, and each removes one."""
    detached = (pod for pod in pods if pod.detached and pod.is_live)
    return Plan(changes=[Change(Step.REATTACH, pod, key_of(pod)) for pod in detached])
