"""The gate as the cluster sees it: the webhook configuration, and a dry run that tests the gate."""

from lastcall.errors import ApiError, suppress_codes
from lastcall.kube.client import Kube, is_true, path

CONFIGURATION = "lastcall"
# No pod has this name. infra/gate.yaml has the API server call the gate for it, even for us.
PROBE = "lastcall-gate-probe"
# The reasons with which the gate refuses the probe.
REACHED = "LastcallGateReached"
BROKEN = "LastcallGateBroken"

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


def is_configured(kube: Kube) -> bool:
    """Whether the cluster has the gate's MutatingWebhookConfiguration."""
    return kube.get(path(_CONFIGURATIONS, CONFIGURATION)) is not None


def has_own_seats(kube: Kube) -> bool:
    """Whether the gate's FlowSchema exists, and also the priority level that the schema names."""
    schema = kube.get(path("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", CONFIGURATION))
    return schema is not None and not is_true(schema, "Dangling")


def probe(kube: Kube) -> str:
    """Tests the gate with a dry-run eviction. Returns what is wrong, or "" if the gate works.

    Raises ApiError if the API server's answer proves neither.
    """
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}}
    url = path("/api/v1/namespaces/default/pods", PROBE, "eviction")
    try:
        with suppress_codes("NotFound"):
            kube.request("POST", url, eviction, {"dryRun": "All"})
    except ApiError as error:
        if error.code == REACHED:
            return ""
        if error.code == BROKEN:
            return f"the gate is reached, but cannot work: {error.cause}"
        raise
    return "the API server does not reach the gate"
