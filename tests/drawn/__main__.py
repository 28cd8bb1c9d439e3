"""Plays one drain and tells its story, or plays many and lists their faults by kind."""

import argparse
import os
import secrets
from contextlib import ExitStack
from functools import partial

from lastcall_sandbox.rig import start_rig
from tests.drawn.judge.checks import tolls_of
from tests.drawn.named import NAMED
from tests.drawn.play import play
from tests.drawn.scenarios import FIRST_GATE_SEED, draw
from tests.drawn.stages.in_memory import InMemory
from tests.drawn.stages.on_sandbox import OnSandbox
from tests.drawn.survey import survey
from tests.drawn.trial import Trial, timeline

_FIRST_FRESH_SEED = 1_000_000
_FRESH_SEEDS = 1_000_000_000


def main():
    options = _parse()
    with ExitStack() as exits:
        stage = InMemory
        if options.sandbox:
            stage = partial(OnSandbox, exits.enter_context(start_rig()))
        if (seeds := _seeds(options)) is not None:
            jobs = 1 if options.sandbox else options.jobs
            return survey(seeds, stage, hook=options.hook, jobs=jobs)
        scenario = NAMED.get(options.seed) or draw(options.seed, hook=options.hook)
        if options.plain:
            return _tell_plain_drain(scenario, stage)
        trial = Trial(scenario, stage)
        print(trial.report(whole=True))
        return bool(trial.faults)


def _parse():
    parser = argparse.ArgumentParser("python -m tests.drawn", description=__doc__)
    add = parser.add_argument
    add("seed", type=seed_or_name, nargs="?", help="a number, or a name from named.py")
    add("end", type=int, nargs="?", help="play every seed up to this one")
    add("--fresh", type=int, metavar="N", help="play N seeds from a random start")
    add("--hook", action="store_true", help="draw no evictor, whatever the seed")
    add("--jobs", type=int, default=os.cpu_count(), help="processes (default: one for each core)")
    add("--sandbox", action="store_true", help="use the real control plane")
    add("--plain", action="store_true", help="tell one seed's plain drain instead")
    parser.epilog = f"From seed {FIRST_GATE_SEED} on, an evictor removes the node, past the gate."
    options = parser.parse_args()
    if (options.seed is None) == (options.fresh is None):
        parser.error("give either a seed or --fresh")
    if options.end is not None and options.seed in NAMED:
        parser.error("a range begins with a number")
    if options.jobs < 1 or (options.fresh is not None and options.fresh < 1):
        parser.error("--jobs and --fresh must be at least 1")
    return options


def seed_or_name(text):
    return text if text in NAMED else int(text)


def _seeds(options):
    """Returns the range of seeds to survey, or None for a single drain."""
    if options.fresh:
        start = _FIRST_FRESH_SEED + secrets.randbelow(_FRESH_SEEDS)
        return range(start, start + options.fresh)
    return None if options.end is None else range(options.seed, options.end)


def _tell_plain_drain(scenario, stage):
    history = play(stage(), scenario, plain=True)
    harms = [f"harm: {harm}" for toll in tolls_of(scenario, history) for harm in toll.harms]
    print(scenario, *harms, *timeline(history), sep="\n")
    return False


raise SystemExit(main())
