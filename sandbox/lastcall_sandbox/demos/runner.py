"""Plays a demo's runs one after another, and prints what each counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module

from rich.live import Live

from lastcall_cli.options import Exit
from lastcall_cli.output import console, plain, say, show_json, show_table
from lastcall_sandbox.demos.demo import Board, Demo, DemoRun
from lastcall_sandbox.demos.view import live_view
from lastcall_sandbox.rig import Rig, start_rig
from lastcall_sandbox.sandbox import Sandbox

NAMES = ("mixed", "scale-in", "sessions", "daemonsets", "upgrade", "autoscaler", "teardown")

Results = dict[str, Mapping[str, float]]  # By the run's name.


def run_demos(names: Sequence[str], *, as_json: bool) -> Exit:
    """Plays the demos in order. Returns exit code 1 if a run with lastcall did any harm."""
    say(
        "The Kubernetes control plane and the traffic are real. AWS and the nodes are simulated.",
        "dim",
        stderr=as_json,
    )
    runs: list[dict[str, object]] = []
    harmed = False
    with start_rig() as rig:
        for name in names:
            demo: Demo = import_module(f"{__package__}.{name.replace('-', '_')}").DEMO
            say(stderr=as_json)
            say(demo.story, stderr=as_json)
            say(f"Delays are shortened: {demo.shortened}", "dim", stderr=as_json)
            results = {run.name: play(rig, demo, run) for run in demo.runs}
            runs += [{"demo": name, "run": key, **row} for key, row in results.items()]
            must_be_zero = (results[run.name] for run in demo.runs if run.must_be_harmless)
            harmed |= any(counts[harm] for counts in must_be_zero for harm in demo.harms)
            if not as_json:
                _show(demo, results)
    if as_json:
        show_json(runs)
    return Exit.NO if harmed else Exit.OK


def _show(demo: Demo, results: Results) -> None:
    labels = list(next(iter(results.values())))
    cells = [
        [plain(counts[label], _style(demo, label, counts[label])) for label in labels]
        for counts in results.values()
    ]
    say()
    if demo.row_for_each_count:
        show_table(["", *results], [list(row) for row in zip(labels, *cells, strict=True)])
    else:
        show_table(["", *labels], [[name, *row] for name, row in zip(results, cells, strict=True)])


def play(rig: Rig, demo: Demo, run: DemoRun) -> Mapping[str, float]:
    """Plays one run in a new sandbox, and returns its counts."""
    screen = console(stderr=True)
    board = Board() if screen.is_terminal else _LoggedBoard(name=run.name)
    with Sandbox(rig, {**demo.parameters, **run.parameters}, namespace="shop") as sandbox:
        sandbox.start_trigger()
        if sandbox.stack.gate_function:
            sandbox.stack.tick()  # In a deployed stack, an earlier tick has warmed the gate up.
        if screen.is_terminal:
            with Live(
                get_renderable=lambda: live_view(run.name, sandbox, board),
                console=screen,
                transient=True,
                redirect_stdout=False,
            ):
                run.play(sandbox, board)
        else:
            run.play(sandbox, board)
        return dict(board.counts())


@dataclass
class _LoggedBoard(Board):
    """A board for output that is not a terminal, which prints each step as one line."""

    name: str = ""

    def __setattr__(self, field: str, value: object) -> None:
        super().__setattr__(field, value)
        if field == "step" and self.name:
            say(f"{self.name}: {value}", stderr=True)


def _style(demo: Demo, column: str, value: float) -> str:
    if column not in demo.harms:
        return ""
    return "bold red" if value else "bold green"
