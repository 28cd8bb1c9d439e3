"""The gate, from the built package: a warm answer, a cold one, and a full node evicted at once."""

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks import measure
from lastcall.kube.gate import PROBE
from lastcall_sandbox.artifact import Artifact, build_artifact
from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.cluster.drainers import evict
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_WARM_CALLS, _COLD_CALLS = 100, 9
_ENVIRONMENTS = 4
_APPS, _REPLICAS = 11, 10
_TICK = {"detail-type": "Scheduled Event"}

Row = list[object]


@contextmanager
def _deployed(rig: Rig, artifact: Artifact) -> Iterator[Sandbox]:
    with Sandbox(rig, {"Gate": "true"}) as sandbox:
        artifact.deploy(sandbox)
        measure.slow_down_like_lambda(sandbox)
        sandbox.webhook.scale_to(_ENVIRONMENTS)
        memory = int(sandbox.webhook.deployed.function["MemorySize"])
        for environment in sandbox.webhook.environments:
            assert isinstance(environment, UnderLambda)
            artifact.run_in(environment)
            environment.cpu_share = memory / measure.MEGABYTES_FOR_A_CORE
        yield sandbox


def _answers(rig: Rig, artifact: Artifact) -> list[Row]:
    """No pass runs, so each held call takes the gate's longest way, with a message to the queue."""
    with _deployed(rig, artifact) as sandbox:
        leaving, staying = sandbox.add_node(), sandbox.add_node()
        held = sandbox.apps.deployment("held", on=leaving.node)
        ordinary = sandbox.apps.deployment("ordinary", on=staying.node)
        sandbox.apps.budget(ordinary, max_unavailable=0)  # It refuses after the gate has allowed.
        sandbox.cluster.drainers.cordon(leaving.node)

        def times(count: int, *, is_held: bool, is_cold: bool = False) -> list[float]:
            sandbox.function.invoke(_TICK)
            sandbox.webhook.calls.clear()
            for _ in range(count):
                if is_cold:
                    sandbox.webhook.restart()
                evict(sandbox.cluster.admin, (held if is_held else ordinary).first.pod)
            calls = sandbox.webhook.calls
            if [(call.status, call.is_refused) for call in calls] != [(200, is_held)] * count:
                raise SandboxError(f"The gate answered otherwise: {sandbox.webhook.lines[-1:]}")
            return [call.seconds for call in calls]

        return [
            _row("Warm, a pod on an ordinary node", times(_WARM_CALLS, is_held=False), "100 ms"),
            _row("Warm, a pod that it holds", times(_WARM_CALLS, is_held=True), "100 ms"),
            _row(
                "Cold, a pod that it holds",
                times(_COLD_CALLS, is_held=True, is_cold=True),
                "1500 ms",
            ),
        ]


def _full_node(rig: Rig, artifact: Artifact) -> tuple[Row, str]:
    with _deployed(rig, artifact) as sandbox:
        leaving, _, _ = (sandbox.add_node() for _ in range(3))
        for number in range(_APPS):
            sandbox.apps.deployment(f"app{number}", _REPLICAS, on=leaving.node, start="2s")
        measure.start_warm(sandbox)
        sandbox.webhook.restart()

        removal = sandbox.kubectl_drain(leaving, lambda: sandbox.groups.terminate(leaving))
        sandbox.run(lambda: leaving.off_at and not sandbox.open_drains(), "10m", "The drain")

        pods = _APPS * _REPLICAS
        latest_first = sorted(sandbox.webhook.calls, key=lambda call: -call.at)
        first = {call.name: call.seconds for call in latest_first if call.name != PROBE}
        slipped = pods - len({refusal.name for refusal in removal.refusals})
        drains = sandbox.finished_drains()
        outcomes = ", ".join(f"`{drain.outcome}`" for drain in drains)
        took = (removal.ended_at or 0) - removal.began_at
        row = _row(f"{pods} pods at once, from cold", [*first.values()], "10000 ms, the timeout")
        return row, (
            f"Of those {pods} pods, {slipped} slipped through. Drains opened: {len(drains)} "
            f"({outcomes}). `kubectl drain` took {took:.0f} s."
        )


def _row(name: str, times: Sequence[float], aim: str) -> Row:
    median, slowest = (f"{1000 * each:.0f} ms" for each in (statistics.median(times), max(times)))
    return [name, len(times), median, slowest, aim]


def run(rig: Rig, checkout: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        artifact = build_artifact(checkout, Path(folder))
        rows = _answers(rig, artifact)
        row, verdict = _full_node(rig, artifact)
    table = measure.markdown(
        ["The gate's answer", "Calls", "Median", "Slowest", "Aim"], [*rows, row]
    )
    return f"{table}\n\n{verdict}"
