"""The ways in which teams drain nodes today, each with the best settings that are fair.

Each acts the moment the hook opens, with no event delivery and no cold start, and is told which
target groups there are. lastcall gets none of those advantages.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.scenarios import BenchmarkScenario, BenchmarkScene
from lastcall_sandbox import kubectl
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL
from lastcall_sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class Worker:
    """Drains one node. These tools start one worker for each node."""

    sandbox: Sandbox
    scenario: BenchmarkScenario
    scene: BenchmarkScene
    instance: Instance

    def label(self) -> None:
        patch = {"metadata": {"labels": {EXCLUDE_LABEL: "true"}}}
        self.sandbox.cluster.admin.request("PATCH", f"/api/v1/nodes/{self.instance.node}", patch)

    def kubectl_drain(self) -> None:
        kubectl.drain(self.sandbox.rig, self.instance.node)

    def complete(self) -> None:
        self.sandbox.groups.close(self.instance.actions[-1], "CONTINUE", by="api")


def _label_and_drain(worker: Worker) -> None:
    worker.label()
    worker.kubectl_drain()
    worker.complete()


def _fixed_wait(worker: Worker) -> None:
    """Drains, and waits a fixed time that is tuned to the scenario.

    In real use, a fixed wait must cover the slowest drain.
    """
    sandbox = worker.sandbox
    end = sandbox.clock.now() + worker.scenario.floor + sandbox.cluster.controller.lag + 1
    worker.label()
    sandbox.clock.sleep(worker.scenario.drain_after)
    worker.kubectl_drain()
    sandbox.clock.sleep(end - sandbox.clock.now())
    worker.complete()


def _drain_then_deregister(worker: Worker) -> None:
    """Drains, then deregisters. It learns at once, with no API call, when the targets have left."""
    worker.kubectl_drain()
    worker.label()
    ends = []
    for pool in worker.scene.pools:
        pool.deregister(worker.instance.id, pool.port, by="api")
        ends += [pool.quiet_at(target) for target in pool.of(worker.instance.id)]
    worker.sandbox.clock.sleep(max(ends) - worker.sandbox.clock.now())
    worker.complete()


NO_HOOK = "no hook"
LASTCALL = "lastcall"
BASELINES: dict[str, Callable[[Worker], None]] = {
    "label, kubectl drain": _label_and_drain,
    "fixed wait": _fixed_wait,
    "drain, then deregister": _drain_then_deregister,
}
METHODS = (NO_HOOK, *BASELINES, LASTCALL)


def remove_nodes(
    sandbox: Sandbox, scenario: BenchmarkScenario, scene: BenchmarkScene, method: str
) -> None:
    """Terminates the leaving nodes, drains them by `method`, and waits until they are off."""
    with sandbox.cloud.lock:  # All at once, as when a group's desired capacity is lowered.
        for instance in scene.leaving:
            sandbox.groups.terminate(instance)
    if method in BASELINES:
        workers = [Worker(sandbox, scenario, scene, instance) for instance in scene.leaving]
        with ThreadPoolExecutor(len(workers)) as pool:
            list(pool.map(BASELINES[method], workers))
    sandbox.run(lambda: all(instance.off_at for instance in scene.leaving))
