"""What `lastcall status` shows beside the drains: launches, refreshes, maintenance and warnings."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.text import Text

from lastcall.clock import format_time
from lastcall.drain.model.reminders import Caution, Launch, Reminder, Scheduled, Steering
from lastcall_cli.output import plain

R = TypeVar("R", bound=Reminder)


def lines(reminders: Sequence[Reminder], now: float) -> Iterator[Text]:
    for launch in _of(Launch, reminders, now):
        yield plain(f"{launch.key} is being launched, and waits for {launch.waiting_for}.")
    for steering in _of(Steering, reminders, now):
        count = len(steering.nodes)
        yield plain(f"Group {steering.key} is being refreshed. Pods avoid {count} of its nodes.")
    for scheduled in _upcoming(reminders, now):
        start = format_time(scheduled.starts_at or now)
        yield plain(
            f"{scheduled.instance_id} will be drained ahead of {scheduled.code} at {start}."
        )
    for caution in _of(Caution, reminders, now):
        yield plain(f"Warning, {format_time(caution.at)}: {caution.text}.", "yellow")


def as_json(reminders: Sequence[Reminder], now: float) -> dict[str, object]:
    return {
        "launches": [
            {
                "instance": launch.key,
                "group": launch.group,
                "started_at": format_time(launch.started_at),
                "waiting_for": launch.waiting_for,
            }
            for launch in _of(Launch, reminders, now)
        ],
        "refreshes": [
            {"group": steering.key, "nodes": sorted(steering.nodes.values())}
            for steering in _of(Steering, reminders, now)
        ],
        "scheduled": [
            {
                "instance": scheduled.instance_id,
                "code": scheduled.code,
                "starts_at": scheduled.starts_at and format_time(scheduled.starts_at),
            }
            for scheduled in _upcoming(reminders, now)
        ],
        "warnings": [
            {"at": format_time(caution.at), "text": caution.text}
            for caution in _of(Caution, reminders, now)
        ],
    }


def _upcoming(reminders: Sequence[Reminder], now: float) -> list[Scheduled]:
    return [scheduled for scheduled in _of(Scheduled, reminders, now) if not scheduled.begun]


def _of(kind: type[R], reminders: Sequence[Reminder], now: float) -> list[R]:
    return [
        reminder
        for reminder in reminders
        if isinstance(reminder, kind) and now < reminder.expires_at
    ]
