"""Measures waits of real length on a clock that skips: what polling less often costs and saves."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.measure import (
    gb_seconds,
    lambda_cost,
    longest_hold,
    markdown,
    slow_down_like_lambda,
)
from benchmarks.scenarios import FLEET_GROUPS, FLEET_NODES
from lastcall_sandbox.aws.groups import Instance, LifecycleAction
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_DELAY = 300
_SESSION = 4 * 3600
_PHASES = (1, 16, 31, 46, 58)

Case = Callable[[Sandbox, list[Instance]], float]  # Sets up, and returns the shortest safe hold.


def _balancer(sandbox: Sandbox, leaving: list[Instance]) -> float:
    sandbox.add_balancer("web", delay=_DELAY)
    return _DELAY


def _waves(sandbox: Sandbox, leaving: list[Instance]) -> float:
    sandbox.apps.deployment("web", 30, on=leaving[0].node, shutdown=60)
    sandbox.apps.daemonset("shipper", shutdown=20)
    sandbox.apps.daemonset("dns", shutdown=5, critical=True)
    return max(_balancer(sandbox, leaving), 60) + 20 + 5


def _slow_pod(sandbox: Sandbox, leaving: list[Instance]) -> float:
    sandbox.apps.deployment("web", on=leaving[0].node, pre_stop=_DELAY, grace=6000)
    return _DELAY


def _budget(sandbox: Sandbox, leaving: list[Instance]) -> float:
    web = sandbox.apps.deployment("web", 3, on=leaving[0].node, start=120, shutdown=60)
    sandbox.apps.budget(web, max_unavailable=1)
    return 2 * 120 + 60


def _session(sandbox: Sandbox, leaving: list[Instance]) -> float:
    life = sandbox.apps.pod("session", on=leaving[0].node).first

    def count_from_the_hook(action: LifecycleAction) -> None:
        announce(action)
        sandbox.timers.after(_SESSION, lambda: sandbox.cluster.kubelet.exit(life))

    announce = sandbox.groups.on_action
    sandbox.groups.on_action = count_from_the_hook
    return _SESSION


def _fleet(sandbox: Sandbox, leaving: list[Instance]) -> float:
    leaving += [sandbox.add_node() for _ in range(FLEET_NODES - 1)]
    for number in range(FLEET_GROUPS):
        sandbox.add_balancer(f"web-{number}", delay=_DELAY)
    return _DELAY


_CASES: dict[str, Case] = {
    "NLB with a 300 s delay": _balancer,
    "The same, 30 pods and two DaemonSet waves": _waves,
    "5 min preStop hook": _slow_pod,
    "3 pods under a budget, 2 min to start": _budget,
    "4 h session": _session,
    f"{FLEET_NODES} nodes in {FLEET_GROUPS} target groups": _fleet,
}


@dataclass(frozen=True, order=True)
class _Measurement:
    over: float
    floor: float
    costs: tuple[int, int, int, str]


def _measure(rig: Rig, build: Case, phase: float) -> _Measurement:
    """Measures one case, whose nodes leave `phase` seconds after a tick."""
    with Sandbox(rig, fast=True) as sandbox:
        first_tick = sandbox.clock.now() + sandbox.stack.tick_interval
        leaving = [sandbox.add_node()]
        _ = sandbox.add_node()
        floor = build(sandbox, leaving)
        sandbox.run_for((first_tick + phase - sandbox.clock.now()) % sandbox.stack.tick_interval)
        slow_down_like_lambda(sandbox)
        sandbox.function.invocations = 0
        sandbox.function.billed_seconds = 0.0
        sandbox.interceptor.calls.clear()
        for instance in leaving:
            sandbox.groups.terminate(instance)
        sandbox.run(lambda: all(instance.off_at for instance in leaving), "6h")
        costs = (
            len(sandbox.interceptor.by_function("dynamodb:Query")),
            sandbox.function.invocations,
            len(sandbox.interceptor.by_function("elasticloadbalancing:*")),
            f"{gb_seconds(sandbox):.0f} (${lambda_cost(sandbox):.4f})",
        )
        return _Measurement(longest_hold(leaving) - floor, floor, costs)


def run(rig: Rig) -> str:
    rows = []
    for name, build in _CASES.items():
        best, *_, worst = sorted(_measure(rig, build, phase) for phase in _PHASES)
        over = f"{best.over:+.1f} to {worst.over:+.1f} s"
        rows.append(
            [name, f"{worst.floor} s", over, f"{max(5, worst.floor / 20):.0f} s", *worst.costs]
        )
    columns = ["Case", "Floor", "Over it", "Allowed", "Passes", "Invocations", "ELB calls"]
    return markdown([*columns, "GB-seconds"], rows)
