"""Reads what the function is invoked with, whatever its envelope, into typed events."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from lastcall import notices
from lastcall.clock import format_time, parse_time
from lastcall.notices import INSTANCE_ID, SPOT_NOTICE, Eviction, Notice, Rebalance

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
HOOK_TYPE = "EC2 Instance-terminate Lifecycle Action"
LAUNCH_TYPE = "EC2 Instance-launch Lifecycle Action"
REFRESH_TYPES = "EC2 Auto Scaling Instance Refresh "  # Then Started, Cancelled and so on.
HEALTH_TYPE = "AWS Health Event"
REBALANCE_TYPE = "EC2 Instance Rebalance Recommendation"
SPOT_TYPE = "EC2 Spot Instance Interruption Warning"
RECLAIM_TYPE = "EC2 Capacity Reservation Instance Interruption Warning"
TICK_TYPE = "Scheduled Event"
WAKE_UP_TYPE = "lastcall Wake-up"
COMMAND_TYPE = "lastcall Command"
EVICTION_TYPE = "lastcall Eviction"
HINTS_TYPE = "lastcall Hints"

MESSAGE_FORMAT = 1
MAX_MESSAGE_LENGTH = 2 * 1024 * 1024  # SQS allows 1 MiB.
_MAX_NESTING = 8
_TEST_NOTIFICATION = "autoscaling:TEST_NOTIFICATION"

Fields = Mapping[str, Any]


class Verb(StrEnum):
    EXTEND = "extend"
    FORCE = "force"
    RELEASE = "release"
    # Verbs of their own, as an earlier release would take a narrow force for a whole one.
    FORCE_SOME = "force-some"
    SET_DEADLINE = "set-deadline"
    KEEP = "keep"
    REOPEN = "reopen"


VERBS = tuple(Verb)


@dataclass(frozen=True)
class HookEvent:
    """An instance waits on a hook. The token is dropped: the id is enough, and is safe to log."""

    instance_id: str
    group: str
    hook: str
    origin: str = ""
    destination: str = ""


@dataclass(frozen=True)
class LaunchEvent:
    """A new instance waits on a launch hook."""

    instance_id: str
    group: str
    hook: str
    destination: str = ""


@dataclass(frozen=True)
class RefreshEvent:
    """A group's instance refresh has changed. How it stands now is read from AWS."""

    group: str


@dataclass(frozen=True)
class SpotWarning:
    """AWS takes the instance two minutes after `issued_at`: Spot, or a capacity reservation."""

    instance_id: str
    issued_at: float | None


@dataclass(frozen=True)
class Tick:
    pass


@dataclass(frozen=True)
class HintsLeft:
    """The gate has left hints in the journal."""


@dataclass(frozen=True)
class Heartbeats:
    """Those that an instance got while it could not be given a record."""

    instance_id: str
    first_at: float
    last_at: float


@dataclass(frozen=True)
class WakeUp:
    """The function's message to itself.

    FIFO queues cannot delay one message, so a wake-up that comes before `due` is passed on.
    """

    due: float = 0.0
    failed_intakes: int = 0  # Above 0, the next pass sweeps again.
    warnings: tuple[SpotWarning, ...] = ()  # No sweep can find these, so they travel along.
    unrecorded: tuple[Heartbeats, ...] = ()  # AWS does not tell when an action began.
    notices: tuple[Notice, ...] = ()  # Those that could not be saved yet.


@dataclass(frozen=True)
class Command:
    """What an operator asks for. It is queued, so that it cannot race a pass."""

    id: str
    verb: Verb
    instance_id: str
    caller: str
    sent_at: float
    seconds: float = 0.0
    queued_at: float | None = field(default=None, compare=False)  # By the queue's clock.
    budgets: bool = False  # With `pods`, what force-some overrules.
    pods: tuple[str, ...] = ()
    at: float | None = None  # For set-deadline. Without it, `seconds` count from now.


@dataclass(frozen=True)
class Ignored:
    reason: str
    instance_id: str | None = None
    matters: bool = False  # A departure may be missed because of it, so users are warned.


Event = (
    HookEvent
    | LaunchEvent
    | RefreshEvent
    | SpotWarning
    | Notice
    | Tick
    | HintsLeft
    | WakeUp
    | Command
    | Ignored
)


def read_events(payload: object, gate_role_id: str | None = None) -> list[Event]:
    """The events in a payload. What cannot be used comes back as Ignored, so this never raises.

    IAM cannot limit what the gate's role sends to the queue, so only hints are taken from it.
    """
    return [event for message in _unwrap(payload, 0) for event in _read(message, gate_role_id)]


def read_hint(body: str) -> Eviction | None:
    """A hint that the gate has left in the journal. None if it is anything else."""
    found = next(iter(read_events(body)), None)
    return found if isinstance(found, Eviction) else None


def batch_size(payload: object) -> int:
    records = payload.get("Records") if isinstance(payload, Mapping) else None
    return len(records) if isinstance(records, list) else 1


def write_wake_up(wake_up: WakeUp) -> str:
    warnings = [
        {
            "instance-id": warning.instance_id,
            "time": warning.issued_at and format_time(warning.issued_at),
        }
        for warning in wake_up.warnings
    ]
    detail: dict[str, object] = {
        "due": wake_up.due,
        "failed-intakes": wake_up.failed_intakes,
        "warnings": warnings,
    }
    if wake_up.unrecorded:
        detail["unrecorded"] = {
            beats.instance_id: [int(beats.first_at), int(beats.last_at)]
            for beats in wake_up.unrecorded
        }
    if wake_up.notices:
        detail["notices"] = [asdict(notice) for notice in wake_up.notices]
    return _own_message(WAKE_UP_TYPE, detail)


def write_command(command: Command) -> str:
    detail: dict[str, object] = {
        "id": command.id,
        "verb": command.verb,
        "instance-id": command.instance_id,
        "caller": command.caller,
        "time": format_time(command.sent_at),
        "seconds": command.seconds,
    }
    more = {"budgets": command.budgets, "pods": command.pods, "at": command.at}
    detail |= {key: value for key, value in more.items() if value}
    return _own_message(COMMAND_TYPE, detail)


def write_eviction(eviction: Eviction) -> str:
    return _own_message(EVICTION_TYPE, asdict(eviction))


def _own_message(kind: str, detail: Fields) -> str:
    detail = {"format": MESSAGE_FORMAT, **detail}
    return json.dumps({"source": "lastcall", "detail-type": kind, "detail": detail})


HINTS_MESSAGE = _own_message(HINTS_TYPE, {})


@dataclass(frozen=True)
class _Message:
    """One that is out of its envelopes."""

    fields: Fields
    queued_at: float | None = None
    sender: str = ""  # The id of the IAM role or user, as SQS tells it.


def _unwrap(value: object, depth: int) -> Iterator[_Message | Ignored]:
    if depth > _MAX_NESTING:
        yield Ignored("too many envelopes inside each other")
    elif isinstance(value, str):
        yield from _decode(value, depth)
    elif not isinstance(value, Mapping):
        yield Ignored("the message is not a JSON object")
    elif "Records" in value:
        records = value["Records"]
        if not isinstance(records, list) or not records:
            yield Ignored("the batch holds no list of records")
            return
        for record in records:
            yield from _unwrap(record, depth + 1)
    elif envelope := next((key for key in ("body", "Sns", "Message") if key in value), None):
        for inner in _unwrap(value[envelope], depth + 1):
            yield _with_attributes(inner, value) if isinstance(inner, _Message) else inner
    else:
        yield _Message(value)


def _with_attributes(message: _Message, record: Fields) -> _Message:
    """Adds what SQS says of the message. The outermost envelope's comes last, and so counts."""
    found = record.get("attributes")
    attributes = found if isinstance(found, Mapping) else {}
    sent = _text(attributes.get("SentTimestamp"))
    queued_at = int(sent) / 1000 if re.fullmatch(r"[0-9]{13}", sent) else None
    sender = _text(attributes.get("SenderId")).partition(":")[0]
    return replace(message, queued_at=queued_at, sender=sender)


def _decode(text: str, depth: int) -> Iterator[_Message | Ignored]:
    if len(text) > MAX_MESSAGE_LENGTH:
        yield Ignored(f"the message is longer than {MAX_MESSAGE_LENGTH} characters")
        return
    try:
        value = json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        yield Ignored(f"the message is not JSON (line {error.lineno}, column {error.colno})")
    except (ValueError, RecursionError):
        yield Ignored("the message is JSON that is too deep or holds too long a number")
    else:
        yield from _unwrap(value, depth + 1)


def _read(message: _Message | Ignored, gate_role_id: str | None) -> Sequence[Event]:
    if isinstance(message, Ignored):
        return [message]
    fields = message.fields
    is_hint = fields.get("detail-type") in (HINTS_TYPE, EVICTION_TYPE)
    if message.sender == gate_role_id and not is_hint:
        return [Ignored("the gate's role sent a message that is no hint", matters=True)]
    if fields.get("detail-type") is None:
        return [_notification(fields)]
    kind, detail = _text(fields["detail-type"]), fields.get("detail")
    if kind == TICK_TYPE:
        return [Tick()]
    reader = _refresh_event if kind.startswith(REFRESH_TYPES) else _READERS.get(kind)
    if reader is None:
        return [Ignored(f"events of type {_quote(kind)} start no drain")]
    if not isinstance(detail, Mapping):
        return [Ignored(f"the {kind[:100]} event has no detail")]
    found = reader(detail, message)
    return found if isinstance(found, Sequence) else [found]


def _refresh_event(detail: Fields, _: _Message) -> Event:
    group = _text(detail.get("AutoScalingGroupName"))[:255]
    return RefreshEvent(group) if group else Ignored("the refresh event names no group")


def _rebalance(detail: Fields, message: _Message) -> Event:
    instance_id = _text(detail.get("instance-id"))
    if not INSTANCE_ID.fullmatch(instance_id):
        return Ignored("the rebalance recommendation has no valid instance-id", matters=True)
    return Rebalance(instance_id, parse_time(message.fields.get("time")))


def _health_event(detail: Fields, message: _Message) -> Sequence[Event]:
    if not notices.is_ec2_maintenance(detail):
        return [Ignored("the Health event is not about scheduled maintenance of EC2")]
    if notices.is_from_elsewhere(detail, message.fields.get("region")):
        return [Ignored("the Health event is a backup copy of another region's")]
    found = notices.read_maintenance(detail, message.fields.get("resources"))
    return found or [Ignored("the Health event names no instance")]


def _reclaimed_capacity(detail: Fields, message: _Message) -> Event:
    """The same two minutes as on Spot, but the event says when they end."""
    ends_at = parse_time(detail.get("instance-termination-time"))
    issued_at = ends_at - SPOT_NOTICE if ends_at else parse_time(message.fields.get("time"))
    return _spot_warning(detail.get("instance-id"), issued_at)


def _notification(message: Fields) -> Event:
    """Reads what a hook sends to SNS or SQS: flat fields, with no EventBridge envelope."""
    if _TEST_NOTIFICATION in (message.get("Event"), message.get("LifecycleTransition")):
        return Ignored("a test notification, which Auto Scaling sends when a hook is created")
    if "LifecycleTransition" in message:
        return _hook_event(message, TERMINATING)
    if "Event" in message:
        return Ignored(f"{_quote(message['Event'])} is a notice, not a lifecycle action")
    return Ignored("the message is not a kind of event that lastcall knows")


def _hook_event(fields: Fields, usual_transition: str) -> Event:
    transition = fields.get("LifecycleTransition", usual_transition)
    if transition not in (TERMINATING, LAUNCHING):
        return Ignored(f"the transition {_quote(transition)} starts no drain")
    instance_id = fields.get("EC2InstanceId")
    if not isinstance(instance_id, str) or not INSTANCE_ID.fullmatch(instance_id):
        return Ignored("the lifecycle action has no valid EC2InstanceId")
    for name in ("AutoScalingGroupName", "LifecycleHookName"):
        if not isinstance(fields.get(name), str) or not 0 < len(fields[name]) <= 255:
            return Ignored(f"the lifecycle action has no valid {name}", instance_id)
    group, hook = fields["AutoScalingGroupName"], fields["LifecycleHookName"]
    destination = _text(fields.get("Destination"))
    if transition == LAUNCHING:
        return LaunchEvent(instance_id, group, hook, destination)
    return HookEvent(instance_id, group, hook, _text(fields.get("Origin")), destination)


def _spot_warning(instance_id: object, issued_at: float | None) -> SpotWarning | Ignored:
    if not isinstance(instance_id, str) or not INSTANCE_ID.fullmatch(instance_id):
        return Ignored("the Spot warning has no valid instance-id")
    return SpotWarning(instance_id, issued_at)


def _wake_up(detail: Fields) -> WakeUp:
    """Skips the fields that cannot be read: an early pass is harmless, and a lost one is not."""
    due, failed, listed = (detail.get(key) for key in ("due", "failed-intakes", "warnings"))
    warnings = [
        _spot_warning(warning.get("instance-id"), parse_time(warning.get("time")))
        for warning in (listed if isinstance(listed, list) else [])
        if isinstance(warning, Mapping)
    ]
    return WakeUp(
        due=due if isinstance(due, float) and math.isfinite(due) else 0.0,
        failed_intakes=max(0, failed) if isinstance(failed, int) else 0,
        warnings=tuple(warning for warning in warnings if isinstance(warning, SpotWarning)),
        unrecorded=tuple(_heartbeats(detail.get("unrecorded"))),
        notices=_notices(detail.get("notices")),
    )


def _notices(listed: object) -> tuple[Notice, ...]:
    if not listed:
        return ()
    # Imported here, because `lastcall --help` loads this module.
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(tuple[Notice, ...]).validate_python(listed)
    except ValidationError:
        return ()


def _eviction(detail: Fields, _: _Message) -> Event:
    found = _notices([detail])
    is_sound = found and isinstance(found[0], Eviction) and math.isfinite(found[0].asked_at)
    return found[0] if is_sound else Ignored("the gate's message cannot be read")


def _heartbeats(listed: object) -> Iterator[Heartbeats]:
    for instance_id, times in listed.items() if isinstance(listed, Mapping) else ():
        match times:
            case [int(first), int(last)] if 0 < first <= last < 1e11:
                yield Heartbeats(instance_id, first, last)


def _command(detail: Fields, message: _Message) -> Event:
    key, verb, instance_id, caller = (
        _text(detail.get(name))[:300] for name in ("id", "verb", "instance-id", "caller")
    )
    sent_at, seconds = parse_time(detail.get("time")), detail.get("seconds", 0)
    if detail.get("format") != MESSAGE_FORMAT or verb not in VERBS:
        return Ignored("this release does not know the command's format or verb")
    if not (key and caller and sent_at and INSTANCE_ID.fullmatch(instance_id)):
        return Ignored("the command lacks a valid id, caller, time or instance-id")
    if not isinstance(seconds, int | float) or not 0 <= seconds < 1e15:
        return Ignored("the command's seconds are not a duration", instance_id)
    pods, at = detail.get("pods", []), detail.get("at")
    if not isinstance(pods, list) or not (at is None or isinstance(at, int | float)):
        return Ignored("the command's pods or time cannot be read", instance_id)
    command = Command(key, Verb(verb), instance_id, caller, sent_at, seconds, message.queued_at)
    return replace(command, budgets=detail.get("budgets") is True, pods=(*map(_text, pods),), at=at)


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _quote(value: object) -> str:
    return repr(_text(value)[:100])


_READERS: dict[str, Callable[[Fields, _Message], Event | Sequence[Event]]] = {
    HOOK_TYPE: lambda detail, _: _hook_event(detail, TERMINATING),
    LAUNCH_TYPE: lambda detail, _: _hook_event(detail, LAUNCHING),
    SPOT_TYPE: lambda detail, message: _spot_warning(
        detail.get("instance-id"), parse_time(message.fields.get("time"))
    ),
    RECLAIM_TYPE: _reclaimed_capacity,
    REBALANCE_TYPE: _rebalance,
    HEALTH_TYPE: _health_event,
    WAKE_UP_TYPE: lambda detail, _: _wake_up(detail),
    COMMAND_TYPE: _command,
    EVICTION_TYPE: _eviction,
    HINTS_TYPE: lambda *_: HintsLeft(),
}
