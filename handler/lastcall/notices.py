"""What is said ahead of a departure: maintenance, rebalance recommendations and evictions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from lastcall.clock import parse_time

INSTANCE_ID = re.compile(r"i-[0-9a-zA-Z]{1,32}")
SPOT_NOTICE = 120.0
_LATEST = 4e9  # A later time is a mistake.


@dataclass(frozen=True)
class Maintenance:
    """One instance's part in an AWS Health event.

    It is only a hint to ask EC2 what is scheduled, as events come twice, late or never.
    """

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


@dataclass(frozen=True)
class Eviction:
    """The gate's word that someone wants a pod gone or, if it names none, the Node deleted.

    It is only a hint to read the Node and its pods.
    """

    instance_id: str
    node: str
    user: str
    asked_at: float
    pod: str = ""  # As namespace/name.
    pod_uid: str = ""
    let_through: bool = False  # The gate did not hold it.
    observed_pod: str = ""  # In observe mode: the `Pod` as JSON, as it may be gone before a look.
    is_owed: bool = False  # The gate made it a dry run, so its evictor waits for the pod to go.
    came_late: bool = False  # The pod was stopping or gone already, and nobody had evicted it.
    names_uid: bool = False  # So no retry can hit another pod of the same name.
    grace: int | None = None  # In seconds, if the evictor gave a grace period.

    @property
    def was_refused(self) -> bool:
        return not (self.let_through or self.is_owed)


Notice = Maintenance | Rebalance | Eviction


def is_ec2_maintenance(detail: Mapping[str, Any]) -> bool:
    return (detail.get("service"), detail.get("eventTypeCategory")) == ("EC2", "scheduledChange")


def is_from_elsewhere(detail: Mapping[str, Any], region: object) -> bool:
    """Whether it is one of the copies that us-west-2 and us-east-1 get of other regions' events."""
    is_backup = str(detail.get("backupEvent")).lower() == "true"
    return is_backup or (region is not None and detail.get("eventRegion", region) != region)


def read_maintenance(detail: Mapping[str, Any], resources: object) -> list[Maintenance]:
    """One for each instance that the event names, by its id or its ARN."""
    code = re.sub(r"\W", "", str(detail.get("eventTypeCode") or "maintenance"), flags=re.A)[:100]
    listed = detail.get("affectedEntities")
    entities = [entity for entity in _as_list(listed) if isinstance(entity, Mapping)]
    statuses = {str(entity.get("entityValue")): entity.get("status") for entity in entities}
    statuses = statuses or dict.fromkeys(map(str, _as_list(resources)))
    event, is_closed = (
        str(detail.get("eventArn") or code)[:300],
        detail.get("statusCode") == "closed",
    )
    starts_at, ends_at = _time(detail.get("startTime")), _time(detail.get("endTime"))
    return [
        Maintenance(key, event, code, starts_at, ends_at, is_closed or status == "RESOLVED")
        for name, status in statuses.items()
        if INSTANCE_ID.fullmatch(key := name.rpartition(":instance/")[2])
    ]


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _time(value: object) -> float | None:
    """A time as Health writes it, which is as e-mail does. None if it cannot be read."""
    if value in (None, ""):
        return None
    # Imported here, because no other event needs it.
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(str(value))
        seconds: float | None = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        seconds = parse_time(value)
    return seconds if 0 < (seconds or 0) < _LATEST else None
