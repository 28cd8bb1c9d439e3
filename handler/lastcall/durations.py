"""Durations as Kubernetes users write them: 90s, 30m, 1h30m."""

import re

DAY = 86_400
LONGEST_HOOK_HOLD = 172_800  # AWS lets no lifecycle hook hold an instance for more than 48 hours.
FAR_AWAY = 400 * DAY  # From now, for a time that must never come, and still be a finite number.

_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(ms|us|µs|ns|h|m|s)")


def parse_duration(text: str) -> float:
    """Reads a duration such as 1h30m as seconds, or raises ValueError.

    A bare number other than 0 is refused, because its unit would be a guess.
    """
    cleaned = text.strip().lower()
    if cleaned == "0":
        return 0.0
    parts = _PART.findall(cleaned)
    if not parts or "".join(number + unit for number, unit in parts) != cleaned:
        raise ValueError("a duration is numbers with the units h, m or s")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """Writes seconds as a duration such as 1h30m, rounded to whole seconds."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (rest, "s"))
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"
