"""Times the built gate: a warm answer, a cold answer, and many full nodes drained at once."""

import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks import measure
from lastcall.kube.gate import PROBE
from lastcall_sandbox import processes
from lastcall_sandbox.artifact import Artifact, build_artifact
from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.cluster.drainers import KUBECTL_USER, evict
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_WARM_CALLS = 100
_COLD_CALLS = 9
_ENVIRONMENTS = 8
_APPS = 11
_REPLICAS = 10
_NODES = 10
_DRAINERS = "drainers"
_TICK = {"detail-type": "Scheduled Event"}

Row = list[object]


@contextmanager
def _deployed(rig: Rig, artifact: Artifact) -> Iterator[Sandbox]:
    with Sandbox(rig, {"Gate": "private"}) as sandbox:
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
    """Times the gate's answers. No pass runs, so each refusal takes the gate's slowest path."""
    with _deployed(rig, artifact) as sandbox:
        leaving = sandbox.add_node()
        staying = sandbox.add_node()
        held = sandbox.apps.deployment("held", on=leaving.node)
        session = sandbox.apps.pod("session", on=leaving.node)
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
                raise SandboxError(
                    f"The gate gave an unexpected answer: {sandbox.webhook.lines[-1:]}"
                )
            return [call.seconds for call in calls]

        rows = [
            _row("Warm, a pod on an ordinary node", times(_WARM_CALLS, is_held=False), "50 ms"),
            _row("Warm, the first ask for a pod", times(_WARM_CALLS, is_held=True), "50 ms"),
            _row(
                "Cold, the first ask for a pod",
                times(_COLD_CALLS, is_held=True, is_cold=True),
                "1500 ms",
            ),
        ]
        sandbox.start_trigger()
        sandbox.kubectl_drain(leaving, selector=f"{APP_LABEL}=session")
        sandbox.run_for("20s")
        sandbox.webhook.calls.clear()
        for _ in range(_WARM_CALLS):
            evict(sandbox.cluster.admin.as_user(KUBECTL_USER), session.first.pod)
        retries = [call.seconds for call in sandbox.webhook.calls if call.is_refused]
        return [*rows, _row("Warm, a retry", retries, "50 ms")]


def _drain_with_kubectl(sandbox: Sandbox, instance: Instance) -> "subprocess.Popen[bytes]":
    """Starts `kubectl drain` as an ordinary user, whom API Priority and Fairness limits."""
    plane = sandbox.rig.control_plane
    command = [str(sandbox.rig.binaries / "kubectl"), f"--kubeconfig={plane.kubeconfig}"]
    command += ["--cache-dir=", "--as=alice", f"--as-group={_DRAINERS}"]
    return processes.start([*command, "drain", instance.node, "--force"], subprocess.DEVNULL)


def _let_drainers_in(sandbox: Sandbox) -> None:
    api = "rbac.authorization.k8s.io"
    binding = {
        "metadata": {"name": _DRAINERS},
        "roleRef": {"apiGroup": api, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": api, "kind": "Group", "name": _DRAINERS}],
    }
    sandbox.cluster.admin.attempt("POST", f"/apis/{api}/v1/clusterrolebindings", binding)
    # Lambda would give each further call a core. Here it would only queue, until it timed out.
    level = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/global-default"
    no_borrowing = {
        "metadata": {"annotations": {"apf.kubernetes.io/autoupdate-spec": "false"}},
        "spec": {"limited": {"borrowingLimitPercent": 0}},
    }
    sandbox.cluster.admin.request("PATCH", level, no_borrowing)


def _full_nodes(rig: Rig, artifact: Artifact, count: int) -> Row:
    """Drains full nodes at once through a cold gate, while another node gets a Spot warning."""
    with _deployed(rig, artifact) as sandbox:
        _let_drainers_in(sandbox)
        leaving = [sandbox.add_node() for _ in range(count)]
        for index, instance in enumerate(leaving):
            for number in range(_APPS):
                name = f"app{index}-{number}"
                sandbox.apps.deployment(name, _REPLICAS, on=instance.node, start="2s")
        spot, *_ = (sandbox.add_node() for _ in range(count // 2 + 3))
        measure.start_warm(sandbox)
        sandbox.webhook.restart()

        began = sandbox.clock.now()
        drains = [_drain_with_kubectl(sandbox, instance) for instance in leaving]
        sandbox.run_for("10s")
        warned_at = sandbox.clock.now()
        sandbox.interrupt(spot)
        sandbox.run(lambda: sandbox.cluster.node(spot.node)["spec"].get("unschedulable"))
        delay = sandbox.clock.now() - warned_at
        sandbox.run(lambda: None not in [drain.poll() for drain in drains], "20m", "The drains")
        if any(drain.returncode for drain in drains):
            raise SandboxError("A kubectl drain has failed")

        calls = [call for call in sandbox.webhook.calls if call.name != PROBE]
        records = [*sandbox.open_drains(), *sandbox.finished_drains()]
        got_past = {
            disruption.subject
            for drain in records
            for disruption in drain.disruptions
            if disruption.kind == "slipped-through"
        }
        failed = sum(call.status != 200 for call in calls)
        failed += sum(line["level"] == "ERROR" for line in sandbox.webhook.lines)
        sends = (call for call in sandbox.interceptor.calls if call.action == "sqs:SendMessage")
        messages = {call.params["MessageDeduplicationId"] for call in sends if call.by_gate}
        never_refused = count * _APPS * _REPLICAS - len(
            {call.name for call in calls if call.is_refused}
        )
        return [
            count,
            f"{len(calls)}, of which {failed} failed",
            max(never_refused, len(got_past)),
            sum(len(drain.unvouched) for drain in records),
            len(messages),
            f"{delay:.1f} s",
            f"{sandbox.clock.now() - began:.0f} s",
        ]


def _row(name: str, times: Sequence[float], aim: str) -> Row:
    median, slowest = (
        f"{1000 * seconds:.0f} ms" for seconds in (statistics.median(times), max(times))
    )
    return [name, len(times), median, slowest, aim]


def run(rig: Rig, checkout: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        artifact = build_artifact(checkout, Path(folder))
        answers = _answers(rig, artifact)
        loads = [_full_nodes(rig, artifact, count) for count in (2, _NODES)]
    of_answers = ["The gate's answer", "Calls", "Median", "Slowest", "Aim"]
    of_loads = ["Nodes of 110 pods", "Calls", "Pods that got past", "Unverified"]
    of_loads += ["Messages queued", "From a Spot warning to its cordon", "`kubectl drain`"]
    return f"{measure.markdown(of_answers, answers)}\n\n{measure.markdown(of_loads, loads)}"
