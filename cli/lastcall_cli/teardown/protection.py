"""Deletion protection as AWS has it. The controller would switch it off, and delete."""

from collections.abc import Sequence
from dataclasses import replace

from lastcall_cli.aws.tagged_resources import Kind, Resource
from lastcall_cli.kube.balancer_owners import BINDING, Owner
from lastcall_cli.teardown.context import TeardownContext
from lastcall_cli.teardown.leftovers import is_owner


def with_protection_in_aws(context: TeardownContext, owners: Sequence[Owner]) -> list[Owner]:
    """Adds AWS's deletion protection, at a call for each balancer whose owner could be deleted."""
    undecided = [
        owner
        for owner in owners
        if not (owner.deleting or owner.protected_by or owner.kind == BINDING)
    ]
    # Not only those tagged for the cluster: its controller may call it by another name.
    everything = context.inventory.all_of(Kind.BALANCER) if undecided else []
    protected: dict[Owner, Resource] = {}

    def check(balancer: Resource) -> None:
        is_ours = context.inventory.owns(balancer)
        its_owners = [
            owner
            for owner in undecided
            if balancer.host in owner.hosts or (is_ours and is_owner(owner, balancer))
        ]
        if its_owners and context.inventory.is_protected(balancer):
            protected.update(dict.fromkeys(its_owners, balancer))

    context.each(check, everything)
    return [
        replace(owner, protected_balancer=protected[owner].name) if owner in protected else owner
        for owner in owners
    ]


def protection_notes(owners: Sequence[Owner]) -> list[str]:
    return [
        f"{owner.title} has deletion protection, so it is not deleted. "
        f"To allow it, {_remedy(owner)}."
        for owner in owners
        if owner.is_protected
    ]


def _remedy(owner: Owner) -> str:
    if owner.protected_by:
        return f"set deletion_protection.enabled=false in its annotation {owner.protected_by}"
    source = {"Gateway": "LoadBalancerConfiguration", "Ingress": "IngressClassParams"}
    also = f", and in its {source[owner.kind]} if it is set there" if owner.kind in source else ""
    return (
        f"turn the attribute deletion_protection.enabled off on load balancer "
        f"{owner.protected_balancer}{also}"
    )
