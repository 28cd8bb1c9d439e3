"""Apps take a while to stop, and meanwhile still need the node's DNS cache and log shipper."""

import asyncio
from dataclasses import dataclass
from functools import partial

from lastcall_sandbox.cluster.kubelet import Life
from lastcall_sandbox.demos.demo import Board, Demo, DemoRun, longest_hold
from lastcall_sandbox.network import ask
from lastcall_sandbox.sandbox import Sandbox

_SHIPPING_DELAY = 2.0  # The shipper buffers each line this long, unless it flushes to exit.


@dataclass
class _Harm:
    lookups: int = 0
    lookups_failed: int = 0
    lines: int = 0
    lines_shipped: int = 0
    lines_lost: int = 0


def _play(sandbox: Sandbox, board: Board, *, hook: bool, remover: str) -> None:
    sandbox.add_group(hook_timeout=1800 if hook else None)
    leaving = sandbox.add_node()
    _ = sandbox.add_node()
    apps = sandbox.apps
    network = sandbox.network
    harm = _Harm()
    (dns,) = apps.daemonset("node-local-dns", serves=True, critical=True).on(leaving.node)
    (shipper,) = apps.daemonset("fluent-bit", serves=True, shutdown="1s").on(leaving.node)
    workers = apps.deployment("worker", 5, on=leaving.node, shutdown="4s").lives

    async def ship() -> None:
        if await ask(network.socket_of(shipper), b"line\n"):
            await asyncio.sleep(_SHIPPING_DELAY)
            if not shipper.killed:
                harm.lines_shipped += 1
                return
        harm.lines_lost += 1

    async def work(life: Life) -> None:
        while life.running:
            resolved = await ask(network.socket_of(dns), b"lookup\n")
            harm.lookups += 1
            harm.lookups_failed += not resolved
            harm.lines += 1
            network.spawn(ship())
            await asyncio.sleep(0.2)

    for life in workers:
        network.spawn(work(life))
    board.counts = lambda: {
        "DNS lookups": harm.lookups,
        "lookups failed": harm.lookups_failed,
        "log lines lost": harm.lines_lost,
        "seconds held": longest_hold(sandbox),
    }

    board.step = "The node is being removed"
    terminate = partial(sandbox.groups.terminate, leaving)
    if remover == "group":
        terminate()
    elif remover == "kubectl":
        sandbox.cluster.drainers.drain_as_kubectl(leaving.node, terminate)
    else:
        autoscaler = sandbox.cluster.autoscaler
        autoscaler.delay_after_taint = 0.5
        autoscaler.evicts_daemonsets = remover == "autoscaler"
        autoscaler.remove(leaving.node, terminate)
    sandbox.run(lambda: leaving.off_at, "1m", "The drain")
    sandbox.run(
        lambda: harm.lines == harm.lines_shipped + harm.lines_lost,
        "1m",
        "Shipping the last log line",
    )


DEMO = Demo(
    story=(
        "5 worker pods look up DNS names and write logs until they have stopped, so they need the "
        "node's DNS cache and log shipper to stop last. Their node is removed. In the table, "
        "the flag is cluster-autoscaler's --daemonset-eviction-for-occupied-nodes=false."
    ),
    shortened=(
        "a worker stops in 4s instead of minutes, "
        "and the autoscaler starts to evict 0.5s after its taint instead of 5s."
    ),
    runs=[
        DemoRun("plain drain", partial(_play, hook=False, remover="kubectl")),
        DemoRun("lastcall", partial(_play, hook=True, remover="group"), must_be_harmless=True),
        DemoRun(
            "autoscaler without the flag, lastcall", partial(_play, hook=True, remover="autoscaler")
        ),
        DemoRun(
            "autoscaler with the flag, lastcall",
            partial(_play, hook=True, remover="autoscaler with flag"),
            must_be_harmless=True,
        ),
    ],
    harms=["lookups failed", "log lines lost"],
)
