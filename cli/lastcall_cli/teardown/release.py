"""The release step: deletes the owners of balancers, while their controllers still run."""

from collections.abc import Sequence

from lastcall.drain.model.teardown_marker import BALANCER_CONTROLLERS, Marker, runs
from lastcall.errors import DeniedError
from lastcall.kube import config_maps, pods
from lastcall_cli.aws.tagged_resources import Kind, clusters_in
from lastcall_cli.kube.balancer_owners import BINDING, Owner
from lastcall_cli.teardown.context import TeardownContext, summary
from lastcall_cli.teardown.leftovers import Circumstances, Fate, is_owner, owner_title
from lastcall_cli.teardown.protection import protection_notes, with_protection_in_aws

_EXPLAIN_AFTER = 20.0
_AWS_LAG = 120.0  # How long a resource may outlive its owner before it counts as leaked.
_KINDS = (Kind.BALANCER, Kind.CLASSIC, Kind.TARGET_GROUP, Kind.SECURITY_GROUP)


def release(context: TeardownContext, marker: Marker) -> list[str]:
    """Deletes the owners, and waits for AWS. Returns why any is left, which stops the teardown."""
    explain_at = min(marker.deadline, context.clock.now() + _EXPLAIN_AFTER)
    stuck = context.wait(lambda: _delete_owners(context), explain_at)
    if stuck and explain_at < marker.deadline:
        for cause in context.retry(lambda: _causes(context, find_owners(context))):
            context.tell(cause)
        stuck = context.wait(lambda: _delete_owners(context), marker.deadline)
    if left := context.retry(lambda: find_owners(context)):
        late = [f"The deadline came while waiting for {summary(stuck)}."] if stuck else []
        causes = [*late, *context.retry(lambda: _causes(context, left))]
        return causes or [f"{summary([owner.title for owner in left])} came back."]

    until = min(marker.deadline, context.clock.now() + _AWS_LAG)
    if lingering := context.wait(lambda: _delete_owners(context) or _still_in_aws(context), until):
        context.warn(f"Gave up waiting for {summary(lingering)}")
    return []


def find_owners(context: TeardownContext) -> list[Owner]:
    return with_protection_in_aws(context, context.owners.find())


def due_now(context: TeardownContext, owners: Sequence[Owner]) -> tuple[list[Owner], list[Owner]]:
    """The routes and the owners that may be deleted."""
    gateways = {owner.key: owner for owner in owners if owner.kind == "Gateway"}
    routes = (
        [route for route in context.routes() if route.gateways & gateways.keys()]
        if gateways
        else []
    )
    protected = {key for key, owner in gateways.items() if owner.is_protected}
    staying = [route for route in routes if route.gateways & protected]
    held = {f"Gateway {key}" for route in staying for key in route.gateways}
    return (
        [route.owner for route in routes if route not in staying],
        [owner for owner in owners if not owner.is_protected and owner.title not in held],
    )


def _delete_owners(context: TeardownContext) -> list[str]:
    """Deletes the owners whose turn it is, and returns what is waited for.

    The controller refuses a Gateway that has routes, and removes the bindings that it made.
    """
    owners = find_owners(context)
    routes, due = due_now(context, [owner for owner in owners if owner.kind != BINDING] or owners)
    try:
        context.delete(routes)
    except DeniedError as error:
        context.warn(f"A Gateway may not go, as its routes were not deleted: {error}")
        routes = []
    due = [owner for owner in due if not (routes and owner.kind == "Gateway")]
    context.delete(due)
    return [_blocker(owner) for owner in (*routes, *due)]


def _blocker(owner: Owner) -> str:
    held = f" (finalizer {', '.join(owner.finalizers)})" if owner.finalizers else ""
    return f"{owner.title} to go{held}"


def _causes(context: TeardownContext, owners: Sequence[Owner]) -> list[str]:
    causes = protection_notes(owners)
    hanging = [owner for owner in owners if owner.deleting and not owner.protected_by]
    for balancer in context.inventory.read(Kind.BALANCER) if hanging else ():
        owner = next((owner for owner in hanging if is_owner(owner, balancer)), None)
        if owner and context.inventory.is_protected(balancer):
            causes.append(
                f"{owner.title} cannot go, because load balancer {balancer.name} has deletion "
                "protection. Turn its attribute deletion_protection.enabled off."
            )
    if any(".k8s.aws/" in name for owner in hanging for name in owner.finalizers) and not any(
        pod.phase == "Running" and runs(pod, BALANCER_CONTROLLERS)
        for pod in pods.pods_matching(context.kube, "")
    ):
        causes.append(
            "No pod of the AWS Load Balancer Controller seems to run. Start it: "
            "removing its finalizers by hand would leak the load balancers."
        )
    return causes


def _still_in_aws(context: TeardownContext) -> list[str]:
    """What AWS has yet to delete, but not earlier leaks or what is shared, which will not go."""
    deleted = set(config_maps.read_log(context.kube))
    circumstances = Circumstances(context.cluster, exists=True)
    return [
        f"AWS to delete {resource.kind} {resource.name}"
        for resource in (context.inventory.read(*_KINDS) if deleted else ())
        if circumstances.judge(resource).fate is Fate.LEAKED
        and clusters_in(resource.tags) == {context.cluster}
        and ((title := owner_title(resource)) in deleted or "/" not in title)
    ]
