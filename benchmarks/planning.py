"""The processor time of the rules alone, for one node's share of a large Deployment."""

import statistics
import time
from dataclasses import replace

from benchmarks.measure import markdown
from lastcall.drain.departure import opening
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model import marks
from lastcall.drain.model.observed import (
    HASH,
    Endpoint,
    Node,
    Observation,
    Pod,
    Service,
    Surroundings,
    Workload,
)
from lastcall.drain.pods import detachment
from lastcall.drain.stages import make_plan
from lastcall.settings import load_settings

_NODES = [f"leaving-{number}" for number in range(10)]
_NOW, _RUNS = 1_800_000_000.0, 9
_SETTINGS = load_settings(
    {
        "LASTCALL_CLUSTER_NAME": "benchmark",
        "LASTCALL_QUEUE_URL": "http://127.0.0.1/1/lastcall.fifo",
        "LASTCALL_TABLE_NAME": "journal",
    }
)


def run() -> str:
    rows = [
        [replicas, replicas // 4 // len(_NODES), f"{_time_to_plan(replicas) * 1000:.0f} ms"]
        for replicas in (100, 1_000, 10_000)
    ]
    return markdown(["Replicas", "On the node", "One plan"], rows)


def _replica(name: str, node: str, *, ready: bool = True) -> Pod:
    labels = {"app": "web", HASH: "abc"}
    return Pod(
        "shop",
        name,
        name,
        node=node,
        labels=labels,
        ready=ready,
        owner_kind="ReplicaSet",
        owner_name="web-abc",
    )


def _observe(replicas: int) -> Observation:
    """A quarter of them are detached on the leaving nodes, and their successors are starting."""
    surge = replicas // 4
    old = [_replica(f"old-{at}", _NODES[at % len(_NODES)]) for at in range(surge)]
    pods = (
        *(replace(pod, detached=detachment.begin(pod, "web", replicas, _NOW, ())) for pod in old),
        *(_replica(f"other-{at}", "staying") for at in range(replicas - surge)),
        *(_replica(f"new-{at}", "staying", ready=False) for at in range(surge)),
    )
    ready = tuple(Endpoint(pod.uid, pod.node) for pod in pods if pod.ready)
    around = Surroundings(
        (Service("shop", "web", {"app": "web"}, ready=ready),),
        workload=Workload(
            "Deployment", "shop", "web", pods=pods, replicas=replicas, max_surge=surge, reference={}
        ),
    )
    here = tuple(pod for pod in pods if pod.node == _NODES[0])
    return Observation(
        marks.with_marks(Node(_NODES[0], "i-1"), set(marks.Mark)),
        here,
        surroundings={pod.uid: around for pod in here},
        leaving=frozenset(_NODES),
    )


def _time_to_plan(replicas: int) -> float:
    times = []
    for _ in range(_RUNS):
        seen = _observe(replicas)
        drain = opening.open_drain("i-1", None, Policy(Mode.ENFORCE, _SETTINGS.max_hold), _NOW)
        began = time.process_time()
        plan = make_plan(drain, seen, _SETTINGS, _NOW + 5)
        times.append(time.process_time() - began)
        assert len(plan.blockers) >= len(seen.pods), "each pod waits for its successor"
    return statistics.median(times)
