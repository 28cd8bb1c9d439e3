"""EC2's scheduled events, which moto lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from lastcall_sandbox.aws.cloud import Params

_CODES = {  # By a word in the code of the Health event.
    "RETIREMENT": "instance-retirement",
    "STOP": "instance-stop",
    "SYSTEM_REBOOT": "system-reboot",
    "REBOOT": "instance-reboot",
}


@dataclass
class _Event:
    code: str
    starts_at: float | None
    ends_at: float | None
    prefix: str = ""  # What EC2 puts before the description once the event is over.


class ScheduledEvents:
    """Answers DescribeInstanceStatus with the maintenance that tests have scheduled.

    An event that is over stays listed. A reboot never completes an event, because EC2 may be slow
    to do so.
    """

    def __init__(self, is_running: Callable[[str], bool]) -> None:
        self._is_running = is_running
        self._events: dict[tuple[str, str], _Event] = {}

    def schedule(
        self, instance_id: str, health_code: str, starts_at: float | None, ends_at: float | None
    ) -> None:
        """Schedules an event. It replaces an earlier event with the same instance and code."""
        words = (code for word, code in _CODES.items() if word in health_code)
        code = next(words, "system-maintenance")
        self._events[instance_id, health_code] = _Event(code, starts_at, ends_at)

    def cancel(self, instance_id: str, health_code: str) -> None:
        if event := self._events.get((instance_id, health_code)):
            event.prefix = event.prefix or "[Canceled] "

    def complete(self, instance_id: str) -> None:
        """Marks the instance's events as completed, because stopping took it off its host."""
        for (key, _), event in self._events.items():
            if key == instance_id:
                event.prefix = event.prefix or "[Completed] "

    def describe(self, params: Params) -> object:
        filters = {
            criterion["Name"]: criterion["Values"] for criterion in params.get("Filters", [])
        }
        events: dict[str, list[dict[str, Any]]] = {}
        for (key, name), event in self._events.items():
            is_listed = params.get("IncludeAllInstances") or self._is_running(key)
            if is_listed and event.code in filters.get("event.code", [event.code]):
                events.setdefault(key, []).append(_described(f"{key}-{name}", event))
        return {"InstanceStatuses": [{"InstanceId": key, "Events": events[key]} for key in events]}


def _described(name: str, event: _Event) -> dict[str, Any]:
    times = {"NotBefore": event.starts_at, "NotAfter": event.ends_at}
    return {
        "InstanceEventId": f"instance-event-{name}",
        "Code": event.code,
        "Description": f"{event.prefix}Scheduled maintenance",
        **{key: datetime.fromtimestamp(at, UTC) for key, at in times.items() if at is not None},
    }
