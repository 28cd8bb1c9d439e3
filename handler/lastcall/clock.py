"""Time, as seconds since the epoch."""

import time
from datetime import UTC, datetime

_LATEST = 253402300799


class Clock:
    """The system's clock. Everything reads time through one of these, so a test can move it."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))


def parse_time(text: object) -> float | None:
    """Reads an RFC 3339 time. Anything else is None."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


def format_time(moment: float) -> str:
    """The time in RFC 3339. It is capped, as a time zone can put one past the year 9999."""
    return datetime.fromtimestamp(min(max(moment, 0), _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
