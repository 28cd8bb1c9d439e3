"""The checks that come before any write."""

from collections.abc import Sequence

from lastcall.errors import LastcallError
from lastcall.kube import api_backends
from lastcall.kube.access_reviews import Permission, is_allowed
from lastcall.kube.config_maps import LOG_NAME, NAME, NAMESPACE
from lastcall.kube.server import served_at, server_version
from lastcall_cli.kube import admission_policies as policy
from lastcall_cli.teardown.context import TeardownContext

_ROLES = ("roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io")
_POLICIES = (policy.POLICIES, policy.BINDINGS)


def check_version(context: TeardownContext) -> None:
    if policy.ROOT not in served_at(context.kube, policy.POLICIES):
        version = server_version(context.kube) or "unknown"
        raise LastcallError(
            f"Cluster {context.cluster} ({version}) has no admission policies, "
            "which came with Kubernetes 1.30. Without them, deleted load balancers come back. "
            "Nothing was changed. Upgrade it, or empty it by hand and check with `lastcall leaks`."
        )


def check_permissions(
    context: TeardownContext, needed: Sequence[Permission], in_aws: Sequence[str]
) -> None:
    """Raises if any permission is missing. `in_aws` are the actions that AWS has denied."""
    missing = [str(permission) for permission in needed if not is_allowed(context.kube, permission)]
    refuse_if_any(missing, in_aws)


def refuse_if_any(missing: Sequence[str], in_aws: Sequence[str]) -> None:
    parts = [
        f"{where}: {', '.join(names)}."
        for where, names in (("In Kubernetes", missing), ("In AWS", in_aws))
        if names
    ]
    if parts:
        raise LastcallError(
            f"Permissions are missing, so nothing was changed. {' '.join(parts)} "
            "infra/teardown-rbac.yaml and docs/permissions.md have all that is needed."
        )


def to_report(context: TeardownContext) -> list[Permission]:
    listed = (*context.owners.roots, "persistentvolumes")
    return [
        Permission("get", "configmaps", NAMESPACE, NAME),
        *(Permission("list", resource) for resource in listed),
    ]


def to_plan(context: TeardownContext) -> list[Permission]:
    listed = ("pods", "persistentvolumeclaims", *api_backends.RESOURCES)
    return [*to_report(context), *(Permission("list", resource) for resource in listed)]


def to_abort(context: TeardownContext) -> list[Permission]:
    return [
        *(
            Permission("list", resource)
            for resource in (*context.owners.roots, "persistentvolumeclaims")
        ),
        Permission("create", "configmaps", NAMESPACE),
        Permission("get", "configmaps", NAMESPACE, LOG_NAME),
        *(Permission("delete", "configmaps", NAMESPACE, name) for name in (NAME, LOG_NAME)),
        *(Permission("delete", role, NAMESPACE, NAME) for role in _ROLES),
        *(
            Permission("delete", resource, name=name)
            for resource in _POLICIES
            for name in policy.NAMES
        ),
    ]


def to_execute(context: TeardownContext, *, delete_volumes: bool) -> list[Permission]:
    """The permissions for a teardown. Whoever starts one must be able to abort it."""
    deleted = ["pods", *context.owners.deletable, *["persistentvolumeclaims"] * delete_volumes]
    needed = [
        *to_plan(context),
        *(Permission("create", resource) for resource in (*_POLICIES, "events")),
        *(
            Permission("patch", resource, name=name)
            for resource in _POLICIES
            for name in policy.NAMES
        ),
        *(Permission("create", role, NAMESPACE) for role in _ROLES),
        # RBAC lets nobody grant more than they have.
        *(Permission(verb, "configmaps", NAMESPACE, NAME) for verb in ("list", "watch", "patch")),
        Permission("patch", "configmaps", NAMESPACE, LOG_NAME),
        Permission("patch", "pods"),
        Permission("list", "volumeattachments.storage.k8s.io"),
        *(Permission("delete", resource) for resource in deleted),
        *to_abort(context),
    ]
    return list(dict.fromkeys(needed))
