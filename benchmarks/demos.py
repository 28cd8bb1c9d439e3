"""The main demo, several times, in a terminal. Its last output becomes the README's picture."""

import io
import os
import pty
import re
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from benchmarks.measure import markdown

_RUNS = 5
_WIDTH = 88


def _in_a_terminal() -> str:
    """Standard output only. The live view goes to standard error, and leaves nothing behind."""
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


def run(docs: Path) -> str:
    rows: list[list[object]] = []
    for number in range(1, _RUNS + 1):
        started = time.monotonic()
        output = _in_a_terminal()
        took = time.monotonic() - started
        without, held = (
            line.split()[-3:] for line in Text.from_ansi(output).plain.strip().splitlines()[-2:]
        )
        rows.append(
            [
                number,
                f"{without[1]} of {without[0]}",
                f"{held[1]} of {held[0]}",
                f"{held[2]} s",
                f"{took:.0f} s",
            ]
        )
    _draw(output, docs / "demo.svg")
    return markdown(
        ["Run", "Failed with no hook", "Failed with lastcall", "Held", "The demo took"], rows
    )
