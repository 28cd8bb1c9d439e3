"""What a demo is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from lastcall_sandbox.sandbox import Sandbox


@dataclass
class Board:
    """What a run shows while it goes on. Its counts become its row in the table."""

    step: str = "Setting the scene"
    counts: Callable[[], Mapping[str, float]] = dict


@dataclass(frozen=True)
class Run:
    name: str
    play: Callable[[Sandbox, Board], None]
    must_be_harmless: bool = False
    parameters: Mapping[str, str] = field(default_factory=dict)  # Beside the demo's.


@dataclass(frozen=True)
class Demo:
    story: str
    shortened: str
    runs: Sequence[Run]
    harms: Sequence[str]  # The counts that should be 0.
    parameters: Mapping[str, str] = field(default_factory=dict)
    row_for_each_count: bool = False  # Else, one for each run.


def longest_hold(sandbox: Sandbox) -> float:
    """In seconds, from the request to terminate an instance until it is off."""
    now = sandbox.clock.now()
    holds = (
        (each.off_at or now) - each.leaving_at
        for each in list(sandbox.groups.instances.values())
        if each.leaving_at is not None
    )
    return round(max(holds, default=0.0), 1)
