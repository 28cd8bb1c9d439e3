"""Cleans the control plane after `lastcall teardown`, for the next sandbox."""

from lastcall_sandbox.cluster.admin import Admin, RefusedError, collection
from lastcall_sandbox.timing import wait_until

_POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
_CONFIG_MAPS = collection("v1", "ConfigMap", "kube-public")
_NAME = "lastcall-teardown"
_WITH_FINALIZERS = (
    ("v1", "Service"),
    ("networking.k8s.io/v1", "Ingress"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "PersistentVolume"),
)


def undo_teardown(admin: Admin) -> None:
    """Deletes a teardown's policies and marker, and the objects that it would have deleted."""
    others = "metadata.name!=lastcall"  # That policy comes with the function's RBAC.
    if admin.items(_POLICIES, fieldSelector=others):
        admin.request("DELETE", _BINDINGS, fieldSelector=others)
        admin.request("DELETE", _POLICIES, fieldSelector=others)
    for name in (_NAME, f"{_NAME}-deleted"):
        admin.attempt("DELETE", f"{_CONFIG_MAPS}/{name}")
    for kind in ("Role", "RoleBinding"):
        folder = collection("rbac.authorization.k8s.io/v1", kind, "kube-public")
        admin.attempt("DELETE", f"{folder}/{_NAME}")
    for api_version, kind in _WITH_FINALIZERS:
        for manifest in admin.items(collection(api_version, kind)):
            metadata = manifest["metadata"]
            path = f"{collection(api_version, kind, metadata.get('namespace'))}/{metadata['name']}"
            if kind != "Service" or metadata.get("finalizers"):
                admin.attempt("DELETE", path)
                admin.attempt("PATCH", path, {"metadata": {"finalizers": None}})
    names = (_NAME, f"{_NAME}-pods")
    wait_until(
        lambda: not any(_refuses(admin, name) for name in names),
        "the teardown's admission policies to stop applying",
    )


def _refuses(admin: Admin, policy: str) -> bool:
    """Whether the policy is still in force. A deleted policy applies for up to a second more."""
    probe = {"metadata": {"name": f"{_NAME}-probe.{policy}"}}
    try:
        admin.request("POST", _CONFIG_MAPS, probe, dryRun="All")
    except RefusedError:
        return True
    return False
