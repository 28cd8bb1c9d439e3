"""What a drain needs to know of the other instances. Each answer can be done without."""

from collections.abc import Sequence, Set
from functools import partial

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.groups import fleet
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind
from lastcall.errors import LastcallError
from lastcall.kube.node_claims import is_any_launching
from lastcall.reconcile.read.node_search import NodeSearch
from lastcall.reconcile.runtime.invocation import Invocation

_KEPT_FOR = 10.0
_KEPT_WHILE_WAITING_FOR = 2.0
_KEPT_AHEAD_FOR = 30.0
_SIBLINGS = 5
_OTHERS = 200


class OtherNodes:
    def __init__(self, run: Invocation) -> None:
        self._run = run
        self._nodes = NodeSearch(run)

    def is_launching(self, drain: Drain) -> bool:
        """Whether an instance is coming. Read only for a drain whose wait that prolongs."""
        awaited = (BlockerKind.REPLACEMENT, BlockerKind.SUCCESSOR)
        if not any(blocker.kind in awaited for blocker in drain.blockers):
            return False
        run = self._run
        try:
            groups = self._groups(drain, _KEPT_FOR).values()
            states = (state for group in groups for state in group.states.values())
            return any(state.startswith("Pending") for state in states) or run.runtime.lookups.get(
                "launching claims",
                lambda: is_any_launching(run.kube),
                run.reading,
                since=drain.started_at,
                keep_for=_KEPT_FOR,
            )
        except LastcallError as error:
            run.report("The launching instances could not be listed", error, drain)
            return False

    def staying_security_groups(self, drain: Drain, leaving: Set[str]) -> frozenset[str]:
        """The security groups of some instances that stay. Empty if they cannot be read.

        A few of the drain's own group mostly have them all, which saves listing the Nodes.
        """
        try:
            group = self._groups(drain, _KEPT_FOR).get(drain.group) if drain.group else None
            states = group.states.items() if group else ()
            siblings = [key for key, state in states if state == "InService" and key not in leaving]
            found = self._security_groups(siblings[:_SIBLINGS])
            if found.issuperset(drain.instance.security_groups):
                return found
            members = self._nodes.members(drain.started_at, _KEPT_FOR)
            others = {member.instance_id for member in members if member.takes_pods} - leaving
            return found | self._security_groups(sorted(filter(None, others))[:_OTHERS])
        except LastcallError as error:
            self._run.report("The other instances could not be described", error, drain)
            return frozenset()

    def _security_groups(self, instance_ids: Sequence[str]) -> frozenset[str]:
        run = self._run
        load = partial(describe_instances, run.runtime.aws, instance_ids)
        key = "security groups", *instance_ids
        found = run.runtime.lookups.get(key, load, run.reading, since=0.0, keep_for=_KEPT_AHEAD_FOR)
        return frozenset(group for one in found.values() for group in one.security_groups)

    def lacks_new_node(self, drain: Drain, node: Node | None) -> bool:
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
        """Whether no other node could take its pods. None if that is not known, or not needed."""
        if node is None or not drain.departure.may_stand_by(self._run.clock.now()):
            return None
        try:
            members = self._nodes.members(drain.started_at, _KEPT_AHEAD_FOR)
        except LastcallError as error:
            self._run.report("Nodes not listed", error, drain)
            return None
        return fleet.is_last_node(node, members, drained)

    def leaves_no_node(self, drain: Drain) -> bool:
        """Whether it is among the cluster's last nodes. In doubt it is not, so budgets hold."""
        if drain.departure.can_be_called_off:
            return False
        try:
            groups = self._groups(drain, _KEPT_FOR).values()
            return fleet.are_all_leaving(groups) and not fleet.has_node_that_stays(
                groups, self._nodes.members(drain.started_at, _KEPT_FOR)
            )
        except LastcallError:
            return False

    def _groups(self, drain: Drain, keep_for: float) -> dict[str, Group]:
        run = self._run
        return run.runtime.lookups.get(
            "groups", lambda: run.groups, run.reading, since=drain.started_at, keep_for=keep_for
        )
