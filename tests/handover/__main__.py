"""Plays one seed and tells its story, or plays many and lists their faults by kind."""

import argparse
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial

from lastcall_sandbox.rig import start_rig
from tests.handover.judge.checks import tolls_of
from tests.handover.play import play
from tests.handover.scenarios import FIRST_GATE_SEED, draw
from tests.handover.stages.in_memory import InMemory
from tests.handover.stages.on_sandbox import OnSandbox
from tests.handover.trial import Trial, timeline


def main():
    parser = argparse.ArgumentParser("python -m tests.handover", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("end", type=int, nargs="?", help="play every seed up to this one")
    parser.add_argument("--sandbox", action="store_true", help="use the real control plane")
    parser.add_argument("--plain", action="store_true", help="tell one seed's plain drain instead")
    parser.epilog = f"From seed {FIRST_GATE_SEED} on, an evictor removes the node, past the gate."
    options = parser.parse_args()
    with ExitStack() as exits:
        stage = (
            partial(OnSandbox, exits.enter_context(start_rig())) if options.sandbox else InMemory
        )
        if options.plain:
            return _tell_plain_drain(draw(options.seed), stage)
        if options.end is not None:
            return _survey(range(options.seed, options.end), stage)
        trial = Trial(draw(options.seed), stage)
        print(trial.report(whole=True))
        return bool(trial.faults)


def _tell_plain_drain(scenario, stage):
    history = play(stage(), scenario, plain=True)
    harms = [f"harm: {harm}" for toll in tolls_of(scenario, history) for harm in toll.harms]
    print(scenario, *harms, *timeline(history), sep="\n")
    return False


def _survey(seeds, stage):
    by_kind, outcomes = defaultdict(list), Counter()
    for seed in seeds:
        try:
            trial = Trial(draw(seed), stage)
        except Exception as error:
            by_kind[f"crash: {error!r:.80}"].append(seed)
            continue
        outcomes.update(each.outcome for each in trial.history.departures)
        for kind in {fault.kind for fault in trial.faults}:
            by_kind[kind].append(seed)
    for kind, failing in sorted(by_kind.items()):
        print(f"{len(failing):4}  {kind}:", *failing[:15])
    failed = set().union(*by_kind.values())
    print(f"{len(failed)} of {len(seeds)} seeds have faults. Outcomes: {dict(outcomes)}")
    return bool(failed)


raise SystemExit(main())
