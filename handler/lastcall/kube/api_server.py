"""What the API server says of itself: its version, its APIs, and the Services that it calls."""

from collections.abc import Iterator

from lastcall.drain.model.observed import Service
from lastcall.kube.client import Kube
from lastcall.kube.services import parse_service
from lastcall.type_aliases import Json

RESOURCES = (
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "apiservices.apiregistration.k8s.io",
)


def admitting_pods(kube: Kube) -> frozenset[str]:
    """The Services of the admission webhooks that every new pod needs, as namespace/name."""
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


def api_backends(kube: Kube) -> list[Service]:
    """The Services that the API server calls: webhooks that fail closed, and aggregated APIs.

    Without these Services, deletions fail or hang.
    """
    apis = kube.list("/apis/apiregistration.k8s.io/v1/apiservices")
    references = [
        *(hook["clientConfig"].get("service") for hook in _closed_webhooks(kube)),
        *(api.get("spec", {}).get("service") for api in apis),
    ]
    wanted = {(reference["namespace"], reference["name"]) for reference in references if reference}
    services = kube.collect("/api/v1/services", parse_service) if wanted else ()
    return [service for service in services if (service.namespace, service.name) in wanted]


def server_version(kube: Kube) -> str:
    return str(kube.request("GET", "/version").get("gitVersion", ""))


def served_at(kube: Kube, resource: str) -> list[str]:
    """The API paths of a resource such as "nodepools.karpenter.sh", preferred version first.

    It asks discovery, because an empty answer proves that the resource is not installed and a 404
    would not.
    """
    plural, _, group = resource.partition(".")
    if not group:
        return ["/api/v1"]
    roots = [
        f"/apis/{version['groupVersion']}"
        for api_group in kube.request("GET", "/apis")["groups"]
        if api_group["name"] == group
        for version in api_group["versions"]
    ]
    return [
        root
        for root in roots
        if any(resource["name"] == plural for resource in kube.request("GET", root)["resources"])
    ]


def rbac_version(kube: Kube) -> str | None:
    """The release that lastcall's ClusterRole is from.

    Empty if the role names none, and None if the role is missing.
    """
    role = kube.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall")
    if role is None:
        return None
    return str(role["metadata"].get("annotations", {}).get("lastcall/version", ""))
