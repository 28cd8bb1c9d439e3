"""Plays a range of seeds in several processes, and lists their faults by kind."""

import gc
import multiprocessing
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.drawn.scenarios import draw
from tests.drawn.trial import Trial

_SEEDS_SHOWN = 40
_SEEDS_IN_A_TASK = 4


class _Result(NamedTuple):
    seed: int
    evictor: str
    fault_kinds: set[str]
    outcomes: list[str]
    bought: int = 0
    idle: int = 0


def survey(seeds, make_stage, *, hook=False, jobs=1):
    """Prints the faults and the counts. Returns whether there is any fault."""
    again = f"python -m tests.drawn {seeds.start} {seeds.stop}{' --hook' if hook else ''}"
    print(f"Playing seeds {seeds.start} to {seeds.stop - 1}: {again}", flush=True)
    began_at = time.monotonic()
    results = _play_all(partial(_play, make_stage, hook), seeds, jobs)
    by_kind = defaultdict(list)
    for result in results:
        for kind in result.fault_kinds:
            by_kind[kind].append(result.seed)
    for kind, failing in sorted(by_kind.items()):
        print(f"{len(failing):4}  {kind}:", *failing[:_SEEDS_SHOWN])
    failed = [result for result in results if result.fault_kinds]
    print("Drains:", _counted(result.evictor for result in results))
    print("Outcomes:", _counted(outcome for result in results for outcome in result.outcomes))
    bought = sum(result.bought for result in results)
    idle = sum(result.idle for result in results)
    print(f"Nodes bought: {bought}, of which {idle} never got a pod.")
    if failed:
        print("With faults:", _counted(result.evictor for result in failed))
    print(f"{len(failed)} of {len(seeds)} seeds have faults ({time.monotonic() - began_at:.0f}s).")
    return bool(failed)


def _play_all(play, seeds, jobs):
    gc.freeze()  # Or each full collection walks the objects of every imported module.
    if jobs == 1:
        return list(map(play, seeds))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(play, seeds, chunksize=_SEEDS_IN_A_TASK))


def _play(make_stage, hook, seed):
    scenario = draw(seed, hook=hook)
    evictor = type(scenario.evictor).__name__ if scenario.evictor else "hook"
    try:
        trial = Trial(scenario, make_stage)
    except Exception as error:
        return _Result(seed, evictor, {f"crash: {error!r:.80}"}, [])
    outcomes = [departure.outcome or "no record" for departure in trial.history.departures]
    nodes = len(trial.history.bought), len(trial.history.idle_nodes)
    return _Result(seed, evictor, {fault.kind for fault in trial.faults}, outcomes, *nodes)


def _counted(words):
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())
