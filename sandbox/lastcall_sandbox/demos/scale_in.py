"""A service scales in under load, and cluster-autoscaler removes the nodes that this frees."""

from functools import partial

from lastcall_sandbox.demos.demo import Board, Demo, DemoRun, longest_hold
from lastcall_sandbox.sandbox import Sandbox

_NODES = 6
_FREED = 4
_CLIENTS = 50
_BEFORE = 150
_AFTER = 50


def _play(sandbox: Sandbox, board: Board, *, hook: bool) -> None:
    sandbox.add_group(hook_timeout=1800 if hook else None)
    nodes = [sandbox.add_node() for _ in range(_NODES)]
    web = sandbox.apps.deployment("web", _BEFORE, serves=True, pre_stop="3s", shutdown="1s")
    nlb = sandbox.add_balancer("web", port=sandbox.apps.service(web), delay="9s", nlb_lag="7s")

    board.step = f"{_CLIENTS} clients call {_BEFORE} replicas"
    load = sandbox.network.start_clients(nlb, _CLIENTS)
    board.counts = lambda: {
        "requests": load.requests,
        "failures": load.failures,
        "seconds held": longest_hold(sandbox),
    }
    sandbox.run_for("1s")

    board.step = f"The service scales to {_AFTER} replicas"
    sandbox.apps.scale(web, _AFTER)
    sandbox.run(lambda: len(web.running) <= _AFTER, "1m", "The scale-in")

    board.step = f"The autoscaler taints, empties and terminates {_FREED} nodes"
    freed = nodes[:_FREED]
    autoscaler = sandbox.cluster.autoscaler
    autoscaler.delay_after_taint = 0.5
    for instance in freed:
        autoscaler.remove(instance.node, partial(sandbox.groups.terminate, instance))

    def is_over() -> bool:
        now = sandbox.clock.now()
        quiet = all(
            now > nlb.quiet_at(target) for instance in freed for target in nlb.of(instance.id)
        )
        return quiet and all(instance.off_at for instance in freed)

    sandbox.run(is_over, "2m", "The removal of the nodes")
    sandbox.run_for("1s")
    load.stopped = True


DEMO = Demo(
    story=(
        f"{_CLIENTS} clients call a service behind an NLB. The service scales from {_BEFORE} "
        f"to {_AFTER} replicas, and cluster-autoscaler removes {_FREED} of {_NODES} nodes."
    ),
    shortened=(
        "the deregistration delay is 9s instead of 300s, the NLB keeps using a deregistered target "
        "for 7s instead of 120s, and the autoscaler starts to evict 0.5s after its taint instead "
        "of 5s."
    ),
    runs=[
        DemoRun("no hook", partial(_play, hook=False)),
        DemoRun("lastcall", partial(_play, hook=True), must_be_harmless=True),
    ],
    harms=["failures"],
    parameters={"NlbMinDrain": "8s"},
)
