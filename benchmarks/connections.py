"""Measures how many long connections a drain cuts, on real sockets and in real time."""

from dataclasses import dataclass

from benchmarks.measure import longest_hold, markdown
from lastcall.drain.pods.verdicts import CONNECTION_DRAINING
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_LENGTHS = range(2, 82, 2)  # In seconds, one for each connection.
_DELAY = 90
_GRACE = 5


@dataclass(frozen=True)
class _Case:
    name: str
    node_is_target: bool = False  # Of another load balancer, with the same delay.
    asks_for: str = ""


_CASES = (
    _Case("Nothing else holds the node"),
    _Case(f"Another balancer holds the node for {_DELAY} s", node_is_target=True),
    _Case(f"`{CONNECTION_DRAINING}: 80s`", asks_for="80s"),
)


def _measure(rig: Rig, case: _Case) -> list[object]:
    with Sandbox(rig) as sandbox:
        leaving = sandbox.add_node()
        _ = sandbox.add_node()
        annotations = {CONNECTION_DRAINING: case.asks_for} if case.asks_for else {}
        chat = sandbox.apps.deployment(
            "chat", on=leaving.node, serves=True, start=2, grace=_GRACE, annotations=annotations
        )
        sandbox.apps.service(chat)
        pool = sandbox.add_ip_balancer(chat, "alb", delay=_DELAY)
        if case.node_is_target:
            port = sandbox.apps.service(sandbox.apps.daemonset("other", serves=True))
            sandbox.add_balancer("other", "alb", port=port, delay=_DELAY)
        sandbox.start_trigger()
        sandbox.run(pool.taking_new_flows, "1m", "A healthy target")
        load = sandbox.network.open_connections(pool, _LENGTHS)
        sandbox.run_for(1)
        sandbox.groups.terminate(leaving)
        sandbox.run(lambda: leaving.off_at and load.requests == len(_LENGTHS), "5m")
        return [
            case.name,
            f"{load.failures} of {load.requests}",
            f"{longest_hold([leaving]):.0f} s",
        ]


def run(rig: Rig) -> str:
    rows = [_measure(rig, case) for case in _CASES]
    return markdown(["Case", "Connections cut", "Node held"], rows)
