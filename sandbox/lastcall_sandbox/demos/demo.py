"""The types that describe a demo: its story, its runs, and what each run counts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from lastcall_sandbox.sandbox import Sandbox


@dataclass
class Board:
    """What a run shows while it plays. Its final counts become its row in the table."""

    step: str = "Creating the nodes and workloads"
    counts: Callable[[], Mapping[str, float]] = dict


@dataclass(frozen=True)
class DemoRun:
    """One way to remove the node, played in a sandbox of its own."""

    name: str
    play: Callable[[Sandbox, Board], None]
    must_be_harmless: bool = False
    parameters: Mapping[str, str] = field(default_factory=dict)  # In addition to the demo's.


@dataclass(frozen=True)
class Demo:
    """One situation, and the runs that are compared on it."""

    story: str
    shortened: str  # Which delays are shorter than in real life.
    runs: Sequence[DemoRun]
    harms: Sequence[str]  # The counts that should be 0.
    parameters: Mapping[str, str] = field(default_factory=dict)
    row_for_each_count: bool = False  # Otherwise the table has a row for each run.


def longest_hold(sandbox: Sandbox) -> float:
    """Returns the most seconds that any instance took from its termination call to stop."""
    now = sandbox.clock.now()
    holds = (
        (instance.off_at or now) - instance.leaving_at
        for instance in list(sandbox.groups.instances.values())
        if instance.leaving_at is not None
    )
    return round(max(holds, default=0.0), 1)
