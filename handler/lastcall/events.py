"""The events that the function works on, as typed values. `messages.py` reads and writes them.

AWS sends some of them. The function, the gate and the `lastcall` command queue the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    OnErrorOmit,
    PlainSerializer,
    ValidationError,
    WrapValidator,
    with_config,
)
from pydantic_core import PydanticUseDefault

from lastcall.clock import format_time_or_none, parse_time
from lastcall.type_aliases import T
from lastcall.verbs import Verb

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
SPOT_NOTICE = 120.0


def _default_if_invalid(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


InstanceId = Annotated[str, Field(pattern=r"^i-[0-9a-zA-Z]{1,32}$")]
_Name = Annotated[str, Field(min_length=1, max_length=255)]
_ShortText = Annotated[str, Field(min_length=1), AfterValidator(lambda text: text[:300])]
# In a message, such a time is written in RFC 3339.
_Time = Annotated[T, BeforeValidator(parse_time), PlainSerializer(format_time_or_none)]
_WholeSeconds = Annotated[float, Field(gt=0, lt=1e11), PlainSerializer(int)]
# A field that the event can do without, so a bad value must not cost the whole event.
_Dispensable = Annotated[T, WrapValidator(_default_if_invalid)]


def _keys(**keys: str) -> Callable[[type[T]], type[T]]:
    """A class decorator that names the fields whose keys in a message differ from their names."""
    return with_config(
        ConfigDict(alias_generator=lambda name: keys.get(name, name), allow_inf_nan=False)
    )


@_keys(
    instance_id="EC2InstanceId",
    group="AutoScalingGroupName",
    hook="LifecycleHookName",
    origin="Origin",
    destination="Destination",
)
@dataclass(frozen=True)
class _LifecycleAction:
    """The action's token is left out, because the instance's id is enough and is safe to log."""

    instance_id: InstanceId
    group: _Name
    hook: _Name
    origin: _Dispensable[str] = ""
    destination: _Dispensable[str] = ""


@dataclass(frozen=True)
class HookEvent(_LifecycleAction):
    """An instance waits on a termination hook."""


@dataclass(frozen=True)
class LaunchEvent(_LifecycleAction):
    """A new instance waits on a launch hook."""


@_keys(group="AutoScalingGroupName")
@dataclass(frozen=True)
class RefreshEvent:
    """An Auto Scaling group's instance refresh has changed. Its state is then read from AWS."""

    group: _Name


@_keys(instance_id="instance-id", issued_at="time")
@dataclass(frozen=True)
class SpotWarning:
    """AWS takes the instance two minutes after `issued_at`: Spot, or a capacity reservation."""

    instance_id: InstanceId
    issued_at: _Time[float | None] = None


@dataclass(frozen=True)
class Maintenance:
    """An AWS Health event announces maintenance for the instance.

    Health events come twice, late or never. So lastcall only takes one as a reason to ask EC2
    what is scheduled.
    """

    instance_id: str
    event: str  # The Health event's ARN. In a wake-up, this key tells the notice from a Rebalance.


@dataclass(frozen=True)
class Rebalance:
    """EC2 recommends moving off a Spot instance, because an interruption has become likely."""

    instance_id: InstanceId
    issued_at: float | None = None


@dataclass(frozen=True)
class Eviction:
    """The gate's report that someone wants to evict a pod or, if `pod` is empty, delete the Node.

    Anyone with the gate's secret can cause a report. So a pass takes it only as a hint to read the
    Node and its pods.
    """

    instance_id: str
    node: str
    user: str
    asked_at: FiniteFloat
    pod: str = ""  # As namespace/name.
    pod_uid: str = ""
    let_through: bool = False  # The gate allowed the request.
    observed_pod: str = ""  # In observe mode: the `Pod` as JSON, because the pod will soon be gone.
    is_owed: bool = False  # The gate made it a dry run, so the evictor waits for the pod to go.
    came_late: bool = False  # The pod was stopping or gone already, and nobody had evicted it.
    names_uid: bool = False  # The request has a UID, so no retry can hit a new pod of that name.
    grace: int | None = None  # In seconds, if the evictor gave a grace period.

    @property
    def was_refused(self) -> bool:
        return not (self.let_through or self.is_owed)


# The events that come ahead of a departure.
Notice = Maintenance | Rebalance | Eviction


@dataclass(frozen=True)
class Tick:
    """The scheduled event that EventBridge sends each minute."""


@dataclass(frozen=True)
class HintsLeft:
    """The gate has stored new `Eviction` hints in the journal."""


class Heartbeats(NamedTuple):
    """The first and last heartbeat sent for an instance that has no journal record yet."""

    first_at: _WholeSeconds
    last_at: _WholeSeconds


@_keys(failed_intakes="failed-intakes")
@dataclass(frozen=True)
class WakeUp:
    """The message with which the function starts its own next pass.

    FIFO queues cannot delay one message, so a wake-up that comes before `due` is sent again.
    A wake-up also carries what could not be saved in the journal and cannot be read from AWS again.
    """

    due: _Dispensable[float] = 0.0
    failed_intakes: _Dispensable[NonNegativeInt] = 0  # Above 0, the next pass lists the groups.
    warnings: _Dispensable[tuple[OnErrorOmit[SpotWarning], ...]] = ()
    unrecorded: _Dispensable[dict[str, OnErrorOmit[Heartbeats]]] = field(default_factory=dict)
    notices: _Dispensable[tuple[Notice, ...]] = ()


@_keys(instance_id="instance-id", sent_at="time")
@dataclass(frozen=True)
class Command:
    """An operator's order for one drain. It goes through the queue, so it cannot race a pass."""

    id: _ShortText
    verb: Verb
    instance_id: InstanceId
    caller: _ShortText
    sent_at: _Time[float]
    seconds: Annotated[float, Field(ge=0, lt=1e15)] = 0.0
    # By the queue's clock.
    queued_at: Annotated[float | None, Field(exclude=True)] = field(default=None, compare=False)
    budgets: bool = False  # With `pods`, what force-some overrules.
    pods: tuple[str, ...] = ()
    at: float | None = None  # For set-deadline. Without a time, `seconds` count from now.


@dataclass(frozen=True)
class Ignored:
    """A message that starts no work, with the reason for the log."""

    reason: str
    matters: bool = False  # A departure may be missed because of the message, so users are warned.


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


class Batch:
    """The events of one invocation, together with the events that its wake-ups carry."""

    def __init__(self, events: Sequence[Event]) -> None:
        wake_ups = [event for event in events if isinstance(event, WakeUp)]
        carried = [event for up in wake_ups for event in (*up.warnings, *up.notices)]
        self._events = [*carried, *events]
        self.is_tick = Tick() in events
        self.has_only_wake_ups = len(wake_ups) == len(events)
        self.due = min((wake_up.due for wake_up in wake_ups), default=0.0)
        self.failed_intakes = max((wake_up.failed_intakes for wake_up in wake_ups), default=0)
        self.notices = tuple(event for event in self._events if isinstance(event, Notice))

    def of(self, kind: type[T]) -> tuple[T, ...]:
        return tuple(event for event in self._events if isinstance(event, kind))
