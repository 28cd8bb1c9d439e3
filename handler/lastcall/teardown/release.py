"""The release step: deletes the owners of balancers, while their controllers still run."""

from collections.abc import Sequence

from lastcall.aws.tagged_resources import Kind, clusters_in
from lastcall.drain.model.teardown_marker import BALANCER_CONTROLLERS, Marker, runs
from lastcall.errors import DeniedError
from lastcall.kube import config_maps, pods
from lastcall.kube.balancer_owners import BINDING, Owner
from lastcall.teardown.context import TeardownContext, summary
from lastcall.teardown.leftovers import Circumstances, Fate, is_owner, owner_title
from lastcall.teardown.protection import protection_notes, with_protection_in_aws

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
        return causes or [f"{summary([each.title for each in left])} came back."]

    until = min(marker.deadline, context.clock.now() + _AWS_LAG)
    if lingering := context.wait(lambda: _delete_owners(context) or _still_in_aws(context), until):
        context.warn(f"Gave up waiting for {summary(lingering)}")
    return []


def find_owners(context: TeardownContext) -> list[Owner]:
    return with_protection_in_aws(context, context.owners.find())


def due_now(context: TeardownContext, owners: Sequence[Owner]) -> tuple[list[Owner], list[Owner]]:
    """The routes and the owners that may be deleted."""
    gateways = {each.key: each for each in owners if each.kind == "Gateway"}
    routes = (
        [each for each in context.routes() if each.gateways & gateways.keys()] if gateways else []
    )
    protected = {key for key, each in gateways.items() if each.is_protected}
    staying = [each for each in routes if each.gateways & protected]
    held = {f"Gateway {key}" for each in staying for key in each.gateways}
    return (
        [each.owner for each in routes if each not in staying],
        [each for each in owners if not each.is_protected and each.title not in held],
    )


def _delete_owners(context: TeardownContext) -> list[str]:
    """Deletes the owners whose turn it is, and returns what is waited for.

    The controller refuses a Gateway that has routes, and removes the bindings that it made.
    """
    owners = find_owners(context)
    routes, due = due_now(context, [each for each in owners if each.kind != BINDING] or owners)
    try:
        context.delete(routes)
    except DeniedError as error:
        context.warn(f"A Gateway may not go, as its routes were not deleted: {error}")
        routes = []
    due = [each for each in due if not (routes and each.kind == "Gateway")]
    context.delete(due)
    return [_blocker(each) for each in (*routes, *due)]


def _blocker(owner: Owner) -> str:
    held = f" (finalizer {', '.join(owner.finalizers)})" if owner.finalizers else ""
    return f"{owner.title} to go{held}"


def _causes(context: TeardownContext, owners: Sequence[Owner]) -> list[str]:
    causes = protection_notes(owners)
    hanging = [each for each in owners if each.deleting and not each.protected_by]
    for balancer in context.inventory.read(Kind.BALANCER) if hanging else ():
        owner = next((each for each in hanging if is_owner(each, balancer)), None)
        if owner and context.inventory.is_protected(balancer):
            causes.append(
                f"{owner.title} cannot go, because load balancer {balancer.name} has deletion "
                "protection. Turn its attribute deletion_protection.enabled off."
            )
    if any(".k8s.aws/" in name for each in hanging for name in each.finalizers) and not any(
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
        f"AWS to delete {each.kind} {each.name}"
        for each in (context.inventory.read(*_KINDS) if deleted else ())
        if circumstances.judge(each).fate is Fate.LEAKED
        and clusters_in(each.tags) == {context.cluster}
        and ((title := owner_title(each)) in deleted or "/" not in title)
    ]
