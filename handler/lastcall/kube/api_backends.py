"""The Services that the API server itself calls. Without them, deletes fail or hang."""

from lastcall.drain.model.observed import LocalService
from lastcall.kube.client import Kube

RESOURCES = (
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "apiservices.apiregistration.k8s.io",
)


def api_backends(kube: Kube) -> list[LocalService]:
    """The Services behind webhooks that fail closed, and behind aggregated APIs."""
    references = []
    for plural, _, group in (resource.partition(".") for resource in RESOURCES):
        for thing in kube.list(f"/apis/{group}/v1/{plural}"):
            references.append(thing.get("spec", {}).get("service"))
            references += [
                hook["clientConfig"].get("service")
                for hook in thing.get("webhooks") or []
                if hook.get("failurePolicy") != "Ignore"
            ]
    wanted = {(reference["namespace"], reference["name"]) for reference in references if reference}
    return [
        LocalService(*key, selector=service["spec"].get("selector", {}))
        for service in (kube.list("/api/v1/services") if wanted else ())
        if (key := (service["metadata"]["namespace"], service["metadata"]["name"])) in wanted
    ]
