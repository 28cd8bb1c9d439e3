"""Chooses the leaving node that keeps a security group's rule for the load balancers in place.

The AWS Load Balancer Controller revokes that rule as soon as the security group's last node has the
exclusion label, although the balancers still send traffic. So one node gets its label last.
"""

from collections.abc import Iterable, Set

from lastcall.drain.balancers import memberships
from lastcall.drain.model.record import Drain
from lastcall.settings import Settings


def may_matter(drain: Drain) -> bool:
    """Whether the node's security groups must be read.

    They matter until the node's exclusion label has been set, and its effect has been judged.
    """
    is_new = _is_unlabelled(drain) or drain.closing.residents is None
    has_balancers = bool(drain.balancers) or not drain.scan.done
    return is_new and has_balancers and bool(drain.instance.security_groups)


def holds_last_rule(drain: Drain, leaving: Iterable[Drain], staying: Set[str]) -> bool:
    """Whether this node must be the last to get the label that excludes it from load balancers.

    That is so if no other node would keep its security groups' rules for the balancers in place.
    Among the leaving nodes that have no label yet, the node with the greatest instance id goes
    last.
    """
    kept = set(staying)
    for other in leaving:
        is_next = other.instance_id > drain.instance_id or other.closing.is_label_deferred
        is_target = _is_unlabelled(other) and other.closing.excluded_at is None
        if is_next and is_target and not drain.closing.is_label_deferred:
            kept.update(other.instance.security_groups)
    return not kept.issuperset(drain.instance.security_groups)


def rule_needed_until(
    drain: Drain, leaving: Iterable[Drain], settings: Settings, now: float
) -> float:
    """Until when load balancers may send to other leaving nodes in this node's security groups."""
    own = set(drain.instance.security_groups)
    ends = (
        memberships.expected_end(membership, settings, now)
        for other in leaving
        if other.closing.labelled_at and not other.closing.is_label_deferred
        if not own.isdisjoint(other.instance.security_groups)
        for membership in list(other.balancers.values())
    )
    return max(ends, default=0.0)


def _is_unlabelled(drain: Drain) -> bool:
    return drain.closing.labelled_at is None or drain.closing.is_label_deferred
