"""Reads a namespace, or all of them, with one list for each kind. It writes nothing."""

from collections.abc import Iterator
from functools import cache, partial

from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube.client import Kube, path
from lastcall.kube.policies import PolicyWords, read_policies
from lastcall.kube.server import served_at
from lastcall.kube.target_group_bindings import BINDING_APIS
from lastcall_cli.check import imagine, limits
from lastcall_cli.check.inventory import Inventory, Omission, Progress
from lastcall_cli.check.kinds import API_VERSIONS, plural

_CUSTOM = {"Rollout": (API_VERSIONS["Rollout"],), "TargetGroupBinding": BINDING_APIS}
_NOT_LISTED = ("ReplicationController", "ScaledObject")  # Their pods and their HPA tell enough.
# The verdicts stand without these. Each says what is then done instead.
_DISPENSABLE = {
    "TargetGroupBinding": "Only annotations and Ingresses tell of ip targets",
    "Ingress": "Only annotations and TargetGroupBindings tell of ip targets",
    "HorizontalPodAutoscaler": "Each workload is checked at its present size",
    "PersistentVolumeClaim": "A workload that depends on one is not checked",
    "DaemonSet": "They are known by their pods",
    "Rollout": "A workload that has one is not checked",
}


def read_cluster(kube: Kube, namespace: str | None, progress: Progress) -> Inventory:
    """A kind that may not be listed is named in the result. Any other failure is raised."""
    inventory = Inventory(
        policies=cache(partial(_policies, kube)), limit_of=partial(limits.of_node, kube)
    )
    within = () if namespace is None else ("namespaces", namespace)
    for kind in [kind for kind in API_VERSIONS if kind not in _NOT_LISTED]:
        try:
            for root in _roots(kube, kind):
                for count, found in enumerate(kube.list(path(root, *within, plural(kind)))):
                    progress(f"Reading {plural(kind)}", str(count))
                    inventory.add(kind, found)
        except DeniedError as error:
            _raise_unless_forbidden(error)
            inventory.unread.add(kind)
            inventory.omissions.append(_omission(kind, namespace))
    inventory.expects_bindings = "TargetGroupBinding" in inventory.unread
    imagine.run_idle_cron_jobs(inventory)
    return inventory


def _roots(kube: Kube, kind: str) -> Iterator[str]:
    """Where the kind is served. RBAC also denies one that is not installed, so discovery says."""
    if kind not in _CUSTOM:
        yield "/api/v1" if API_VERSIONS[kind] == "v1" else f"/apis/{API_VERSIONS[kind]}"
    for api in _CUSTOM.get(kind, ()):
        if f"/apis/{api}" in served_at(kube, f"{plural(kind)}.{api.partition('/')[0]}"):
            yield f"/apis/{api}"


def _omission(kind: str, namespace: str | None) -> Omission:
    where = "in all namespaces" if namespace is None else f"in namespace {namespace}"
    cause = f"This account may not list them {where}"
    if kind in _DISPENSABLE:
        return Omission(plural(kind), f"{cause}. {_DISPENSABLE[kind]}", hides_gaps=False)
    return Omission(plural(kind), cause)


def _raise_unless_forbidden(error: DeniedError) -> None:
    if error.status == 401:
        message = "The cluster does not accept this kubeconfig's credentials (HTTP 401)."
        raise LastcallError(f"{message} Sign in again, or pass --context.") from error
    if error.code != "Forbidden":
        raise error


def _policies(kube: Kube) -> PolicyWords | None:
    try:
        return read_policies(kube)
    except ApiError:
        return None
