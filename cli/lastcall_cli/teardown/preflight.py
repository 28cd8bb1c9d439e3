"""The checks that a teardown makes before its first write.

A teardown that stops halfway leaves a cluster that is partly emptied. So the Kubernetes version and
every permission are checked first, and all missing permissions are named in one message.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from lastcall.errors import LastcallError
from lastcall.kube import api_server
from lastcall.kube.access_reviews import Permission, is_allowed
from lastcall.kube.api_server import served_at, server_version
from lastcall.kube.client import Kube
from lastcall.kube.config_maps import LOG_NAME, NAME, NAMESPACE
from lastcall_cli.kube.admission_policies import BINDINGS, NAMES, POLICIES, ROOT
from lastcall_cli.kube.balancer_owners import CLASS_RESOURCES, OWNER_KINDS, api_root
from lastcall_cli.teardown.context import TeardownContext

_ROLES = ("roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io")


def check_version(context: TeardownContext) -> None:
    """Raises unless the cluster has ValidatingAdmissionPolicies, which a teardown needs."""
    if ROOT not in served_at(context.kube, POLICIES):
        version = server_version(context.kube) or "unknown"
        raise LastcallError(
            f"Cluster {context.cluster} ({version}) has no ValidatingAdmissionPolicies, which came "
            "with Kubernetes 1.30. A teardown needs them to keep deleted load balancers from "
            "coming back, so nothing was changed. Upgrade the cluster, or empty it by hand and "
            "check the result with `lastcall leaks`."
        )


def check_permissions(
    context: TeardownContext, needed: Iterable[Permission], denied_in_aws: Sequence[str] = ()
) -> None:
    """Raises if the caller lacks a needed Kubernetes permission, or AWS has denied any action."""
    missing = [
        str(permission)
        for permission in dict.fromkeys(needed)
        if not is_allowed(context.kube, permission)
    ]
    if missing or denied_in_aws:
        raise LastcallError(
            "Permissions are missing, so nothing was changed. "
            f"In Kubernetes: {', '.join(missing) or 'none'}. "
            f"In AWS: {', '.join(denied_in_aws) or 'none'}. "
            "infra/teardown-rbac.yaml and docs/permissions.md list all that are needed."
        )


def to_report(kube: Kube) -> list[Permission]:
    """The Kubernetes permissions that `leaks` needs for a cluster that still exists."""
    return [
        _on_config_map("get", NAME),
        *_to_list_owners(kube),
        Permission("list", "persistentvolumes"),
    ]


def to_plan(kube: Kube) -> list[Permission]:
    """The Kubernetes permissions that showing a teardown's plan needs."""
    return to_report(kube) + _on("list", "pods", "persistentvolumeclaims", *api_server.RESOURCES)


def to_abort(kube: Kube) -> list[Permission]:
    """The Kubernetes permissions that `teardown --abort` needs."""
    return [
        *_to_list_owners(kube),
        Permission("list", "persistentvolumeclaims"),
        _on_config_map("create", ""),
        _on_config_map("get", LOG_NAME),
        _on_config_map("delete", LOG_NAME),
        *_on("delete", "configmaps", *_ROLES, namespace=NAMESPACE, name=NAME),
        *_on_policies("delete"),
    ]


def to_execute(kube: Kube, *, delete_volumes: bool) -> list[Permission]:
    """The Kubernetes permissions to run a teardown and to abort it, beyond those for its plan."""
    needed = [
        *_on("create", POLICIES, BINDINGS, "events"),
        *_on_policies("patch"),
        *_on("create", *_ROLES, namespace=NAMESPACE),
        # The marker's Role grants list and watch, and RBAC lets nobody grant more than they have.
        *(_on_config_map(verb, NAME) for verb in ("list", "watch", "patch")),
        _on_config_map("patch", LOG_NAME),
        Permission("patch", "pods"),
        Permission("list", "volumeattachments.storage.k8s.io"),
        *_on("delete", "pods", *filter(partial(api_root, kube), OWNER_KINDS)),
        *to_abort(kube),
    ]
    if delete_volumes:
        needed.append(Permission("delete", "persistentvolumeclaims"))
    return needed


def _to_list_owners(kube: Kube) -> list[Permission]:
    """The permissions to list the owners of load balancers, for the kinds that are installed."""
    return _on("list", *filter(partial(api_root, kube), (*OWNER_KINDS, *CLASS_RESOURCES.values())))


def _on(verb: str, *resources: str, namespace: str = "", name: str = "") -> list[Permission]:
    return [Permission(verb, resource, namespace, name) for resource in resources]


def _on_config_map(verb: str, name: str) -> Permission:
    return Permission(verb, "configmaps", NAMESPACE, name)


def _on_policies(verb: str) -> list[Permission]:
    return [Permission(verb, kind, name=name) for kind in (POLICIES, BINDINGS) for name in NAMES]
