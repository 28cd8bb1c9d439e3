"""Carries out the plans' deregistrations: one call for each balancer, not one for each node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lastcall.aws.balancers import INVALID_TARGET
from lastcall.aws.session import chunks
from lastcall.drain.balancers import memberships
from lastcall.drain.model.observed import Balancer
from lastcall.drain.model.record import Drain
from lastcall.errors import ApiError, DeniedError
from lastcall.reconcile.runtime.balancer_calls import call_each
from lastcall.reconcile.runtime.invocation import Invocation


def deregister(run: Invocation, wanted: Iterable[tuple[Drain, Sequence[str]]]) -> list[Drain]:
    """Deregisters each drain from these balancers, and returns those that it did not get to.

    Those that have waited longest go first.
    """
    by_balancer: dict[Balancer, list[Drain]] = defaultdict(list)
    for drain, keys in sorted(wanted, key=lambda pair: pair[0].started_at):
        for key in keys:
            membership = drain.balancers[key]
            by_balancer[Balancer(key, membership.name, membership.kind)].append(drain)

    def from_one(balancer: Balancer, until: float) -> None:
        # An instance that failed before may fail the whole call again, so it goes apart and last.
        drains = by_balancer[balancer]
        suspects = [drain for drain in drains if _was_invalid(drain, balancer)]
        for some in chunks([drain for drain in drains if not _was_invalid(drain, balancer)], 100):
            _deregister(run, balancer, some, until)
        for suspect in suspects:
            _deregister(run, balancer, [suspect], until)
        tried.add(balancer)

    tried: set[Balancer] = set()
    failures = call_each(run, run.writing, from_one, by_balancer, patience=0.0)
    untried = by_balancer.keys() - tried - {balancer for balancer, _ in failures}
    return list({id(drain): drain for key in untried for drain in by_balancer[key]}.values())


def _was_invalid(drain: Drain, balancer: Balancer) -> bool:
    membership = drain.balancers[balancer.id]
    return membership.is_invalid and bool(membership.error)


def _deregister(run: Invocation, balancer: Balancer, drains: list[Drain], until: float) -> None:
    pairs = [(drain, drain.balancers[balancer.id]) for drain in drains]
    targets = [target for _, membership in pairs for target in membership.targets]
    try:
        run.runtime.balancers.deregister(balancer, targets, until)
    except DeniedError as error:
        for drain, membership in pairs:
            memberships.deregistration_denied(drain, membership, str(error), run.clock.now())
    except ApiError as error:
        if error.code not in INVALID_TARGET or len(drains) == 1:
            for _, membership in pairs:
                memberships.record_failed_write(
                    membership, str(error), is_invalid=error.code in INVALID_TARGET
                )
            raise
        # One instance that no longer exists fails the whole call.
        half = len(drains) // 2
        try:
            _deregister(run, balancer, drains[:half], until)
        finally:
            _deregister(run, balancer, drains[half:], until)
    else:
        for drain, membership in pairs:
            memberships.deregistered(drain, membership, run.clock.now())
