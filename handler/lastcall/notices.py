"""What AWS says ahead of a departure: scheduled maintenance, and rebalance recommendations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from lastcall.clock import parse_time

INSTANCE_ID = re.compile(r"i-[0-9a-zA-Z]{1,32}")
_LATEST = 4e9  # A later time is a mistake.


class BadNoticeError(ValueError):
    def __init__(self, reason: str, instance_id: str | None = None) -> None:
        super().__init__(reason)
        self.instance_id = instance_id


@dataclass(frozen=True)
class Maintenance:
    """One instance's part in an AWS Health event. AWS sends it again at each change."""

    instance_id: str
    event: str  # Its ARN.
    code: str
    starts_at: float | None = None
    ends_at: float | None = None
    closed: bool = False


@dataclass(frozen=True)
class Rebalance:
    instance_id: str
    issued_at: float | None = None


Notice = Maintenance | Rebalance


def is_ec2_maintenance(detail: Mapping[str, Any]) -> bool:
    return (detail.get("service"), detail.get("eventTypeCategory")) == ("EC2", "scheduledChange")


def read_maintenance(detail: Mapping[str, Any], resources: object) -> list[Maintenance]:
    """Raises BadNoticeError if the event names no instance, or has a time that cannot be read."""
    code = re.sub(r"\W", "", str(detail.get("eventTypeCode") or "maintenance"), flags=re.A)[:100]
    listed = detail.get("affectedEntities")
    entities = [one for one in _as_list(listed) if isinstance(one, Mapping)]
    statuses = {str(one.get("entityValue")): one.get("status") for one in entities}
    statuses = statuses or dict.fromkeys(map(str, _as_list(resources)))
    ids = [name for name in statuses if INSTANCE_ID.fullmatch(name)]
    if not ids:
        raise BadNoticeError(f"the Health event {code} names no instance")

    event = str(detail.get("eventArn") or code)[:300]
    if detail.get("statusCode") == "closed":
        return [Maintenance(name, event, code, closed=True) for name in ids]
    try:
        starts_at, ends_at = (_time(detail.get(key)) for key in ("startTime", "endTime"))
    except ValueError as error:
        reason = f"the Health event {code} for {', '.join(ids[:10])} has {error}"
        raise BadNoticeError(reason, ids[0]) from None
    return [
        Maintenance(name, event, code, starts_at, ends_at, closed=statuses[name] == "RESOLVED")
        for name in ids
    ]


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _time(value: object) -> float | None:
    """Health writes times as e-mail does."""
    if value in (None, ""):
        return None
    # Imported here, because no other event needs it.
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(str(value))
        seconds: float | None = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        seconds = parse_time(value)
    if seconds is None or not 0 < seconds < _LATEST:
        raise ValueError(f"a time that cannot be read: {str(value)[:60]!r}")
    return seconds
