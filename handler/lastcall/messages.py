"""Reads the function's input into events, whatever its envelopes, and writes lastcall's messages.

docs/formats.md gives the format of the messages that lastcall queues.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lastcall.clock import format_time_or_none, parse_time
from lastcall.events import (
    LAUNCHING,
    SPOT_NOTICE,
    TERMINATING,
    Command,
    Event,
    Eviction,
    HintsLeft,
    HookEvent,
    Ignored,
    LaunchEvent,
    Maintenance,
    Rebalance,
    RefreshEvent,
    SpotWarning,
    Tick,
    WakeUp,
)
from lastcall.text import as_object
from lastcall.type_aliases import Json

MAX_MESSAGE_LENGTH = 2**21  # SQS allows half of that.

_OWN_TYPES: dict[type, str] = {
    WakeUp: "lastcall Wake-up",
    Command: "lastcall Command",
    Eviction: "lastcall Eviction",
    HintsLeft: "lastcall Hints",
}
_FORMAT = 1
_MAX_NESTING = 8


def write_message(event: WakeUp | Command | Eviction | HintsLeft) -> str:
    """The body of a queue message, or of a hint in the journal, for one of lastcall's events."""
    kind: type = type(event)
    detail = _adapter(kind).dump_python(event, mode="json", by_alias=True, warnings=False)
    message = {"source": "lastcall", "detail-type": _OWN_TYPES[kind]}
    return json.dumps({**message, "detail": {"format": _FORMAT, **detail}})


def read_events(payload: object, gate_role_id: str | None = None) -> list[Event]:
    """The events in an invocation's payload. It never raises: a bad message becomes `Ignored`.

    IAM cannot limit what the gate's role sends to the queue, so only hints are accepted from it.
    """
    events: list[Event] = []
    for message, envelope in unwrap(payload, 0, {}):
        attributes = as_object(envelope.get("attributes"))
        if isinstance(message, str):
            events.append(Ignored(message))
            continue
        sender = str(attributes.get("SenderId")).partition(":")[0]
        for event in _read(message, str(attributes.get("SentTimestamp"))):
            if sender == gate_role_id and not isinstance(event, HintsLeft | Eviction):
                event = Ignored("the gate's role sent a message that is not a hint", matters=True)
            events.append(event)
    return events


def unwrap(value: object, depth: int, outermost: Json) -> Iterator[tuple[Json | str, Json]]:
    """Yields each message, or why it cannot be read, with the outermost envelope around it.

    Only the outermost envelope is known to come from SQS, so only its attributes are trusted.
    """
    if depth > _MAX_NESTING:
        yield "the message is nested in too many SNS or SQS envelopes", outermost
    elif isinstance(value, str) and len(value) > MAX_MESSAGE_LENGTH:
        yield f"the message is longer than {MAX_MESSAGE_LENGTH} characters", outermost
    elif isinstance(value, str):
        try:
            decoded = json.loads(value.removeprefix("\ufeff"))
        except RecursionError:
            yield "the message's JSON is nested too deeply", outermost
        except ValueError as error:
            yield f"the message is not JSON ({error})", outermost
        else:
            yield from unwrap(decoded, depth + 1, outermost)
    elif not isinstance(value, dict):
        yield "the message is not a JSON object", outermost
    elif records := _list(value.get("Records")):
        for record in records:
            yield from unwrap(record, depth + 1, outermost)
    elif key := next((key for key in ("body", "Sns", "Message") if key in value), None):
        yield from unwrap(value[key], depth + 1, outermost or value)
    else:
        yield value, outermost


def _read(message: Json, sent_timestamp: str) -> Sequence[Event]:
    """The events in one message. Only an AWS Health event can hold several."""
    kind = message.get("detail-type")
    detail = message.get("detail")
    if kind is None:
        return [_notification(message)]
    if kind == "Scheduled Event":
        return [Tick()]
    if not isinstance(detail, dict):
        return [Ignored(f"the event of type {kind!r:.100} has no detail")]
    if kind == "AWS Health Event":
        return _health_event(message, detail)
    return [_event(str(kind), detail, parse_time(message.get("time")), sent_timestamp)]


def _event(kind: str, detail: Json, time: float | None, sent_timestamp: str) -> Event:
    """Reads the detail of an EventBridge event, or of one of lastcall's own messages."""
    instance = {"instance_id": detail.get("instance-id"), "issued_at": time}
    match kind:
        case "EC2 Instance-terminate Lifecycle Action":
            return _lifecycle_action(detail, TERMINATING)
        case "EC2 Instance-launch Lifecycle Action":
            return _lifecycle_action(detail, LAUNCHING)
        case "EC2 Spot Instance Interruption Warning":
            return _spot_warning(detail, time)
        case "EC2 Capacity Reservation Instance Interruption Warning":
            ends_at = parse_time(detail.get("instance-termination-time"))
            return _spot_warning(detail, ends_at - SPOT_NOTICE if ends_at else time)
        case "EC2 Instance Rebalance Recommendation":
            return _validate(Rebalance, instance, "rebalance recommendation", matters=True)
        case "lastcall Wake-up":
            return _validate(WakeUp, detail, "wake-up")
        case "lastcall Command" if detail.get("format") != _FORMAT:
            return Ignored("this release does not know the command's format")
        case "lastcall Command":
            is_time = re.fullmatch("[0-9]{13}", sent_timestamp)
            queued_at = int(sent_timestamp) / 1000 if is_time else None
            return _validate(Command, {**detail, "queued_at": queued_at}, "command")
        case "lastcall Eviction":
            return _validate(Eviction, detail, "gate's message")
        case "lastcall Hints":
            return HintsLeft()
    if kind.startswith("EC2 Auto Scaling Instance Refresh "):
        return _validate(RefreshEvent, detail, "instance refresh event")
    return Ignored(f"events of type {kind!r:.100} start no drain")


def _notification(message: Json) -> Event:
    """Reads what a lifecycle hook sends to SNS or SQS: flat fields, with no EventBridge wrapper."""
    event = message.get("Event")
    if "autoscaling:TEST_NOTIFICATION" in (event, message.get("LifecycleTransition")):
        return Ignored("a test notification, which Auto Scaling sends when a hook is created")
    if "LifecycleTransition" in message:
        return _lifecycle_action(message, TERMINATING)
    if event:
        return Ignored(f"{event!r:.100} is a notice, not a lifecycle action")
    return Ignored("the message is not a kind of event that lastcall knows")


def _lifecycle_action(fields: Json, usual_transition: str) -> Event:
    transition = fields.get("LifecycleTransition", usual_transition)
    if transition not in (TERMINATING, LAUNCHING):
        return Ignored(f"the transition {transition!r:.100} starts no drain")
    kind = HookEvent if transition == TERMINATING else LaunchEvent
    return _validate(kind, fields, "lifecycle action")


def _spot_warning(detail: Json, issued_at: float | None) -> Event:
    fields = {**detail, "time": format_time_or_none(issued_at)}
    return _validate(SpotWarning, fields, "Spot warning")


def _health_event(message: Json, detail: Json) -> Sequence[Event]:
    """One `Maintenance` for each instance that the event names, by its id or its ARN."""
    region = message.get("region")
    if detail.get("service") != "EC2" or detail.get("eventTypeCategory") != "scheduledChange":
        return [Ignored("the Health event is not about scheduled maintenance of EC2")]
    # us-west-2 and us-east-1 also get copies of the other regions' events.
    is_backup = str(detail.get("backupEvent")).lower() == "true"
    if is_backup or (region and detail.get("eventRegion", region) != region):
        return [Ignored("the Health event is a backup copy of another region's event")]
    entities = map(as_object, _list(detail.get("affectedEntities")))
    names = [entity.get("entityValue") for entity in entities] or _list(message.get("resources"))
    notices = [
        Maintenance(match[1], str(detail.get("eventArn"))[:300])
        for name in names
        if (match := re.fullmatch(r"(?:.*:instance/)?(i-[0-9a-zA-Z]{1,32})", str(name)))
    ]
    return notices or [Ignored("the Health event names no instance")]


def _validate(kind: type, fields: Json, title: str, *, matters: bool = False) -> Event:
    """An event of this kind, or an `Ignored` that names the first bad key."""
    try:
        event: Event = _adapter(kind).validate_python(fields)
    except ValidationError as error:
        return Ignored(f"the {title} has no valid {error.errors()[0]['loc'][0]}", matters)
    return event


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
