"""Time, as seconds since the epoch."""

import time
from datetime import UTC, datetime

_LATEST = 253402300799


class Clock:
    """The system's clock. All code reads the time through a Clock, so that tests can move it."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))


def parse_time(text: object) -> float | None:
    """Reads an RFC 3339 time as seconds since the epoch. Returns None for anything else."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


def format_time(moment: float) -> str:
    """Writes a time in RFC 3339.

    The time is capped, because a time zone can put a parsed time past the year 9999.
    """
    return datetime.fromtimestamp(min(max(moment, 0), _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_time_or_none(moment: float | None) -> str | None:
    """Writes a time in RFC 3339, or returns None for a time that is not known."""
    return format_time(moment) if moment else None
