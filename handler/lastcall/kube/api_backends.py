"""The Services that the API server itself calls. Without them, deletes fail or hang."""

from collections.abc import Iterator

from lastcall.drain.model.observed import LocalService
from lastcall.kube.client import Json, Kube

RESOURCES = (
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "apiservices.apiregistration.k8s.io",
)


def admitting_pods(kube: Kube) -> frozenset[str]:
    """The Services, as namespace/name, of the webhooks without which no pod can be created."""
    return frozenset(
        f"{service['namespace']}/{service['name']}"
        for hook in _closed_webhooks(kube)
        if (service := hook["clientConfig"].get("service"))
        for rule in hook.get("rules") or []
        if {"pods", "*", "*/*"}.intersection(rule["resources"])
        if {"CREATE", "*"}.intersection(rule["operations"])
    )


def _closed_webhooks(kube: Kube) -> Iterator[Json]:
    for kind in ("validating", "mutating"):
        url = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
        for configuration in kube.list(url):
            hooks = configuration.get("webhooks") or []
            yield from (hook for hook in hooks if hook.get("failurePolicy") != "Ignore")


def api_backends(kube: Kube) -> list[LocalService]:
    """The Services behind webhooks that fail closed, and behind aggregated APIs."""
    apis = kube.list("/apis/apiregistration.k8s.io/v1/apiservices")
    references = [
        *(hook["clientConfig"].get("service") for hook in _closed_webhooks(kube)),
        *(api.get("spec", {}).get("service") for api in apis),
    ]
    wanted = {(reference["namespace"], reference["name"]) for reference in references if reference}
    return [
        LocalService(*key, selector=service["spec"].get("selector", {}))
        for service in (kube.list("/api/v1/services") if wanted else ())
        if (key := (service["metadata"]["namespace"], service["metadata"]["name"])) in wanted
    ]
