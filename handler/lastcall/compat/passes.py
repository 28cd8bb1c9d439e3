"""The steps of a pass as release 02a7f15 divided them."""

from collections.abc import Sequence

from lastcall.compat import rules
from lastcall.drain.observed import Node
from lastcall.drain.plan import Plan
from lastcall.drain.record import Drain
from lastcall.reconcile import execute
from lastcall.reconcile.deregister import deregister
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger
from lastcall.reconcile.read_balancers import BalancerReader


def close_node(run: Invocation, node: Node, *, label: bool) -> Node:
    return execute.patch_node(run, node, lambda fresh: rules.close_patch(fresh, label=label))


def carry_out(run: Invocation, drain: Drain, plan: Plan) -> None:
    execute.write_side_by_side(run, drain, execute.pod_writes(run, drain, plan))


def release(run: Invocation, ledger: Ledger, drain: Drain) -> None:
    execute.Executor(run, ledger).release(drain)
    ledger.finish(drain)


class Survey(BalancerReader):
    def deregister(self, drains: Sequence[Drain]) -> None:
        def wanted(drain: Drain) -> list[str]:
            return [
                key
                for key, membership in drain.balancers.items()
                if rules.wants_deregistering(drain, membership, self._run.settings)
            ]

        deregister(self._run, [(drain, wanted(drain)) for drain in drains])
