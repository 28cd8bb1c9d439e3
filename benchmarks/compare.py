"""Runs every scenario with every drain method, in real time and under real traffic."""

from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.baselines import LASTCALL, METHODS, NO_HOOK, remove_nodes
from benchmarks.measure import gb_seconds, lambda_cost, longest_hold, markdown, start_warm
from benchmarks.scenarios import NLB_LAG, SCENARIOS, BenchmarkScenario
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_CLIENTS = 20


@dataclass(frozen=True)
class Result:
    scenario: BenchmarkScenario
    method: str
    requests: int
    failed: int
    cut: int
    held: float
    aws_calls: int
    balancer_calls: int
    gb_seconds: float
    cost: float

    @property
    def over(self) -> float:
        """By how many seconds the hold exceeded the scenario's floor, its shortest safe hold."""
        return self.held - self.scenario.floor


def measure(rig: Rig, scenario: BenchmarkScenario, method: str) -> Result:
    with Sandbox(rig, {"NlbMinDrain": f"{NLB_LAG + 1}s"}) as sandbox:
        sandbox.add_group(hook_timeout=None if method == NO_HOOK else 1800)
        if method == LASTCALL:
            start_warm(sandbox)
        scene = scenario.build(sandbox)
        sandbox.function.invocations = 0
        sandbox.function.billed_seconds = 0.0
        sandbox.interceptor.calls.clear()
        load = sandbox.network.start_clients(scene.pools[0], _CLIENTS)

        remove_nodes(sandbox, scenario, scene, method)

        # Requests fail for as long as the balancer still picks a node that is off.
        gone = {instance.id for instance in scene.leaving}
        sandbox.run(
            lambda: (
                not any(target.instance_id in gone for target in scene.pools[0].taking_new_flows())
            )
        )
        sandbox.run_for("1s")
        return Result(
            scenario,
            method,
            load.requests,
            load.failures,
            scene.users.cut,
            longest_hold(scene.leaving),
            len(sandbox.interceptor.by_function()),
            len(sandbox.interceptor.by_function("elasticloadbalancing:*")),
            gb_seconds(sandbox),
            lambda_cost(sandbox),
        )


def tables(results: list[Result]) -> str:
    compared = markdown(
        ["Scenario (floor)", "Method", "Failed requests", "Sessions cut", "Held", "Over the floor"],
        [
            [
                f"{result.scenario.name} ({result.scenario.floor:.0f} s)"
                if result.method == NO_HOOK
                else "",
                f"**{result.method}**" if result.method == LASTCALL else result.method,
                f"{result.failed} of {result.requests}",
                result.cut,
                f"{result.held:.1f} s",
                f"{result.over:+.1f} s",
            ]
            for result in results
        ],
    )
    costs = markdown(
        ["lastcall in", "AWS calls", "Of them to ELB", "Lambda GB-seconds", "Lambda cost"],
        [
            [
                result.scenario.name,
                result.aws_calls,
                result.balancer_calls,
                f"{result.gb_seconds:.1f}",
                f"${result.cost:.5f}",
            ]
            for result in results
            if result.method == LASTCALL
        ],
    )
    return f"{compared}\n\n{costs}"


def plot(results: list[Result], file: Path) -> None:
    figure = Figure(figsize=(12, 5), layout="constrained")
    harm, time = figure.subplots(2, len(SCENARIOS), sharey=True, sharex="row")
    colours = ["#0b7a4b" if method == LASTCALL else "#9aa0a6" for method in METHODS]
    for scenario, top, bottom in zip(SCENARIOS, harm, time, strict=True):
        rows = [result for result in results if result.scenario is scenario]
        bars = top.barh(
            METHODS, [100 * result.failed / result.requests for result in rows], color=colours
        )
        top.bar_label(
            bars,
            [
                f"{result.failed}\n+{result.cut} sessions" if result.cut else f"{result.failed}"
                for result in rows
            ],
            padding=2,
            fontsize=8,
        )
        top.set(
            title=scenario.name, xlabel="% of requests failed", xlim=(0, 125), xticks=[0, 50, 100]
        )
        bars = bottom.barh(METHODS, [result.held for result in rows], color=colours)
        bottom.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
        bottom.axvline(scenario.floor, color="black", linestyle=":", linewidth=1)
        bottom.set(xlabel="seconds held")
        bottom.margins(x=0.15)
    harm[0].invert_yaxis()
    figure.suptitle(
        "Removing nodes under load, in the sandbox (AWS is simulated). "
        "Dotted lines mark the shortest safe hold."
    )
    figure.savefig(file, dpi=90)


def run(rig: Rig, docs: Path) -> str:
    results = []
    for scenario in SCENARIOS:
        for method in METHODS:
            results.append(result := measure(rig, scenario, method))
            print(f"{scenario.name}, {method}: {result.failed} failed, {result.over:+.1f} s")
    plot(results, docs / "benchmarks.png")
    return tables(results)
