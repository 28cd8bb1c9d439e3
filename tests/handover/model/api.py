"""The API server's URLs, for any resource that the store serves."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from tests.handover.model import selectors
from tests.handover.model.eviction import evict
from tests.handover.model.patches import apply_operations, merge
from tests.handover.model.store import StatusError

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_VERBS = {"POST": "create", "PATCH": "patch", "PUT": "update", "DELETE": "delete"}


@dataclass(frozen=True)
class Call:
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
        api_version, parts = "/".join(parts[:length]), parts[length:]
        if len(parts) > 2 and parts[0] == "namespaces":
            return cls(method, api_version, *parts[1:])
        return cls(method, api_version, None, *parts)

    @property
    def verb(self):
        return _VERBS.get(self.method, "get" if self.name else "list")


def answer(store, call, body, query, content_type=MERGE_PATCH):
    """The reply to a call that succeeds. Any other raises StatusError."""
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
    thing = resource.get(call.namespace, call.name)
    return _answer_about(store, thing, call, body, content_type, dry_run)


def _answer_about(store, thing, call, body, content_type, dry_run):
    match call.verb, call.subresource:
        case "get", "" | "status":
            return thing
        case "patch", "" | "status":
            patched = _patched(thing, body, call.subresource, content_type)
            return store.update(patched, dry_run=dry_run)
        case "delete", "":
            return store.delete(thing, body, dry_run=dry_run)
        case "create", "eviction":
            evict(store, thing, body, dry_run=dry_run)
            return {"kind": "Status", "status": "Success", "code": 201}
        case "create", "binding":
            status = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
            bound = {"spec": {"nodeName": body["target"]["name"]}, "status": status}
            return store.patch(thing, bound)
    raise NotImplementedError(f"The model does not know {call}")


def _unknown_path():
    return StatusError(404, "NotFound", "the server could not find the requested resource")


def _discover(store, wanted):
    """Answers /apis, /apis/GROUP, and the root of a version."""
    served = store.by_path.values()
    if resources := [each for each in served if each.api_version == wanted]:
        listed = [
            {"name": each.plural, "kind": each.kind, "namespaced": each.is_namespaced}
            for each in resources
        ]
        return {"groupVersion": wanted, "resources": listed}
    groups = {}
    for api_version in sorted({each.api_version for each in served} - {"v1"}):
        name, _, number = api_version.partition("/")
        version = {"groupVersion": api_version, "version": number}
        group = groups.setdefault(name, {"name": name, "versions": [], "preferredVersion": version})
        group["versions"].append(version)
    if wanted and wanted not in groups:
        raise _unknown_path()
    return groups[wanted] if wanted else {"groups": list(groups.values())}


def _list(resource, namespace, query):
    labels = selectors.from_query(query.get("labelSelector", ""))
    found = [
        thing
        for key, thing in sorted(resource.objects.items())
        if namespace in (None, key[0])
        and selectors.selects(labels, thing)
        and selectors.has_fields(query.get("fieldSelector", ""), thing)
    ]
    start = int(query.get("continue", 0))
    end = start + int(query.get("limit", len(found)))
    more = {"continue": str(end)} if end < len(found) else {}
    return {"metadata": more, "items": found[start:end]}


def _patched(thing, patch, subresource, content_type):
    """The status can be written only through its subresource, and the spec only beside it."""
    if content_type not in (JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH):
        raise StatusError(415, "UnsupportedMediaType", f"{content_type} is not a kind of patch")
    if isinstance(patch, list) != (content_type == JSON_PATCH):
        raise StatusError(400, "BadRequest", f"the body is not {content_type}")
    if content_type == JSON_PATCH:
        try:
            patched = apply_operations(thing, patch)
        except (LookupError, ValueError):
            raise StatusError(422, "Invalid", "the server rejected our request") from None
    else:
        patched = merge(thing, patch, strategic=content_type == STRATEGIC_PATCH)
    if subresource:
        owners = {"ownerReferences": thing["metadata"].get("ownerReferences")}
        return merge(patched, {"metadata": owners}) | {"spec": thing["spec"]}
    if thing["kind"] == "Pod" and patched["spec"] != thing["spec"]:
        raise StatusError(422, "Invalid", "spec: Forbidden: pod updates may not change this field")
    return patched | {"status": thing["status"]}
