"""Makes an inventory of manifests, as if they had been applied to an empty cluster.

Nothing that may hide a gap is skipped in silence. A broken document stops the check, and a custom
resource that may make pods is reported as not checked.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from lastcall.errors import LastcallError
from lastcall.kube import policies
from lastcall.kube.services import BINDING_APIS
from lastcall.text import as_object
from lastcall.type_aliases import Json
from lastcall_cli.check import imagine
from lastcall_cli.check.inventory import STDIN, Inventory, Location, Omission, Progress
from lastcall_cli.check.kinds import API_VERSIONS, CONTROLLERS, Key, plural
from lastcall_cli.check.manifests import schema
from lastcall_cli.check.manifests.documents import BrokenError, Document, LimitError, Parser

_MOST_PROBLEMS = 20
_RENDERED_BY = {
    "kustomization.yaml": "kustomize build",
    "kustomization.yml": "kustomize build",
    "Chart.yaml": "helm template",
}
_BY_LOWER_CASE = {kind.lower(): kind for kind in schema.SPECS}
# Each kind that a check reads, with its API group.
_READ = {
    (kind, api.rpartition("/")[0])
    for kind in schema.SPECS
    for api in (BINDING_APIS if kind == "TargetGroupBinding" else [API_VERSIONS[kind]])
}
# An unknown kind must never pass unchecked, so these list what is known to make no pods.
_GROUPS_WITHOUT_PODS = re.compile(
    r"[^.]*|(?!.*kustomize).*\.k8s\.io"  # Kubernetes' own.
    r"|(.+\.)?(cert-manager\.io|external-secrets\.io|traefik\.io|traefik\.containo\.us|kyverno\.io"
    r"|gatekeeper\.sh|cilium\.io|projectcalico\.org|linkerd\.io|konghq\.com|k8s\.aws|upbound\.io"
    r"|karpenter\.sh|eks\.amazonaws\.com|bitnami\.com|secrets-store\.csi\.x-k8s\.io)"
    r"|(networking|security|telemetry)\.istio\.io"
)
_KINDS_WITHOUT_PODS = {
    "monitoring.coreos.com": {
        "ServiceMonitor",
        "PodMonitor",
        "PrometheusRule",
        "Probe",
        "ScrapeConfig",
        "AlertmanagerConfig",
    },
    "keda.sh": {"TriggerAuthentication", "ClusterTriggerAuthentication"},
    "argoproj.io": {"AppProject", "AnalysisTemplate", "ClusterAnalysisTemplate"},
}


class BrokenInputError(LastcallError):
    """Some documents cannot be read. Each of `problems` begins with a file and a line."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(
            "Nothing was checked, because a broken document may hide a gap. "
            "Fix the documents named above."
        )
        self.problems = problems


class _Written(NamedTuple):
    """A Kubernetes object in the manifests that are being checked."""

    kind: str
    group: str
    content: Json  # Its metadata is a mapping. The rest is validated only for a kind that is read.
    location: Location


def read_manifests(
    files: Iterable[tuple[str, bytes]], namespace: str | None, progress: Progress
) -> Inventory:
    """Takes each file's name and content. `namespace` is for the objects that name none."""
    inventory = Inventory()
    parser = Parser()
    objects: list[_Written] = []
    problems = []

    def take(document: Document) -> None:
        progress("Reading manifests", f"{len(objects)} objects")
        objects.extend(map(_validated, _objects_in(document)))

    for name, data in files:
        earlier = len(objects)
        for error in parser.read(name, data, take):
            problems.append(str(error))
            if isinstance(error, LimitError) or len(problems) == _MOST_PROBLEMS:
                raise BrokenInputError(problems)
        path = PurePath(name)
        if command := _RENDERED_BY.get(path.name):
            folder = shlex.quote(str(path.parent))
            cause = f"It must be rendered first: `{command} {folder} | lastcall check -f -`"
            inventory.omissions.append(Omission(name, cause, source=Location(name, 1)))
        elif name == STDIN and 0 < earlier == len(objects):
            cause = "It has no Kubernetes object, so the command before the pipe may have failed"
            inventory.omissions.append(Omission(name, cause))
    if problems:
        raise BrokenInputError(problems)
    if not (objects or inventory.omissions):
        raise LastcallError("Nothing was checked, because the input has no Kubernetes object.")
    _apply(inventory, objects, namespace or _likely_namespace(objects, inventory.notes))
    return inventory


def _objects_in(document: Document) -> Iterator[Document]:
    """The Kubernetes object that a document is, or the objects that it lists."""
    match content := document.content:
        case list():
            for place, item in enumerate(content):
                if isinstance(item, dict | list) or "items" in document.path:
                    yield from _objects_in(document.part(place, item))
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            # The items of a list such as PodList do not say what they are.
            typed = {"apiVersion": content.get("apiVersion"), "kind": kind.removesuffix("List")}
            items = [typed | item if isinstance(item, dict) else item for item in items]
            yield from _objects_in(document.part("items", items))
        case {"spec": _} | {"metadata": _} | {"kind": _, "apiVersion": _}:
            if PurePath(document.start.file).name not in _RENDERED_BY:
                yield document
        case _ if not isinstance(content, dict | None):
            raise BrokenError(document.location(), "this is not a Kubernetes object")


def _validated(document: Document) -> _Written:
    """The object, without the parts that no check reads. Raises if it is broken."""
    location = document.location()
    match content := document.content:
        case {"kind": str(kind), "apiVersion": str(api)} if kind and api:
            group = api.rpartition("/")[0]
        case _:
            raise BrokenError(location, "this object lacks its apiVersion or its kind")
    metadata = as_object(content.get("metadata"))
    metadata.pop("managedFields", None)
    if (kind, group) in _READ:
        if isinstance(prefix := metadata.get("generateName"), str):
            metadata.setdefault("name", prefix.rstrip("-"))
        schema.validate(kind, document)
        content = {"spec": _with_defaults(kind, content.get("spec", {}))}
    elif (meant := _BY_LOWER_CASE.get(kind.strip().lower())) and "." not in group:
        # No custom resource has such a group. Skipping a misspelt Service would hide a gap.
        wanted = f"apiVersion: {API_VERSIONS[meant]} and kind: {meant}"
        raise BrokenError(location, f"Kubernetes does not know this object. It needs {wanted}")
    elif not _is_policy(kind, group):
        content = {}
    return _Written(kind, group, content | {"metadata": metadata}, location)


def _with_defaults(kind: str, spec: Json) -> Json:
    """The spec with the API server's defaults that matter, and without fields that mislead."""
    if kind == "Service" and spec.get("type") in ("NodePort", "LoadBalancer"):
        spec["externalTrafficPolicy"] = spec.get("externalTrafficPolicy") or "Cluster"
    # A Rollout's pods go by its ReplicaSets' selectors, and only a Rollout has a workloadRef.
    spec.pop("selector" if kind == "Rollout" else "workloadRef", None)
    return spec


def _likely_namespace(objects: list[_Written], notes: list[str]) -> str:
    """The namespace for objects that name none: the one that all others name, or else `default`.

    Charts often name the release's namespace on only some of their objects.
    """
    named = {
        content["metadata"].get("namespace", "")
        for kind, group, content, _ in objects
        if (kind, group) in _READ
    }
    namespace = max(named) if len(named) == 2 and "" in named else "default"
    if "" in named and named - {"", "default"}:
        notes.append(
            f"Objects that name no namespace are assumed to be in namespace {namespace}. "
            "Pass -n to choose another"
        )
    return namespace


def _apply(inventory: Inventory, objects: list[_Written], namespace: str) -> None:
    """Adds the objects to the inventory, and then the pods that they would make."""
    manifests: dict[Key, Json] = {}
    policy_words = []
    for kind, group, content, location in objects:
        metadata = content["metadata"]
        named = metadata.get("namespace")
        key = Key(kind, str(named or namespace), str(metadata.get("name", "")))
        metadata["namespace"] = key.namespace
        if (kind, group) in _READ:
            if not named:
                inventory.without_namespace.add(key)
            if manifests.get(key, content) != content:
                cause = f"It is defined again at {location}, and only that definition is checked"
                inventory.omissions.append(
                    Omission(key.title, cause, source=inventory.locations[key])
                )
            manifests[key] = content
            inventory.locations[key] = location
        elif _is_policy(kind, group):
            policy_words.append((group, policies.words_of(content)))
        elif not (
            _GROUPS_WITHOUT_PODS.fullmatch(group) or kind in _KINDS_WITHOUT_PODS.get(group, ())
        ):
            inventory.add_waivers(key, as_object(metadata.get("annotations")))
            cause = "Its operator may make pods, which only a check of the live cluster can see"
            inventory.omissions.append(Omission(key.title, cause, source=location))
    for key, content in manifests.items():
        metadata = content["metadata"]
        if _is_made_by_another(key, manifests) or _is_idle_helm_hook(metadata):
            continue
        if key.kind == "Pod":
            imagine.add_running_pod(
                inventory, metadata | {"uid": key.title}, content["spec"], "node 0"
            )
        else:
            inventory.add(key.kind, content)
    words = policies.gather(policy_words)
    inventory.read_policies = lambda: words
    inventory.unread.add("TargetGroupBinding")  # The load balancer controller makes most of them.
    imagine.run_manifests(inventory)


def _is_policy(kind: str, group: str) -> bool:
    return plural(kind) in policies.RESOURCES.get(group, ())


def _is_made_by_another(key: Key, manifests: dict[Key, Json]) -> bool:
    """Whether a pod or a controller has its owner in the files too, as in a dump of a cluster."""
    return (key.kind == "Pod" or key.kind in CONTROLLERS) and any(
        owner.kind in CONTROLLERS and owner in manifests for owner in key.owners_in(manifests[key])
    )


def _is_idle_helm_hook(metadata: Json) -> bool:
    """Whether Helm makes the object only for `helm test`, an uninstall or a rollback."""
    hooks = metadata.get("annotations", {}).get("helm.sh/hook", "")
    return all(re.search("^test|-delete$|-rollback$", hook.strip()) for hook in hooks.split(","))
