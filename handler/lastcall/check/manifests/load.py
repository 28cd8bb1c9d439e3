"""Makes an inventory of manifests, as if they had been applied to an empty cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lastcall.check import imagine
from lastcall.check.inventory import Inventory, Omission, Progress
from lastcall.check.kinds import API_VERSIONS, CONTROLLERS, Key, plural
from lastcall.check.manifests import schema
from lastcall.check.manifests.documents import BrokenError, Document, LimitError, Parser, Path
from lastcall.check.manifests.sources import decode
from lastcall.errors import LastcallError
from lastcall.kube import policies
from lastcall.kube.client import Json
from lastcall.kube.target_group_bindings import BINDING_APIS

_MOST_PROBLEMS = 20
_BY_LOWER_CASE = {kind.lower(): kind for kind in schema.KINDS}
_GROUPS = {kind: {API_VERSIONS[kind].rpartition("/")[0]} for kind in schema.KINDS} | {
    "TargetGroupBinding": {api.rpartition("/")[0] for api in BINDING_APIS}
}


class BrokenInputError(LastcallError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("Nothing was checked, as a broken document may hide a gap.")
        self.problems = problems  # Each begins with file:line.


@dataclass
class _Found:
    objects: list[tuple[Json, str]] = field(default_factory=list)  # Each with its file:line.
    policies: list[Json] = field(default_factory=list)
    others: int = 0
    omissions: list[Omission] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_manifests(
    sources: Iterable[tuple[str, bytes]], namespace: str | None, progress: Progress
) -> Inventory:
    """`namespace` is for the objects that name none."""
    found = _Found()
    for name, document in _documents(sources):
        progress("Reading manifests", f"{len(found.objects)} objects")
        try:
            if isinstance(document, BrokenError):
                raise document
            _take(found, name, document, document.content, ())
        except BrokenError as error:
            found.problems.append(f"{name}:{error.line}: {error}")
            if isinstance(error, LimitError) or len(found.problems) == _MOST_PROBLEMS:
                break
    if found.problems:
        raise BrokenInputError(found.problems)
    if not (found.objects or found.others or found.policies):
        raise LastcallError("Nothing was checked, as the input has no Kubernetes object.")
    return _apply(found, namespace)


def _documents(
    sources: Iterable[tuple[str, bytes]],
) -> Iterator[tuple[str, Document | BrokenError]]:
    parser = Parser()
    for name, data in sources:
        try:
            text = decode(data)
        except UnicodeDecodeError as error:
            line = data[: error.start].count(b"\n") + 1
            yield name, BrokenError(line, "this is neither UTF-8 nor UTF-16. Save it as UTF-8")
        else:
            yield from ((name, document) for document in parser.documents(text))


def _take(found: _Found, file: str, document: Document, content: object, path: Path) -> None:
    """Takes an object, or the objects in a list."""
    if isinstance(content, list):
        for place, item in enumerate(content):
            _take(found, file, document, item, (*path, place))
    elif not isinstance(content, dict):
        if content is not None:
            raise BrokenError(document.line_of(path), "this is no Kubernetes object")
    elif str(content.get("kind")).endswith("List") and isinstance(content.get("items"), list):
        # The items of a list such as PodList do not say what they are.
        typed = {"apiVersion": content.get("apiVersion"), "kind": content["kind"][: -len("List")]}
        items = [typed | item if isinstance(item, dict) else item for item in content["items"]]
        _take(found, file, document, items, (*path, "items"))
    elif "spec" in content or {"kind", "apiVersion"} <= content.keys() or "metadata" in content:
        _take_object(found, file, document, content, path)


def _take_object(found: _Found, file: str, document: Document, content: Json, path: Path) -> None:
    kind, api, where = content.get("kind"), content.get("apiVersion"), document.line_of(path)
    if not (kind and isinstance(kind, str) and api and isinstance(api, str)):
        raise BrokenError(where, "this object lacks its apiVersion or its kind")
    group = api.rpartition("/")[0]
    if group in _GROUPS.get(kind, ()):
        _name(content)
        if problem := schema.first_problem(kind, content):
            place = f"item {path[-1]} of the list: " if path and document.node is None else ""
            raise BrokenError(document.line_of((*path, *problem[0])), f"{place}{problem[1]}")
        found.objects.append((content, f"{file}:{where}"))
    elif (meant := _BY_LOWER_CASE.get(kind.strip().lower())) and "." not in group:
        # No custom resource has such a group. Skipping a misspelt Service would hide a gap.
        wanted = f"apiVersion: {API_VERSIONS[meant]} and kind: {meant}"
        raise BrokenError(where, f"Kubernetes does not know this object. It needs {wanted}")
    elif plural(kind) in policies.RESOURCES.get(group, ()):
        found.policies.append(content)
    else:
        found.others += 1
        match content:
            case {"spec": {"template": {"spec": {"containers": _}}}}:
                cause = f"It makes pods, but lastcall does not know {api} {kind}. Check it live"
                found.omissions.append(Omission(f"{file}:{where}", cause))


def _name(content: Json) -> None:
    match content:
        case {"metadata": {"generateName": str(start)} as metadata}:
            metadata.setdefault("name", start.rstrip("-"))


def _apply(found: _Found, namespace: str | None) -> Inventory:
    inventory = Inventory(expects_bindings=True, omissions=found.omissions)
    namespace = namespace or _likely_namespace(found, inventory.notes)
    objects: dict[Key, Json] = {}
    for content, source in found.objects:
        metadata = content["metadata"]
        key = Key(content["kind"], metadata.get("namespace") or namespace, metadata["name"])
        if not metadata.get("namespace"):
            inventory.without_namespace.add(key)
        metadata["namespace"] = key.namespace
        content = _as_stored(content)
        if objects.get(key, content) != content:
            cause = f"{key.title} is defined again at {source}, which replaces it"
            inventory.omissions.append(Omission(inventory.sources[key], cause))
        objects[key], inventory.sources[key] = content, source
    pods = []
    for key, content in objects.items():
        if _is_made_by_another(key, content, objects) or _is_helm_test(content):
            continue
        if key.kind == "Pod":
            pods.append(content)
        else:
            inventory.add(key.kind, content)
    words = policies.gather(
        (policy["apiVersion"].rpartition("/")[0], policies.words_of(_placed(policy, namespace)))
        for policy in found.policies
    )
    inventory.policies = lambda: words
    imagine.run_manifests(inventory, pods)
    return inventory


def _likely_namespace(found: _Found, notes: list[str]) -> str:
    """Charts often name the release's namespace on some of their objects only."""
    named = {content["metadata"].get("namespace", "") for content, _ in found.objects}
    if "" not in named or named <= {"", "default"}:
        return "default"
    namespace: str = max(named) if len(named) == 2 else "default"
    notes.append(f"Objects that name no namespace are taken to be in {namespace}. -n changes that")
    return namespace


def _as_stored(content: Json) -> Json:
    """With the defaults that the rules depend on, and without the status of an earlier life."""
    spec = content.get("spec", {})
    if content["kind"] == "Service" and spec.get("type") in ("NodePort", "LoadBalancer"):
        spec["externalTrafficPolicy"] = spec.get("externalTrafficPolicy") or "Cluster"
    if content["kind"] == "Rollout":
        spec.pop("selector", None)  # Its ReplicaSets' own selectors count.
    else:
        spec.pop("workloadRef", None)
    return {"metadata": content["metadata"], "spec": spec}


def _is_made_by_another(key: Key, content: Json, objects: dict[Key, Json]) -> bool:
    """Whether it is a pod or a ReplicaSet in a dump of a cluster, beside its owner."""
    return (key.kind == "Pod" or key.kind in CONTROLLERS) and any(
        owner["kind"] in CONTROLLERS and Key(owner["kind"], key.namespace, owner["name"]) in objects
        for owner in content["metadata"].get("ownerReferences", ())
    )


def _is_helm_test(content: Json) -> bool:
    """Whether only `helm test` makes it."""
    hooks = content["metadata"].get("annotations", {}).get("helm.sh/hook", "")
    return all(hook.strip().startswith("test") for hook in hooks.split(","))


def _placed(policy: Json, namespace: str) -> Json:
    match policy:
        case {"metadata": {"namespace": str(own)}} if own:
            namespace = own
    return policy | {"metadata": {"namespace": namespace}}
