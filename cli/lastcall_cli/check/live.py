"""Reads a cluster's objects for a check, with one list call for each kind. Nothing is written."""

from contextlib import suppress
from functools import cache, partial

from lastcall.drain.model.observed import Observation
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube.api_server import served_at
from lastcall.kube.client import Kube, path
from lastcall.kube.nodes import claim_of, get_node
from lastcall.kube.policies import PolicyWords, read_policies
from lastcall.kube.services import BINDING_APIS
from lastcall_cli.check import imagine
from lastcall_cli.check.inventory import Inventory, Omission, Progress
from lastcall_cli.check.kinds import API_VERSIONS, plural

_CUSTOM_APIS = {"Rollout": (API_VERSIONS["Rollout"],), "TargetGroupBinding": BINDING_APIS}
# The pods of the first and the HorizontalPodAutoscaler of the second tell enough.
_NOT_LISTED = ("ReplicationController", "ScaledObject")
# The kinds without which a check is still complete, each with what the check does instead.
_OPTIONAL = {
    "TargetGroupBinding": ". Targets of type ip are known only from annotations and Ingresses",
    "Ingress": ". Targets of type ip are known only from annotations and TargetGroupBindings",
    "HorizontalPodAutoscaler": ". Each workload is checked only at its present number of replicas",
    "PersistentVolumeClaim": ". A workload whose result depends on a claim is not checked",
    "DaemonSet": ". DaemonSets are checked by their pods instead",
    "Rollout": ". The pods of an Argo Rollout are not checked",
}


def read_cluster(kube: Kube, namespace: str | None, progress: Progress) -> Inventory:
    """Lists the objects of one namespace, or of all namespaces if `namespace` is None.

    A kind that RBAC forbids becomes an omission in the result. Any other failure is raised.
    """
    inventory = Inventory()
    inventory.read_policies = cache(partial(_read_policies, kube))
    inventory.read_node = cache(partial(_read_node, kube))
    within = ("namespaces", namespace) if namespace else ()
    where = f"namespace {namespace}" if namespace else "all namespaces"
    for kind in API_VERSIONS:
        resource = plural(kind)
        try:
            for root in _api_roots(kube, kind):
                for count, manifest in enumerate(kube.list(path(root, *within, resource))):
                    progress(f"Reading {resource}", str(count))
                    inventory.add(kind, manifest)
        except DeniedError as error:
            if error.status == 401:
                raise LastcallError(
                    "The cluster does not accept this kubeconfig's credentials (HTTP 401). "
                    "Sign in again, or pass --context."
                ) from error
            if error.code != "Forbidden":
                raise
            cause = f"This account may not list {resource} in {where}{_OPTIONAL.get(kind, '')}"
            inventory.unread.add(kind)
            inventory.omissions.append(Omission(resource, cause, kind not in _OPTIONAL))
    imagine.run_idle_cron_jobs(inventory)
    return inventory


def _api_roots(kube: Kube, kind: str) -> list[str]:
    """The API paths under which to list a kind.

    Discovery is asked about a custom resource, because RBAC also denies one that is not installed.
    """
    if kind in _NOT_LISTED:
        return []
    if kind not in _CUSTOM_APIS:
        return ["/api/v1" if API_VERSIONS[kind] == "v1" else f"/apis/{API_VERSIONS[kind]}"]
    return [
        root
        for api in _CUSTOM_APIS[kind]
        if (root := f"/apis/{api}") in served_at(kube, f"{plural(kind)}.{api.partition('/')[0]}")
    ]


def _read_policies(kube: Kube) -> PolicyWords | None:
    with suppress(ApiError):
        return read_policies(kube)
    return None


def _read_node(kube: Kube, name: str) -> Observation:
    """A Node with its NodeClaim. The result has no Node if the caller may not read either."""
    with suppress(DeniedError):
        if node := get_node(kube, name):
            return Observation(node, claim=claim_of(kube, node))
    return Observation(None)
