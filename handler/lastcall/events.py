"""Reads what the function is invoked with, whatever its envelope, into typed events."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from lastcall import notices
from lastcall.clock import format_time, parse_time
from lastcall.notices import INSTANCE_ID, Notice, Rebalance

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
HOOK_TYPE = "EC2 Instance-terminate Lifecycle Action"
LAUNCH_TYPE = "EC2 Instance-launch Lifecycle Action"
REFRESH_TYPES = "EC2 Auto Scaling Instance Refresh "  # Then Started, Cancelled and so on.
HEALTH_TYPE = "AWS Health Event"
REBALANCE_TYPE = "EC2 Instance Rebalance Recommendation"
SPOT_TYPE = "EC2 Spot Instance Interruption Warning"
TICK_TYPE = "Scheduled Event"
WAKE_UP_TYPE = "lastcall Wake-up"
COMMAND_TYPE = "lastcall Command"

MESSAGE_FORMAT = 1
MAX_MESSAGE_LENGTH = 2 * 1024 * 1024  # SQS allows 1 MiB.
_MAX_NESTING = 8
_TEST_NOTIFICATION = "autoscaling:TEST_NOTIFICATION"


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
    instance_id: str
    issued_at: float | None


@dataclass(frozen=True)
class Tick:
    pass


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
    | WakeUp
    | Command
    | Ignored
)


def read_events(payload: object, *, all_kinds: bool = False) -> list[Event]:
    """Never raises: what cannot be used comes back as Ignored, beside the rest.

    Without `all_kinds`, so do launches, refreshes and notices.
    """
    return [event for message in _unwrap(payload, 0) for event in _read(message, all_kinds)]


def batch_size(payload: object) -> int:
    records = payload.get("Records") if isinstance(payload, Mapping) else None
    return len(records) if isinstance(records, list) else 1


def write_wake_up(wake_up: WakeUp) -> str:
    warnings = [
        {"instance-id": each.instance_id, "time": each.issued_at and format_time(each.issued_at)}
        for each in wake_up.warnings
    ]
    detail: dict[str, object] = {
        "format": MESSAGE_FORMAT,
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
    return json.dumps({"source": "lastcall", "detail-type": WAKE_UP_TYPE, "detail": detail})


def write_command(command: Command) -> str:
    detail: dict[str, object] = {
        "format": MESSAGE_FORMAT,
        "id": command.id,
        "verb": command.verb,
        "instance-id": command.instance_id,
        "caller": command.caller,
        "time": format_time(command.sent_at),
        "seconds": command.seconds,
    }
    more = {"budgets": command.budgets, "pods": command.pods, "at": command.at}
    detail |= {key: value for key, value in more.items() if value}
    return json.dumps({"source": "lastcall", "detail-type": COMMAND_TYPE, "detail": detail})


@dataclass(frozen=True)
class _Message:
    """One that is out of its envelopes."""

    fields: Mapping[str, Any]
    queued_at: float | None = None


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
            yield _with_queue_time(inner, value) if isinstance(inner, _Message) else inner
    else:
        yield _Message(value)


def _with_queue_time(message: _Message, record: Mapping[str, Any]) -> _Message:
    attributes = record.get("attributes")
    sent = _text(attributes.get("SentTimestamp")) if isinstance(attributes, Mapping) else ""
    queued_at = int(sent) / 1000 if re.fullmatch(r"[0-9]{13}", sent) else None
    return replace(message, queued_at=queued_at)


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


def _read(message: _Message | Ignored, all_kinds: bool) -> list[Event]:
    if isinstance(message, Ignored):
        return [message]
    if all_kinds and (events := _other_kinds(message.fields)):
        return events
    event = _event(message.fields)
    return [replace(event, queued_at=message.queued_at) if isinstance(event, Command) else event]


def _other_kinds(message: Mapping[str, Any]) -> list[Event]:
    """A launch, a refresh or a notice. Empty for anything else."""
    kind, detail = _text(message.get("detail-type")), message.get("detail")
    if not kind and message.get("LifecycleTransition") == LAUNCHING:
        return [_launch_event(message)]
    if not isinstance(detail, Mapping):
        return []
    if kind == LAUNCH_TYPE:
        return [_launch_event(detail)]
    if kind.startswith(REFRESH_TYPES):
        group = _text(detail.get("AutoScalingGroupName"))[:255]
        return [RefreshEvent(group) if group else Ignored("the refresh event names no group")]
    if kind == REBALANCE_TYPE:
        instance_id = _text(detail.get("instance-id"))
        if not INSTANCE_ID.fullmatch(instance_id):
            return [Ignored("the rebalance recommendation has no valid instance-id", matters=True)]
        return [Rebalance(instance_id, parse_time(message.get("time")))]
    if kind != HEALTH_TYPE or not notices.is_ec2_maintenance(detail):
        return []
    try:
        return [*notices.read_maintenance(detail, message.get("resources"))]
    except notices.BadNoticeError as error:
        return [Ignored(str(error), error.instance_id, matters=True)]


def _launch_event(fields: Mapping[str, Any]) -> Event:
    event = _hook_event({**fields, "LifecycleTransition": TERMINATING})
    if isinstance(event, HookEvent):
        return LaunchEvent(event.instance_id, event.group, event.hook, event.destination)
    return event


def _event(message: Mapping[str, Any]) -> Event:
    kind = message.get("detail-type")
    if kind is None:
        return _notification(message)
    if kind == TICK_TYPE:
        return Tick()
    if kind not in (HOOK_TYPE, SPOT_TYPE, WAKE_UP_TYPE, COMMAND_TYPE):
        return Ignored(f"events of type {_quote(kind)} start no drain")
    detail = message.get("detail")
    if not isinstance(detail, Mapping):
        return Ignored(f"the {kind} event has no detail")
    if kind == HOOK_TYPE:
        return _hook_event({"LifecycleTransition": TERMINATING, **detail})
    if kind == SPOT_TYPE:
        return _spot_warning(detail.get("instance-id"), message.get("time"))
    return _command(detail) if kind == COMMAND_TYPE else _wake_up(detail)


def _notification(message: Mapping[str, Any]) -> Event:
    """A hook that targets SNS or SQS sends its fields flat, with no EventBridge envelope."""
    if _TEST_NOTIFICATION in (message.get("Event"), message.get("LifecycleTransition")):
        return Ignored("a test notification, which Auto Scaling sends when a hook is created")
    if "LifecycleTransition" in message:
        return _hook_event(message)
    if "Event" in message:
        return Ignored(f"{_quote(message['Event'])} is a notice, not a lifecycle action")
    return Ignored("the message is not a kind of event that lastcall knows")


def _hook_event(fields: Mapping[str, Any]) -> Event:
    if fields["LifecycleTransition"] != TERMINATING:
        return Ignored(f"the transition {_quote(fields['LifecycleTransition'])} starts no drain")
    instance_id = fields.get("EC2InstanceId")
    if not isinstance(instance_id, str) or not INSTANCE_ID.fullmatch(instance_id):
        return Ignored("the lifecycle action has no valid EC2InstanceId")
    for name in ("AutoScalingGroupName", "LifecycleHookName"):
        if not isinstance(fields.get(name), str) or not 0 < len(fields[name]) <= 255:
            return Ignored(f"the lifecycle action has no valid {name}", instance_id)
    return HookEvent(
        instance_id,
        group=fields["AutoScalingGroupName"],
        hook=fields["LifecycleHookName"],
        origin=_text(fields.get("Origin")),
        destination=_text(fields.get("Destination")),
    )


def _spot_warning(instance_id: object, time: object) -> SpotWarning | Ignored:
    if not isinstance(instance_id, str) or not INSTANCE_ID.fullmatch(instance_id):
        return Ignored("the Spot warning has no valid instance-id")
    return SpotWarning(instance_id, parse_time(time))


def _wake_up(detail: Mapping[str, Any]) -> WakeUp:
    """Skips the fields that cannot be read: an early pass is harmless, and a lost one is not."""
    due, failed, listed = (detail.get(key) for key in ("due", "failed-intakes", "warnings"))
    warnings = [
        _spot_warning(each.get("instance-id"), each.get("time"))
        for each in (listed if isinstance(listed, list) else [])
        if isinstance(each, Mapping)
    ]
    return WakeUp(
        due=due if isinstance(due, float) and math.isfinite(due) else 0.0,
        failed_intakes=max(0, failed) if isinstance(failed, int) else 0,
        warnings=tuple(each for each in warnings if isinstance(each, SpotWarning)),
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


def _heartbeats(listed: object) -> Iterator[Heartbeats]:
    for instance_id, times in listed.items() if isinstance(listed, Mapping) else ():
        match times:
            case [int(first), int(last)] if 0 < first <= last < 1e11:
                yield Heartbeats(instance_id, first, last)


def _command(detail: Mapping[str, Any]) -> Event:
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
    command = Command(key, Verb(verb), instance_id, caller, sent_at, seconds)
    return replace(command, budgets=detail.get("budgets") is True, pods=(*map(_text, pods),), at=at)


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _quote(value: object) -> str:
    return repr(_text(value)[:100])
