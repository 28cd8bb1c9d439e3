"""Makes an inventory of manifests, as if they had been applied to an empty cluster."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from lastcall.errors import LastcallError
from lastcall.kube import policies
from lastcall.kube.client import Json
from lastcall.kube.target_group_bindings import BINDING_APIS
from lastcall_cli.check import imagine
from lastcall_cli.check.inventory import STDIN, Inventory, Omission, Progress, Source
from lastcall_cli.check.kinds import API_VERSIONS, CONTROLLERS, Key, plural
from lastcall_cli.check.manifests import schema
from lastcall_cli.check.manifests.custom_resources import may_make_pods
from lastcall_cli.check.manifests.documents import BrokenError, Document, LimitError, Parser, Path

_MOST_PROBLEMS = 20
_RENDERED_BY = {
    "kustomization.yaml": "kustomize build",
    "kustomization.yml": "kustomize build",
    "Chart.yaml": "helm template",
}
_UNKNOWN_KIND = "Its operator may make pods, which only a check of the cluster can judge"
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
    objects: list[tuple[Json, Source]] = field(default_factory=list)
    unknown: list[tuple[Json, Source]] = field(default_factory=list)  # They may make pods.
    policies: list[Json] = field(default_factory=list)
    count: int = 0  # Of all Kubernetes objects.
    omissions: list[Omission] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_manifests(
    sources: Iterable[tuple[str, bytes]], namespace: str | None, progress: Progress
) -> Inventory:
    """`namespace` is for the objects that name none."""
    found, parser = _Found(), Parser()

    def take(name: str, document: Document) -> None:
        progress("Reading manifests", f"{found.count} objects")
        _take(found, name, document, document.content, ())

    for name, data in sources:
        count = found.count
        for error in parser.read(data, partial(take, name)):
            found.problems.append(f"{name}:{error.line}: {error}")
            if isinstance(error, LimitError) or len(found.problems) == _MOST_PROBLEMS:
                raise BrokenInputError(found.problems)
        if command := _RENDERED_BY.get(PurePath(name).name):
            folder = shlex.quote(str(PurePath(name).parent))
            cause = f"It must be rendered first: `{command} {folder} | lastcall check -f -`"
            found.omissions.append(Omission(name, cause, source=Source(name, 1)))
        elif name == STDIN and found.count == count and count:
            found.omissions.append(Omission(name, "It has no Kubernetes object"))
    if found.problems:
        raise BrokenInputError(found.problems)
    if not (found.count or found.omissions):
        raise LastcallError("Nothing was checked, as the input has no Kubernetes object.")
    return _apply(found, namespace)


def _take(found: _Found, file: str, document: Document, content: object, path: Path) -> None:
    """Takes an object, or the objects in a list."""
    if isinstance(content, list):
        for place, item in enumerate(content):
            if isinstance(item, dict | list) or "items" in path:
                _take(found, file, document, item, (*path, place))
    elif not isinstance(content, dict):
        if content is not None:
            raise BrokenError(document.line_of(path), "this is no Kubernetes object")
    elif str(content.get("kind")).endswith("List") and isinstance(content.get("items"), list):
        # The items of a list such as PodList do not say what they are.
        typed = {"apiVersion": content.get("apiVersion"), "kind": content["kind"][: -len("List")]}
        items = [typed | item if isinstance(item, dict) else item for item in content["items"]]
        _take(found, file, document, items, (*path, "items"))
    elif PurePath(file).name in _RENDERED_BY:
        return
    elif "spec" in content or {"kind", "apiVersion"} <= content.keys() or "metadata" in content:
        _take_object(found, file, document, content, path)


def _take_object(found: _Found, file: str, document: Document, content: Json, path: Path) -> None:
    kind, api, line = content.get("kind"), content.get("apiVersion"), document.line_of(path)
    if not (kind and isinstance(kind, str) and api and isinstance(api, str)):
        raise BrokenError(line, "this object lacks its apiVersion or its kind")
    group, source = api.rpartition("/")[0], Source(file, line, document.template)
    found.count += 1
    if group in _GROUPS.get(kind, ()):
        _name(content)
        if problem := schema.first_problem(kind, content):
            place = f"item {path[-1]} of the list: " if path and document.node is None else ""
            raise BrokenError(document.line_of((*path, *problem[0])), f"{place}{problem[1]}")
        content["metadata"].pop("managedFields", None)
        content.pop("status", None)  # That of an earlier life.
        found.objects.append((content, source))
    elif (meant := _BY_LOWER_CASE.get(kind.strip().lower())) and "." not in group:
        # No custom resource has such a group. Skipping a misspelt Service would hide a gap.
        wanted = f"apiVersion: {API_VERSIONS[meant]} and kind: {meant}"
        raise BrokenError(line, f"Kubernetes does not know this object. It needs {wanted}")
    elif plural(kind) in policies.RESOURCES.get(group, ()):
        found.policies.append(content)
    elif may_make_pods(group, kind):
        found.unknown.append((_identity(content), source))


def _identity(content: Json) -> Json:
    """The part of a custom resource that names it, and its waivers. Any field may be anything."""
    metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    written = metadata.get("annotations")
    annotations = written if isinstance(written, dict) else {}
    kept = {key: str(metadata.get(key, "")) for key in ("name", "namespace")}
    texts = {key: value for key, value in annotations.items() if isinstance(value, str)}
    return {"kind": content["kind"], "metadata": kept | {"annotations": texts}}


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
            cause = f"It is defined again at {source}, and only that definition is checked"
            inventory.omissions.append(Omission(key.title, cause, source=inventory.sources[key]))
        objects[key], inventory.sources[key] = content, source
    for content, source in found.unknown:
        metadata = content["metadata"]
        key = Key(content["kind"], metadata["namespace"] or namespace, metadata["name"])
        inventory.add_waivers(key, content)
        inventory.omissions.append(Omission(key.title, _UNKNOWN_KIND, source=source))
    pods = []
    for key, content in objects.items():
        if _is_made_by_another(key, content, objects) or _is_idle_helm_hook(content):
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
    """With the defaults that the rules depend on."""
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


def _is_idle_helm_hook(content: Json) -> bool:
    """Whether only `helm test`, an uninstall or a rollback makes it."""
    hooks = content["metadata"].get("annotations", {}).get("helm.sh/hook", "")
    return all(re.search("^test|-delete$|-rollback$", hook.strip()) for hook in hooks.split(","))


def _placed(policy: Json, namespace: str) -> Json:
    match policy:
        case {"metadata": {"namespace": str(own)}} if own:
            namespace = own
    return policy | {"metadata": {"namespace": namespace}}
