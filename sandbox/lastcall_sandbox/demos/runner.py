"""Plays a demo's runs one after another, and prints what each counted."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from rich.live import Live

from lastcall.cli.options import Exit
from lastcall.cli.output import console, plain, say, show_json, show_table
from lastcall_sandbox.demos.demo import Board, Demo, Run
from lastcall_sandbox.demos.view import live_view
from lastcall_sandbox.rig import Rig, start_rig
from lastcall_sandbox.sandbox import Sandbox

NAMES = ("scale-in", "sessions", "daemonsets", "teardown")


def run_demo(name: str, *, as_json: bool) -> Exit:
    """Exits with 1 if lastcall let any harm through."""
    demo: Demo = import_module(f"{__package__}.{name.replace('-', '_')}").DEMO
    say(demo.story, stderr=as_json)
    say(
        "The Kubernetes control plane and the sockets are real. AWS and the nodes are stand-ins. "
        f"Delays are shortened: {demo.shortened}",
        "dim",
        stderr=as_json,
    )
    with start_rig() as rig:
        results = {run.name: play(rig, demo, run) for run in demo.runs}

    if as_json:
        show_json({"demo": name, "runs": [{"run": key, **row} for key, row in results.items()]})
    else:
        say()
        columns = list(next(iter(results.values())))
        rows = [
            [key, *(plain(row[each], _style(demo, each, row[each])) for each in columns)]
            for key, row in results.items()
        ]
        show_table(["", *columns], rows)
    harmed = any(
        results[run.name][harm] for run in demo.runs if run.must_be_harmless for harm in demo.harms
    )
    return Exit.NO if harmed else Exit.OK


def play(rig: Rig, demo: Demo, run: Run) -> Mapping[str, float]:
    screen = console(stderr=True)
    board = Board() if screen.is_terminal else _LoggedBoard(name=run.name)
    with Sandbox(rig, demo.parameters, namespace="shop") as sandbox:
        sandbox.start_trigger()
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
    """Where there is no terminal, each step is one line."""

    name: str = ""

    def __setattr__(self, field: str, value: object) -> None:
        super().__setattr__(field, value)
        if field == "step" and self.name:
            say(f"{self.name}: {value}", stderr=True)


def _style(demo: Demo, column: str, value: float) -> str:
    if column not in demo.harms:
        return ""
    return "bold red" if value else "bold green"
