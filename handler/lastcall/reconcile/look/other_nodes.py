"""What a drain needs to know from EC2 and of the cluster's other nodes.

A drain can do without each answer, so a failed read gives the cautious default.
"""

from collections.abc import Sequence, Set
from contextlib import suppress
from functools import partial

from lastcall.aws.ec2 import describe_instances
from lastcall.aws.session import chunks
from lastcall.drain.departure import opening
from lastcall.drain.groups import fleet
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind
from lastcall.errors import LastcallError
from lastcall.kube.nodes import is_any_launching
from lastcall.reconcile.read.nodes import NodeSearch
from lastcall.reconcile.runtime.invocation import Invocation, Work

_KEPT_FOR = 10.0
_KEPT_WHILE_WAITING_FOR = 2.0
_KEPT_AHEAD_FOR = 30.0
_SIBLINGS = 5
_OTHERS = 200


def look_at_instances(run: Invocation, drains: Sequence[Drain]) -> list[Drain]:
    """Asks EC2 about the drains' instances. Returns the drains whose instances it had time for."""
    described: list[Drain] = []

    def describe(some: list[Drain]) -> None:
        with run.reporting(Work.INSTANCES.failure):
            instances = describe_instances(run.aws, [drain.instance_id for drain in some])
            for drain in some:
                if instance := instances.get(drain.instance_id):
                    opening.record_instance(drain, instance)
            described.extend(some)

    run.limit(Work.INSTANCES).each(describe, chunks(drains, 100), workers=2)
    return described


class OtherNodes:
    """Answers a drain's questions about the other nodes, from reads that all drains share."""

    def __init__(self, run: Invocation) -> None:
        self._run = run
        self._nodes = NodeSearch(run)

    def is_launching(self, drain: Drain) -> bool:
        """Whether a new instance is on its way.

        Only a drain that waits for a new pod or target asks.
        """
        run = self._run
        awaited = (BlockerKind.REPLACEMENT, BlockerKind.SUCCESSOR)
        if any(blocker.kind in awaited for blocker in drain.blockers):
            with run.reporting("The launching instances could not be listed", drain):
                groups = self._groups(drain).values()
                states = (state for group in groups for state in group.states.values())
                return any(state.startswith("Pending") for state in states) or run.shared(
                    drain, "launching claims", lambda: is_any_launching(run.kube), _KEPT_FOR
                )
        return False

    def staying_security_groups(self, drain: Drain, leaving: Set[str]) -> set[str]:
        """The security groups of some instances that stay. Empty if they cannot be read.

        A few instances of the drain's own Auto Scaling group mostly have them all, which saves
        listing the Nodes.
        """
        with self._run.reporting("The other instances could not be described", drain):
            group = self._groups(drain).get(drain.group) if drain.group else None
            states = group.states.items() if group else ()
            siblings = [key for key, state in states if state == "InService" and key not in leaving]
            kept = self._security_groups(siblings[:_SIBLINGS])
            if kept.issuperset(drain.instance.security_groups):
                return kept
            members = self._nodes.members(drain.started_at, _KEPT_FOR)
            others = {member.instance_id for member in members if member.takes_pods} - leaving
            return kept | self._security_groups(sorted(filter(None, others))[:_OTHERS])
        return set()

    def _security_groups(self, instance_ids: Sequence[str]) -> set[str]:
        run = self._run
        load = partial(describe_instances, run.aws, instance_ids)
        key = "security groups", *instance_ids
        instances = run.runtime.lookups.get(load, key, run.reading, keep_for=_KEPT_AHEAD_FOR)
        return {group for instance in instances.values() for group in instance.security_groups}

    def lacks_new_node(self, drain: Drain, node: Node | None) -> bool:
        """Whether an instance refresh has yet to bring a ready Node in place of this one."""
        if (
            not drain.departure.is_held
            or drain.closing.new_node_came
            or not (node and marks.is_steered(node))
        ):
            return False
        try:
            group = self._groups(drain, _KEPT_WHILE_WAITING_FOR).get(drain.group)
            members = self._nodes.members(drain.started_at, _KEPT_WHILE_WAITING_FOR)
        except LastcallError:
            return any(blocker.kind is BlockerKind.NEW_NODE for blocker in drain.blockers)
        return group is not None and fleet.lacks_new_node(group, members, drain.instance_id)

    def is_last_node(self, drain: Drain, node: Node | None, drained: Set[str]) -> bool | None:
        """Whether no other node could take this node's pods.

        None if that is unknown or not needed.
        """
        if node and drain.departure.may_stand_by(self._run.now):
            with self._run.reporting("Nodes not listed", drain):
                members = self._nodes.members(drain.started_at, _KEPT_AHEAD_FOR)
                return fleet.is_last_node(node, members, drained)
        return None

    def leaves_no_node(self, drain: Drain) -> bool:
        """Whether the node is among the cluster's last.

        In doubt it is not, so that budgets hold.
        """
        if not drain.departure.can_be_called_off:
            with suppress(LastcallError):
                groups = self._groups(drain).values()
                return fleet.are_all_leaving(groups) and not fleet.has_node_that_stays(
                    groups, self._nodes.members(drain.started_at, _KEPT_FOR)
                )
        return False

    def _groups(self, drain: Drain, keep_for: float = _KEPT_FOR) -> dict[str, Group]:
        return self._run.shared(drain, "groups", lambda: self._run.groups, keep_for)
