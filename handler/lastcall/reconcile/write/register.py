"""Puts an instance that stays back into the balancers that its drain took it out of."""

from collections.abc import Mapping

from lastcall.drain.balancers import memberships
from lastcall.drain.model.observed import Balancer
from lastcall.drain.model.record import Membership
from lastcall.errors import ApiError
from lastcall.reconcile.runtime.balancer_calls import call_each
from lastcall.reconcile.runtime.invocation import Invocation


def register(run: Invocation, by_id: Mapping[str, Membership]) -> None:
    """Registers them, by balancer id. Those that fail or must wait keep `taken_out`."""

    def put_back(balancer: Balancer, until: float) -> None:
        membership = by_id[balancer.id]
        try:
            run.runtime.balancers.register(balancer, membership.taken_out, until)
        except ApiError as error:
            memberships.record_failed_write(membership, str(error))
            raise
        memberships.put_back(membership)

    todo = [
        Balancer(key, membership.name, membership.kind)
        for key, membership in by_id.items()
        if membership.taken_out
    ]
    call_each(run, run.writing, put_back, todo)
