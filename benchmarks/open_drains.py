"""As many open drains as the function takes, each in 30 target groups, in real time."""

from benchmarks.measure import longest_hold, markdown, start_warm, targets_cut_short
from benchmarks.scenarios import FLEET_GROUPS
from lastcall.reconcile.intake.admission import MAX_OPEN_DRAINS
from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.rig import start_rig
from lastcall_sandbox.sandbox import Sandbox

HOOK_TIMEOUT, DELAY = 300, 120


def measure(size: int) -> list[object]:
    with start_rig() as rig, Sandbox(rig) as sandbox:
        sandbox.add_group(hook_timeout=HOOK_TIMEOUT)
        leaving = [sandbox.add_node() for _ in range(size + 1)][:size]
        sandbox.checks_health = False
        for number in range(FLEET_GROUPS):
            sandbox.add_balancer(f"web-{number:02}", delay=DELAY)
        for instance in leaving:
            sandbox.groups.terminate(instance)
        start_warm(sandbox)
        sandbox.run(lambda: all(instance.off_at for instance in leaving), "1h")
        assert isinstance(sandbox.function, UnderLambda)
        return [
            size,
            f"{longest_hold(leaving):.0f} s",
            sum(instance.actions[0].closed_by != "api" for instance in leaving),
            targets_cut_short(sandbox),
            len(sandbox.trigger.crashes),
            f"{sandbox.function.peak_memory / 2**20:.0f} MB",
            f"{sandbox.function.cpu_seconds:.0f} s",
        ]


def run() -> str:
    columns = ["Drains", "All released", "Hooks expired", "Targets cut short", "Crashes"]
    sizes = (MAX_OPEN_DRAINS // 4, MAX_OPEN_DRAINS)
    return markdown([*columns, "Peak memory", "Function's CPU"], map(measure, sizes))
