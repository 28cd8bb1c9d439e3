"""Deregisters leaving instances from their load balancers, and registers instances that stay."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from lastcall.aws.balancers import INVALID_TARGET
from lastcall.aws.session import chunks
from lastcall.drain.balancers import memberships
from lastcall.drain.balancers.memberships import balancer_of
from lastcall.drain.model.observed import Balancer
from lastcall.drain.model.record import Drain, Membership
from lastcall.errors import ApiError, DeniedError
from lastcall.reconcile.runtime.invocation import Invocation


def deregister(run: Invocation, wanted: Iterable[tuple[Drain, Sequence[str]]]) -> list[Drain]:
    """Deregisters each drain's instance from the balancers with these ids, oldest drain first.

    It makes one call for each balancer, not one for each node. It returns the drains for which the
    rate limit has kept a call back.
    """
    by_balancer = defaultdict(list)
    for drain, keys in sorted(wanted, key=lambda pair: pair[0].started_at):
        for key in keys:
            by_balancer[balancer_of(key, drain.balancers[key])].append(drain)

    def from_one(balancer: Balancer, until: float) -> None:
        # An instance that AWS has refused may fail the whole call again, so it goes alone and last.
        valid, suspects = [], []
        for drain in by_balancer[balancer]:
            membership = drain.balancers[balancer.id]
            if membership.is_invalid and membership.error:
                suspects.append([drain])
            else:
                valid.append(drain)
        for drains in chain(chunks(valid, 100), suspects):
            _deregister(run, balancer, drains, until)
        del by_balancer[balancer]

    for balancer, _ in run.call_balancers(run.writing, from_one, by_balancer, waits=False):
        del by_balancer[balancer]
    return list(chain.from_iterable(by_balancer.values()))


def register(run: Invocation, by_id: Mapping[str, Membership]) -> None:
    """Puts an instance back into the balancers that its drain took it out of.

    A membership whose call fails, or must wait for the rate limit, keeps its `taken_out`.
    """

    def put_back(balancer: Balancer, until: float) -> None:
        membership = by_id[balancer.id]
        try:
            run.runtime.balancers.register(balancer, membership.taken_out, until)
        except ApiError as error:
            memberships.record_failed_write(membership, str(error))
            raise
        memberships.put_back(membership)

    todo = [balancer_of(key, place) for key, place in by_id.items() if place.taken_out]
    run.call_balancers(run.writing, put_back, todo)


def _deregister(run: Invocation, balancer: Balancer, drains: list[Drain], until: float) -> None:
    pairs = [(drain, drain.balancers[balancer.id]) for drain in drains]
    targets = [target for _, membership in pairs for target in membership.targets]
    try:
        run.runtime.balancers.deregister(balancer, targets, until)
    except DeniedError as error:
        for drain, membership in pairs:
            memberships.deregistration_denied(drain, membership, str(error), run.now)
    except ApiError as error:
        is_invalid = error.code in INVALID_TARGET
        if not is_invalid or len(drains) == 1:
            for _, membership in pairs:
                memberships.record_failed_write(membership, str(error), is_invalid=is_invalid)
            raise
        # One instance that no longer exists fails the whole call.
        half = len(drains) // 2
        try:
            _deregister(run, balancer, drains[:half], until)
        finally:
            _deregister(run, balancer, drains[half:], until)
    else:
        for drain, membership in pairs:
            memberships.deregistered(drain, membership, run.now)
