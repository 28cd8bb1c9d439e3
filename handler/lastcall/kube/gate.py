"""The gate, as the cluster has it: its webhook configuration, and a dry run that proves it."""

from lastcall.errors import ApiError
from lastcall.kube.client import Kube, path

CONFIGURATION = "lastcall"
# No pod has this name. infra/gate.yaml has the API server call the gate for it, even for us.
PROBE = "lastcall-gate-probe"
# The reasons with which the gate refuses the probe.
REACHED = "LastcallGateReached"
BROKEN = "LastcallGateBroken"

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


def is_configured(kube: Kube) -> bool:
    return kube.get(path(_CONFIGURATIONS, CONFIGURATION)) is not None


def has_own_seats(kube: Kube) -> bool:
    """Whether the gate's FlowSchema is there, and the priority level that it names."""
    schema = kube.get(path("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", CONFIGURATION))
    conditions = schema.get("status", {}).get("conditions", ()) if schema else ()
    return schema is not None and not any(
        (condition["type"], condition["status"]) == ("Dangling", "True") for condition in conditions
    )


def probe(kube: Kube) -> str:
    """Evicts in a dry run, and returns what is wrong with the gate, if anything.

    Raises ApiError if the answer proves nothing.
    """
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}}
    url = path("/api/v1/namespaces/default/pods", PROBE, "eviction")
    try:
        kube.request("POST", url, eviction, {"dryRun": "All"})
    except ApiError as error:
        if error.code == REACHED:
            return ""
        if error.code == BROKEN:
            return f"the gate is reached, but cannot work: {error.cause}"
        if error.code != "NotFound":
            raise
    return "the API server does not reach the gate"
