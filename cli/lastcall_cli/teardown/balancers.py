"""The teardown step that removes the load balancers. Its documented name is `release`.

A teardown never deletes a load balancer in AWS itself. It deletes the load balancer's owner, such
as a Service or an Ingress, and waits for the controller to do the rest. An owner whose load
balancer has deletion protection is left alone, and then the teardown stops.
"""

from collections.abc import Sequence
from functools import partial
from time import time

from lastcall.drain.model.teardown_marker import BALANCER_CONTROLLERS
from lastcall.errors import DeniedError
from lastcall.kube import config_maps
from lastcall_cli.aws.tagged_resources import LOAD_BALANCERS, Kind, Resource
from lastcall_cli.kube.balancer_owners import BINDING, KubeObject, list_owners
from lastcall_cli.kube.gateway_routes import gateways_of, list_routes
from lastcall_cli.teardown.context import TeardownContext, Topic, summary, tell, titles
from lastcall_cli.teardown.leftovers import Circumstances, Fate, is_owner, owner_title
from lastcall_cli.teardown.workloads import is_running

_EXPLAIN_AFTER = 20.0
_AWS_LAG = 120.0  # How long a resource may outlive its owner before it counts as leaked.
# The other object in which deletion protection can be set, by the kind of the owner.
_ALSO_SET_IN = {"Gateway": "LoadBalancerConfiguration", "Ingress": "IngressClassParams"}


def remove_balancers(context: TeardownContext, deadline: float) -> list[str]:
    """Deletes the owners of load balancers, and waits until AWS has removed what they owned.

    Returns the reasons why any owner still exists. If there is a reason, the teardown must stop.
    """
    delete_owners = partial(_delete_owners, context)
    explain_at = min(deadline, time() + _EXPLAIN_AFTER)
    stuck = context.wait(delete_owners, explain_at)
    if stuck and explain_at < deadline:
        for cause in context.retry(_why_still_there, context):
            tell(cause)
        stuck = context.wait(delete_owners, deadline)
    if owners := context.retry(list_owners, context.kube):
        causes = context.retry(_why_still_there, context)
        if stuck:
            causes.insert(0, f"The teardown's deadline came while waiting for {summary(stuck)}.")
        return causes or [f"{summary(titles(owners))} came back after the teardown deleted it."]

    until = min(deadline, time() + _AWS_LAG)
    context.wait_or_warn(lambda: delete_owners() or _still_in_aws(context), until)
    return []


def find_owners(context: TeardownContext) -> list[KubeObject]:
    """The owners of load balancers, each marked if its load balancer has deletion protection."""
    owners = list_owners(context.kube)
    _read_protection(context, [owner for owner in owners if not owner.deleting])
    return owners


def _read_protection(context: TeardownContext, owners: Sequence[KubeObject]) -> None:
    """Marks the owners whose load balancers have deletion protection in AWS.

    An annotation is not the only way to turn protection on. AWS's controller would turn any other
    protection off when the owner is deleted, so the teardown has to respect it itself.
    """
    inventory = context.inventory
    undecided = [owner for owner in owners if not owner.protection and owner.kind != BINDING]

    def mark_if_protected(balancer: Resource) -> None:
        is_ours = inventory.owns(balancer)
        for owner in undecided:
            is_its_owner = balancer.host in owner.hosts or (is_ours and is_owner(owner, balancer))
            if is_its_owner and inventory.is_protected(balancer):
                owner.protection = f"the attributes of load balancer {balancer.name}"
                if other := _ALSO_SET_IN.get(owner.kind):
                    owner.protection += f", and in its {other} if it is set there"

    if undecided:
        # Not only those tagged for the cluster: its controller may call it by another name.
        context.run_all(mark_if_protected, inventory.candidates(Kind.BALANCER))


def protection_notes(owners: Sequence[KubeObject]) -> list[str]:
    """A sentence for each owner with deletion protection, which says how to turn that off."""
    return [
        f"{owner.title} has deletion protection, so the teardown cannot delete it. "
        f"To allow that, set deletion_protection.enabled=false in {owner.protection}."
        for owner in owners
        if owner.protection
    ]


def deletable(
    context: TeardownContext, owners: Sequence[KubeObject]
) -> tuple[list[KubeObject], list[KubeObject]]:
    """The Gateways' routes that may be deleted, and the owners of load balancers that may be.

    A route of a protected Gateway stays, and so does every other Gateway that has that route.
    """
    gateways = {owner.title for owner in owners if owner.kind == "Gateway"}
    protected = {owner.title for owner in owners if owner.protection}
    staying = set(protected)
    routes = []
    if gateways:
        for route in context.if_allowed(Topic.ROUTES, list_routes, context.kube):
            parents = gateways_of(route)
            if parents & protected:
                staying |= parents
            elif parents & gateways:
                routes.append(route)
    return routes, [owner for owner in owners if owner.title not in staying]


def _delete_owners(context: TeardownContext) -> list[str]:
    """Deletes the owners of load balancers whose turn has come, and returns what to wait for.

    Routes go before Gateways, because the controller keeps a Gateway that has routes.
    TargetGroupBindings go last, because the controller itself removes the bindings that it made.
    """
    owners = find_owners(context)
    routes, due = deletable(context, [owner for owner in owners if owner.kind != BINDING] or owners)
    try:
        awaited = context.delete(routes)
    except DeniedError as error:
        context.warn(f"A Gateway may get stuck, because its routes could not be deleted: {error}")
        awaited = []
    due = [owner for owner in due if not (awaited and owner.kind == "Gateway")]
    return awaited + context.delete(due)


def _why_still_there(context: TeardownContext) -> list[str]:
    """The known reasons why owners of load balancers still exist, each with its remedy."""
    owners = list_owners(context.kube)
    hanging = [owner for owner in owners if owner.deleting and not owner.protection]
    _read_protection(context, owners)
    causes = protection_notes(owners)
    needs_controller = any(".k8s.aws/" in name for owner in hanging for name in owner.finalizers)
    if needs_controller and not is_running(context, BALANCER_CONTROLLERS):
        causes.append(
            "No pod of the AWS Load Balancer Controller seems to run, so nothing deletes the load "
            "balancers. Start the controller: removing its finalizers by hand would leak them."
        )
    return causes


def _still_in_aws(context: TeardownContext) -> list[str]:
    """The load balancers, target groups and security groups that a controller has yet to delete.

    Older leaks and resources shared with another cluster are left out, because they will not go.
    """
    deleted = set(config_maps.read_log(context.kube))
    if not deleted:
        return []
    circumstances = Circumstances(context.cluster, exists=True)
    return [
        f"AWS to delete {resource.kind} {resource.name}"
        for resource in context.inventory.owned(
            *LOAD_BALANCERS, Kind.TARGET_GROUP, Kind.SECURITY_GROUP
        )
        if circumstances.judge(resource).fate is Fate.LEAKED
        and resource.clusters == {context.cluster}
        and ((title := owner_title(resource)) in deleted or "/" not in title)
    ]
