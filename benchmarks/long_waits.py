"""Real-sized waits on an injected clock: what backing off costs in time, and saves in passes."""

from collections.abc import Callable

from benchmarks.measure import gb_seconds, lambda_cost, longest_hold, markdown
from benchmarks.scenarios import FLEET_GROUPS, FLEET_NODES
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_DELAY = 300
_SESSION = 4 * 3600 + 1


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
    sandbox.timers.after(_SESSION, lambda: sandbox.cluster.kubelet.exit(life))
    return _SESSION


def _fleet(sandbox: Sandbox, leaving: list[Instance]) -> float:
    leaving += [sandbox.add_node() for _ in range(FLEET_NODES - 1)]
    for number in range(FLEET_GROUPS):
        sandbox.add_balancer(f"web-{number}", delay=_DELAY)
    return _DELAY


_CASES: dict[str, Callable[[Sandbox, list[Instance]], float]] = {
    "NLB with a 300 s delay": _balancer,
    "The same, 30 pods and two DaemonSet waves": _waves,
    "5 min preStop hook": _slow_pod,
    "3 pods under a budget, 2 min to start": _budget,
    "4 h session": _session,
    f"{FLEET_NODES} nodes in {FLEET_GROUPS} target groups": _fleet,
}


def run(rig: Rig) -> str:
    rows = []
    for name, build in _CASES.items():
        with Sandbox(rig, fast=True) as sandbox:
            leaving, _ = [sandbox.add_node()], sandbox.add_node()
            floor = build(sandbox, leaving)
            for instance in leaving:
                sandbox.groups.terminate(instance)
            sandbox.run(lambda nodes=leaving: all(each.off_at for each in nodes), "6h")  # type: ignore[misc]
            rows.append(
                [
                    name,
                    f"{floor} s",
                    f"{longest_hold(leaving) - floor:+.1f} s",
                    f"{max(5, floor / 20):.0f} s",
                    len(sandbox.gate.by_function("dynamodb:Query")),
                    sandbox.function.invocations,
                    len(sandbox.gate.by_function("elasticloadbalancing:*")),
                    f"{gb_seconds(sandbox):.0f} (${lambda_cost(sandbox):.4f})",
                ]
            )
    columns = ["Case", "Floor", "Over it", "Allowed", "Passes", "Invocations", "ELB calls"]
    return markdown([*columns, "GB-seconds"], rows)
