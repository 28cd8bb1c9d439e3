"""Runs the benchmarks, and rewrites their tables and plot in docs/."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    check,
    cold_start,
    compare,
    connections,
    demos,
    gate,
    long_waits,
    open_drains,
    planning,
    scale,
    target_groups,
)
from lastcall_sandbox.cluster.control_plane import FOR_A_LIGHT_LOAD
from lastcall_sandbox.rig import Rig, start_rig

CHECKOUT = Path(__file__).parent.parent
PAGE = CHECKOUT / "docs" / "benchmarks.md"


def _on_a_rig(run: Callable[[Rig], str]) -> str:
    with start_rig() as rig:
        return run(rig)


PARTS: dict[str, Callable[[], str]] = {
    "demo": lambda: demos.run(PAGE.parent),
    "compare": lambda: _on_a_rig(lambda rig: compare.run(rig, PAGE.parent)),
    "long-waits": lambda: _on_a_rig(long_waits.run),
    "connections": lambda: _on_a_rig(connections.run),
    "target-groups": lambda: _on_a_rig(target_groups.run),
    "scale": scale.run,
    "open-drains": open_drains.run,
    "planning": planning.run,
    "gate": lambda: _on_a_rig(lambda rig: gate.run(rig, CHECKOUT)),
    "cold-start": lambda: _on_a_rig(lambda rig: cold_start.run(rig, CHECKOUT)),
    "check": check.run,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="all parts by default")
    FOR_A_LIGHT_LOAD.clear()  # It would cap the API server, and not the function, in a large fleet.
    for part in parser.parse_args().only or PARTS:
        table = PARTS[part]()
        print(table, end="\n\n", flush=True)
        before, rest = PAGE.read_text().split(f"<!-- {part} -->\n")
        after = re.split(r"(?=<!-- end -->)", rest, maxsplit=1)[1]
        PAGE.write_text(f"{before}<!-- {part} -->\n{table}\n{after}")


main()
