"""Runs the main demo several times in a terminal. The last output becomes docs/demo.svg."""

import io
import os
import pty
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from benchmarks.measure import markdown
from lastcall_sandbox.demos import mixed

_RUNS = 5
_WIDTH = 88


def _in_a_terminal() -> str:
    """Runs the demo and returns its stdout. The live view goes to stderr, which is dropped."""
    ours, theirs = pty.openpty()
    command = [str(Path(sys.executable).with_name("lastcall")), "demo"]
    env = os.environ | {"TERM": "xterm-256color"}
    subprocess.run(command, stdout=theirs, stderr=subprocess.DEVNULL, env=env, check=False)
    output = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return output.replace("\r\n", "\n")


def _draw(output: str, file: Path) -> None:
    console = Console(file=io.StringIO(), record=True, width=_WIDTH, force_terminal=True)
    console.print(Text("$ uv run lastcall demo", "bold"), Text.from_ansi(output.rstrip()), sep="\n")
    picture = console.export_svg(title="", unique_id="demo")
    file.write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S))  # No remote fonts.


def _rows(output: str) -> dict[str, list[str]]:
    """Returns the rows of the output's tables, by their first cell."""
    lines = (
        re.split(r"\s{2,}", line.strip()) for line in Text.from_ansi(output).plain.splitlines()
    )
    return {first: cells for first, *cells in lines}


def _span(values: Iterable[str]) -> str:
    least, *_, most = sorted(values, key=float)
    return least if least == most else f"{least} to {most}"


def run(docs: Path) -> str:
    runs = []
    times = []
    for _ in range(_RUNS):
        started = time.monotonic()
        output = _in_a_terminal()
        times.append(f"{time.monotonic() - started:.0f}")
        runs.append(_rows(output))
    _draw(output, docs / "demo.svg")

    def row(name: str) -> list[object]:
        return [name, *map(_span, zip(*(rows[name] for rows in runs), strict=True))]

    tables = (
        markdown(
            ["The mixed node", "kubectl drain", "lastcall"],
            map(row, [*mixed.DEMO.harms, "seconds held"]),
        ),
        markdown(
            ["The scale-in", "Requests", "Failures", "Seconds held"],
            map(row, ["no hook", "lastcall"]),
        ),
        f"The demo took {_span(times)} s.",
    )
    return "\n\n".join(tables)
