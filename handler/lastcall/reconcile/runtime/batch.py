"""The events of one invocation, together with those that wake-ups carry along."""

from collections.abc import Sequence
from typing import TypeVar

from lastcall.events import Event, Tick, WakeUp
from lastcall.notices import Notice

E = TypeVar("E")


class Batch:
    def __init__(self, events: Sequence[Event]) -> None:
        wake_ups = [event for event in events if isinstance(event, WakeUp)]
        carried = [
            event for up in wake_ups for event in (*up.warnings, *up.notices, *up.unrecorded)
        ]
        self._events = [*carried, *events]
        self.is_tick = bool(self.of(Tick))
        self.has_only_wake_ups = len(wake_ups) == len(events)
        self.due = min((wake_up.due for wake_up in wake_ups), default=0.0)
        self.failed_intakes = max((wake_up.failed_intakes for wake_up in wake_ups), default=0)
        self.notices = [event for event in self._events if isinstance(event, Notice)]

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self._events if isinstance(event, kind)]
