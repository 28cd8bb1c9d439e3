"""The live view of a demo: its nodes, and its counts so far."""

from rich.console import Group, RenderableType
from rich.text import Text

from lastcall_cli.output import plain, table
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.demos.demo import Board
from lastcall_sandbox.sandbox import Sandbox


def live_view(name: str, sandbox: Sandbox, board: Board) -> RenderableType:
    """Returns what the terminal shows while a run plays: its step, nodes and counts."""
    rows = [_row(sandbox, instance) for instance in list(sandbox.groups.instances.values())]
    counts = "   ".join(f"{label}: {value}" for label, value in board.counts().items())
    return Group(
        Text.assemble(plain(name, "bold"), "  ", plain(board.step)),
        table(["node", "instance", "pods", "balancer", "lastcall"], rows),
        plain(counts, "bold"),
    )


def _row(sandbox: Sandbox, instance: Instance) -> list[object]:
    state = instance.state.lifecycle_state
    style = {"InService": "green", "Terminated": "dim"}.get(state, "yellow")
    targets = [
        "draining" if target.leaving else target.health
        for pool in list(sandbox.balancers.pools.values())
        for target in pool.listed()
        if target.instance_id == instance.id
    ]
    lines = (
        line for line in reversed(sandbox.function.lines) if line.get("instance") == instance.id
    )
    last: dict[str, str] = next(lines, {})
    return [
        instance.node.partition(".")[0],
        plain(state, style),
        sum(life.running for life in sandbox.cluster.kubelet.on(instance.node)),
        ", ".join(targets) or "-",
        last.get("outcome") or last.get("stage", "-"),
    ]
