"""The reopen stage: takes our marks, and no others, off the Node of an instance that stays."""

from lastcall.drain.marks import MARKS_ANNOTATION
from lastcall.drain.observed import Node
from lastcall.drain.plan import Plan


def plan_reopening(instance_id: str, node: Node | None) -> Plan:
    """A Node of the same name may belong to another instance by now."""
    if node is None or not node.may_belong_to(instance_id):
        return Plan()
    return Plan(node=node, reopen=MARKS_ANNOTATION in node.annotations)
