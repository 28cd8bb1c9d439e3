"""Runs the benchmarks, and rewrites their tables and plot in docs/."""

import argparse
import re
from pathlib import Path

from benchmarks import cold_start, compare, long_waits, scale
from lastcall_sandbox.rig import start_rig

CHECKOUT = Path(__file__).parent.parent
PAGE = CHECKOUT / "docs" / "benchmarks.md"
PARTS = ("compare", "long-waits", "scale", "cold-start")


def measure(part: str) -> str:
    if part == "scale":
        return scale.run()
    with start_rig() as rig:
        if part == "compare":
            return compare.run(rig, PAGE.parent)
        return long_waits.run(rig) if part == "long-waits" else cold_start.run(rig, CHECKOUT)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="all parts by default")
    for part in parser.parse_args().only or PARTS:
        table = measure(part)
        print(table, end="\n\n", flush=True)
        before, rest = PAGE.read_text().split(f"<!-- {part} -->\n")
        after = re.split(r"(?=<!-- end -->)", rest, maxsplit=1)[1]
        PAGE.write_text(f"{before}<!-- {part} -->\n{table}\n{after}")


main()
