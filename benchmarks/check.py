"""The processor time of `lastcall check`, for a cluster and for its manifests."""

import io
import json
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout
from functools import partial

import yaml

from benchmarks.measure import markdown
from lastcall.kube.client import Kube
from lastcall.kube.nodes import NODES
from lastcall.type_aliases import Json
from lastcall_cli.check.kinds import API_VERSIONS, plural
from lastcall_cli.check.live import read_cluster
from lastcall_cli.check.manifests.load import read_manifests
from lastcall_cli.commands.check.run import Reader, check_and_show, parse_settings

_AIMS = {1: "0.5 s", 1000: "3 s"}
SIZES = 5_000, 50_000
_PODS_PER_NODE = 30
_PAGE = 250
_NLB = {"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"}


class _Recorded(Kube):
    """Answers each list from pages of JSON, which the client has to decode."""

    def __init__(self, objects: list[Json]) -> None:
        by_resource = defaultdict(list)
        for manifest in objects:
            by_resource[plural(manifest["kind"])].append(manifest)
        self._pages = {
            (resource, str(start or "")): json.dumps(
                {
                    "items": items[start : start + _PAGE],
                    "metadata": {
                        "continue": str(start + _PAGE) if start + _PAGE < len(items) else ""
                    },
                }
            )
            for resource, items in by_resource.items()
            for start in range(0, len(items), _PAGE)
        }

    def request(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        if url.startswith(f"{NODES}/"):
            return {"metadata": {"name": url.rpartition("/")[2], "resourceVersion": "1"}}
        page = url.rpartition("/")[2], (query or {}).get("continue", "")
        reply: Json = json.loads(self._pages.get(page, '{"items": [], "groups": []}'))
        return reply


def run() -> str:
    commands = [[count, f"{_command(count):.2f} s", aim] for count, aim in _AIMS.items()]
    large = markdown(["Pods", "Workloads", "A cluster", "Its manifests"], map(measure, SIZES))
    return f"{markdown(['Workloads', 'The command', 'Aim'], commands)}\n\n{large}"


def different(count: int, seed: int = 1) -> list[Json]:
    """The manifests of apps of which no two have the same grace period."""
    chance = random.Random(seed)
    objects: list[Json] = []
    for number in range(count):
        workload, *related = _app(f"app-{number}", chance.randint(1, 12), chance)
        pod = workload["spec"]["template"]["spec"]
        pod["terminationGracePeriodSeconds"] = 30 + number
        if "lifecycle" in pod["containers"][0]:
            pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] = chance.randint(1, 25)
        objects += [workload, *related]
    return objects


def _command(count: int) -> float:
    """The median time of the whole command, with Python's start."""
    text = yaml.dump_all(different(count), Dumper=yaml.CSafeDumper).encode()
    times = []
    for _ in range(5):
        began = time.perf_counter()
        command = [sys.executable, "-m", "lastcall_cli", "check", "-f", "-"]
        done = subprocess.run(command, input=text, capture_output=True, check=False)
        times.append(time.perf_counter() - began)
        assert f"Of {count} workload".encode() in done.stdout, done.stderr
    return statistics.median(times)


def measure(pods: int) -> list[object]:
    """A table row: the time to check a cluster of so many pods, and to check its manifests."""
    chance = random.Random(0)
    left = pods
    written: list[Json] = []
    live: list[Json] = []
    workloads = 0
    while left:
        replicas = min(left, chance.choice([1, 1, 1, 2, 2, 2, 3, 3, 4, 6, 12]))
        workload, *related = _app(f"app-{workloads}", replicas, chance)
        nodes = [f"node-{chance.randrange(pods // _PODS_PER_NODE)}" for _ in range(replicas)]
        written += [workload, *related]
        live += [workload, *map(partial(_counted, replicas), related), *_running(workload, nodes)]
        left -= replicas
        workloads += 1
    kube = _Recorded(live)
    files = [("all.yaml", yaml.dump_all(written, Dumper=yaml.CSafeDumper).encode())]
    del written, live
    seconds = _time(partial(read_cluster, kube, None)), _time(partial(read_manifests, files, None))
    return [pods, workloads, *(f"{taken:.1f} s" for taken in seconds)]


def _time(read: Reader) -> float:
    began = time.process_time()
    with redirect_stdout(io.StringIO()) as shown, redirect_stderr(io.StringIO()):
        check_and_show(read, None, parse_settings([]), "text")
    taken = time.process_time() - began
    assert "Remedy" in shown.getvalue(), "some have a gap"
    return taken


def _object(kind: str, name: str, spec: Json, **metadata: object) -> Json:
    metadata |= {"name": name, "namespace": "shop"}
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, "spec": spec}


def _app(name: str, replicas: int, chance: random.Random) -> Iterator[Json]:
    """A workload, and then its Service and its PodDisruptionBudget if it has them."""
    labels = {"app.kubernetes.io/component": "server", "app.kubernetes.io/name": name}
    container: Json = {"name": "main", "image": f"{name}:1", "ports": [{"containerPort": 8080}]}
    container["readinessProbe"] = {"tcpSocket": {"port": 8080}}
    if pre_stop := chance.choice([0, 0, 0, 5, 15]):
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": pre_stop}}}
    pod = {"containers": [container], "terminationGracePeriodSeconds": chance.choice([30, 30, 60])}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    kind = "StatefulSet" if chance.random() < 0.15 else "Deployment"
    if kind == "Deployment" and chance.random() < 0.1:
        spec["strategy"] = {"type": "Recreate"}
    yield _object(kind, name, spec)
    if (sort := chance.random()) < 0.85:
        service: Json = {"selector": labels, "ports": [{"port": 80}]}
        service |= {"type": "LoadBalancer", "externalTrafficPolicy": "Local"} if sort < 0.03 else {}
        yield _object("Service", name, service, annotations=_NLB if sort > 0.8 else {})
    if chance.random() < 0.3:
        limit = chance.choice(
            [{"maxUnavailable": 1}] * 5 + [{"minAvailable": 1}] * 4 + [{"maxUnavailable": 0}]
        )
        yield _object("PodDisruptionBudget", name, {"selector": {"matchLabels": labels}, **limit})


def _counted(replicas: int, manifest: Json) -> Json:
    """The manifest with the status of a PodDisruptionBudget whose pods are all healthy."""
    spec = manifest["spec"]
    needed = spec.get("minAvailable", replicas - spec.get("maxUnavailable", 0))
    status = {"expectedPods": replicas, "currentHealthy": replicas, "desiredHealthy": needed}
    return manifest | {"status": status | {"disruptionsAllowed": replicas - needed}}


def _running(workload: Json, nodes: list[str]) -> Iterator[Json]:
    """The ReplicaSet, pods and EndpointSlice that Kubernetes would make for a workload."""

    def owned_by(owner: Json) -> list[Json]:
        name = owner["metadata"]["name"]
        reference = {"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": name}
        return [reference | {"controller": True}]

    name = workload["metadata"]["name"]
    owner = workload
    template = workload["spec"]["template"]
    labels = template["metadata"]["labels"]
    if workload["kind"] == "Deployment":
        labels = labels | {"pod-template-hash": "a"}
        above = owned_by(workload)
        yield (owner := _object("ReplicaSet", f"{name}-a", workload["spec"], ownerReferences=above))
    endpoints = []
    for number, node in enumerate(nodes):
        uid = f"{name}-{number}"
        spec = template["spec"] | {"nodeName": node}
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        status = {"phase": "Running", "conditions": [ready], "podIPs": [{"ip": uid}]}
        pod = _object("Pod", uid, spec, uid=uid, labels=labels, ownerReferences=owned_by(owner))
        yield pod | {"status": status}
        endpoints.append({"addresses": [uid], "nodeName": node, "targetRef": {"uid": uid}})
    part = _object("EndpointSlice", name, {}, labels={"kubernetes.io/service-name": name})
    yield part | {"endpoints": endpoints}
