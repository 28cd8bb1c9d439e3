"""What a drill saw. Times are monotonic and the drill's own, so no other clock can bend them."""

from dataclasses import dataclass, field

from lastcall.drain.model.record import Drain
from lastcall_cli.drill.traffic import Answer

UNLISTED = "unlisted"


@dataclass
class StateSpan:
    """One state of a target."""

    state: str
    first_at: float  # It had begun by then.
    last_at: float  # It had not ended before then.


@dataclass(frozen=True)
class FirstEviction:
    """The first request for one pod."""

    was_held: bool  # By the gate.
    seconds: float


@dataclass
class Measures:
    terminated_at: float  # Or, in a drill of the gate, when its evictions began.
    unheld_at: float  # The last time at which the instance was known not to wait yet.
    held_at: float | None = None  # When it was first seen waiting.
    recorded_at: float | None = None
    drain: Drain | None = None
    gone_at: float | None = None  # When its group no longer listed it.
    wake_ups: list[float] = field(default_factory=list)
    targets: dict[str, list[StateSpan]] = field(default_factory=dict)  # By workload.
    answers: dict[str, list[Answer]] = field(default_factory=dict)
    witness: str = ""  # The pod that serves only the leaving node.

    # Of the second hook. None: not found out.
    side_by_side: bool | None = None
    still_held: bool | None = None  # After that hook's action was completed.
    closed_heartbeat: tuple[str, str] | None = None  # The error's code and text. Empty: none came.
    hook_trouble: str = ""

    # Of a drill of the gate.
    evictions: dict[str, FirstEviction] | None = None  # By pod. None in a drill of the hook.
    records: int | None = None  # How many the departure left. None: it was not terminated.

    def see(self, workload: str, state: str, asked_at: float, answered_at: float) -> None:
        """Records a target's state. It held at some time between the question and the answer."""
        seen = self.targets.setdefault(workload, [])
        if seen and seen[-1].state == state:
            seen[-1].last_at = asked_at
        else:
            seen.append(StateSpan(state, answered_at, asked_at))

    def failures(self, workload: str) -> list[Answer]:
        """The requests to a workload that failed, from the termination on."""
        answers = self.answers.get(workload, [])
        return [
            answer for answer in answers if answer.error and answer.sent_at >= self.terminated_at
        ]
