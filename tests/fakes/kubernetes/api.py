"""Routes a request by its URL and verb, for any resource that the store serves."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from tests.fakes.kubernetes import selectors
from tests.fakes.kubernetes.eviction import evict
from tests.fakes.kubernetes.patches import apply_operations, merge
from tests.fakes.kubernetes.store import StatusError

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_VERBS = {"POST": "create", "PATCH": "patch", "PUT": "update", "DELETE": "delete"}


@dataclass(frozen=True)
class Call:
    """A request's method, and the parts of its path."""

    method: str
    api_version: str = ""
    namespace: str | None = None
    plural: str = ""  # Empty for discovery.
    name: str = ""
    subresource: str = ""

    @classmethod
    @lru_cache(1000)
    def parse(cls, method, path):
        root, *parts = map(unquote, path.strip("/").split("/"))
        length = 1 if root == "api" else 2
        api_version = "/".join(parts[:length])
        parts = parts[length:]
        if len(parts) > 2 and parts[0] == "namespaces":
            return cls(method, api_version, *parts[1:])
        return cls(method, api_version, None, *parts)

    @property
    def verb(self):
        return _VERBS.get(self.method, "get" if self.name else "list")

    @property
    def api_group(self):
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self):
        """The resource as RBAC rules and webhooks name it, such as `pods/eviction`."""
        return f"{self.plural}/{self.subresource}" if self.subresource else self.plural


def answer(store, call, body, query, content_type):
    """Carries out a call and returns the reply. Raises StatusError if the call fails."""
    if not call.plural:
        return _discover(store, call.api_version)
    resource = store.by_path.get((call.api_version, call.plural))
    if resource is None or (call.namespace and not resource.is_namespaced):
        raise _unknown_path()
    dry_run = "dryRun" in query
    if call.verb == "list":
        return _list(resource, call.namespace, query)
    if call.verb == "create" and not call.name:
        typed = {"apiVersion": resource.api_version, "kind": resource.kind}
        typed["metadata"] = {"namespace": call.namespace}
        return store.create(merge(merge(None, body), typed), dry_run=dry_run)
    manifest = resource.get(call.namespace, call.name)
    return _answer_about(store, manifest, call, body, content_type, dry_run)


def _answer_about(store, manifest, call, body, content_type, dry_run):
    match call.verb, call.subresource:
        case "get", "" | "status":
            return manifest
        case "patch", "" | "status":
            patched = _patched(manifest, body, call.subresource, content_type)
            return store.update(patched, dry_run=dry_run)
        case "delete", "":
            return store.delete(manifest, body, dry_run=dry_run)
        case "create", "eviction":
            evict(store, manifest, body, dry_run=dry_run)
            return {"kind": "Status", "status": "Success", "code": 201}
        case "create", "binding":
            status = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
            bound = {"spec": {"nodeName": body["target"]["name"]}, "status": status}
            return store.patch(manifest, bound)
    raise NotImplementedError(f"The model does not know {call}")


def _unknown_path():
    return StatusError(404, "NotFound", "the server could not find the requested resource")


def _discover(store, wanted):
    """Answers a discovery request: /apis, /apis/GROUP, or the root of an API version."""
    served = store.by_path.values()
    if resources := [resource for resource in served if resource.api_version == wanted]:
        listed = [
            {"name": resource.plural, "kind": resource.kind, "namespaced": resource.is_namespaced}
            for resource in resources
        ]
        return {"groupVersion": wanted, "resources": listed}
    groups = {}
    for api_version in sorted({resource.api_version for resource in served} - {"v1"}):
        name, _, number = api_version.partition("/")
        version = {"groupVersion": api_version, "version": number}
        group = groups.setdefault(name, {"name": name, "versions": [], "preferredVersion": version})
        group["versions"].append(version)
    if wanted and wanted not in groups:
        raise _unknown_path()
    return groups[wanted] if wanted else {"groups": list(groups.values())}


def _list(resource, namespace, query):
    """Returns one page of the objects that match the query's selectors."""
    keys = sorted(key for key in resource.objects if namespace in (None, key[0]))
    items = [resource.objects[key] for key in keys]
    if fields := query.get("fieldSelector"):
        items = selectors.filter_by_fields(fields, items)
    if labels := query.get("labelSelector"):
        selector = selectors.from_query(labels)
        items = [item for item in items if selectors.selects(selector, item)]
    start = int(query.get("continue", 0))
    end = start + int(query.get("limit", len(items)))
    more = {"continue": str(end)} if end < len(items) else {}
    return {"metadata": more, "items": items[start:end]}


def _patched(manifest, patch, subresource, content_type):
    """Returns the patched object. Only /status can change the status, and never the spec."""
    if content_type not in (JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH):
        raise StatusError(415, "UnsupportedMediaType", f"{content_type} is not a kind of patch")
    if isinstance(patch, list) != (content_type == JSON_PATCH):
        raise StatusError(400, "BadRequest", f"the body is not {content_type}")
    if content_type == JSON_PATCH:
        try:
            patched = apply_operations(manifest, patch)
        except (LookupError, ValueError):
            raise StatusError(422, "Invalid", "the server rejected our request") from None
    else:
        patched = merge(manifest, patch, strategic=content_type == STRATEGIC_PATCH)
    if subresource:
        owners = {"ownerReferences": manifest["metadata"].get("ownerReferences")}
        return merge(patched, {"metadata": owners}) | {"spec": manifest["spec"]}
    if manifest["kind"] == "Pod" and patched["spec"] != manifest["spec"]:
        raise StatusError(422, "Invalid", "spec: Forbidden: pod updates may not change this field")
    return patched | {"status": manifest["status"]}
