"""Where the limit on load balancer calls sets the pace."""

from itertools import product

from benchmarks.measure import (
    longest_hold,
    markdown,
    slow_down_like_lambda,
    start_warm,
    targets_cut_short,
)
from benchmarks.scenarios import FLEET_GROUPS, FLEET_NODES
from lastcall_sandbox.aws.balancers import Pool
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_SPREAD = 10.0
_GROUPS_IN_THE_VPC = 500


def _add_groups(sandbox: Sandbox, delay: float, *, controller: bool) -> list[Pool]:
    """With no `controller`, lastcall must make every deregistration itself."""
    kind = "nlb" if delay >= 120 else "alb"  # An NLB's minimum drain would raise the floor.
    sandbox.checks_health = False  # No app would answer.
    names = [f"web-{number:02}" for number in range(FLEET_GROUPS)]
    if controller:
        return [sandbox.add_balancer(name, kind, delay=delay) for name in names]
    tags = {"elbv2.k8s.aws/cluster": sandbox.name}
    pools = [sandbox.balancers.create(name, kind, 30080, delay, tags) for name in names]
    for pool, instance_id in product(pools, sandbox.groups.instances):
        pool.register(instance_id, pool.port, healthy=True)
    return pools


def _row(sandbox: Sandbox, case: str, result: str, aim: str) -> list[object]:
    reads = len(sandbox.interceptor.by_function("elasticloadbalancing:Describe*"))
    return [case, result, aim, reads, targets_cut_short(sandbox)]


def _finish(sandbox: Sandbox, leaving: list[Instance]) -> None:
    sandbox.run(lambda: all(instance.off_at for instance in leaving), "20m")


def staggered(rig: Rig, delay: float, aim: float, *, controller: bool = True) -> list[object]:
    with Sandbox(rig) as sandbox:
        leaving = [sandbox.add_node() for _ in range(FLEET_NODES + 10)][:FLEET_NODES]
        _add_groups(sandbox, delay, controller=controller)
        start_warm(sandbox)
        for instance in leaving:
            sandbox.groups.terminate(instance)
            sandbox.clock.sleep(_SPREAD / (FLEET_NODES - 1))
        _finish(sandbox, leaving)
        case = f"Staggered, {delay:.0f} s delay" + ("" if controller else ", no controller")
        return _row(sandbox, case, f"Held {longest_hold(leaving):.1f} s", f"{aim:.0f} s")


def crowded(rig: Rig, quiet_for: str, aim: str) -> list[object]:
    """One node leaves a VPC with many groups, once the function has had only ticks for so long."""
    with Sandbox(rig, fast=True) as sandbox:
        leaving = sandbox.add_node()
        sandbox.add_node()
        for number in range(_GROUPS_IN_THE_VPC - FLEET_GROUPS):
            tags = {"elbv2.k8s.aws/cluster": "other"} if number % 2 else {}
            sandbox.balancers.create(f"other-{number:03}", "alb", 30080, 300, tags)
        _add_groups(sandbox, 10, controller=False)
        sandbox.run_for(quiet_for)
        slow_down_like_lambda(sandbox)
        sandbox.interceptor.calls.clear()
        sandbox.groups.terminate(leaving)
        _finish(sandbox, [leaving])
        case = f"Crowded, after {quiet_for} of ticks"
        return _row(sandbox, case, f"Held {longest_hold([leaving]):.1f} s", aim)


def run(rig: Rig) -> str:
    rows = [
        staggered(rig, 300, 315),
        staggered(rig, 10, 22),
        staggered(rig, 10, 22, controller=False),
        crowded(rig, "1m", "25 s"),
        crowded(rig, "1h", "25 s"),
    ]
    return markdown(["Case", "Slowest node", "Aim", "ELB reads", "Targets cut short"], rows)
