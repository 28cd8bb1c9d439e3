"""What the journal keeps beside the drains. The rules of `record.py` hold for these too."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from lastcall.drain.model.record import Ask
from lastcall.drain.model.stored import Stored

_TOGETHER = 50.0


class Reminder(Stored):
    KIND: ClassVar[str]

    key: str
    expires_at: float


class Recorded(Reminder):
    """A departure that is in the history, although its hook may still come. By instance id."""

    KIND = "recorded"

    started_at: float
    observed: bool = False
    by_autoscaler: bool = False
    hook_came: bool = False
    leaves_by: float = 0.0  # After that, it has left only if EC2 says so.
    # Of the evictions that observe mode has seen. Pods are keyed by the start of their UID.
    node: str = ""
    marked_at: float | None = None  # When their evictor cordoned or tainted the Node.
    evicted: list[str] = Field(default_factory=list)
    refused: list[str] = Field(default_factory=list)


class Outage(Reminder):
    """A drain in the history that has left a Service with no pod. By instance id."""

    KIND = "outage"

    started_at: float


class Scheduled(Reminder):
    """Maintenance that EC2 lists. It is kept for as long as EC2 does."""

    KIND = "scheduled"

    instance_id: str
    event: str
    code: str
    starts_at: float | None = None
    ends_at: float | None = None
    begun: bool = False  # Its drain has been opened.
    observed: bool = False
    dismissed: bool = False  # By its reboot, or by `lastcall reopen`.


class Steering(Reminder):
    """A group's instance refresh, from whose old nodes pods are kept. By group name."""

    KIND = "steering"

    refresh: str = ""
    nodes: dict[str, str] = Field(default_factory=dict)  # That may have our taint, by instance id.
    tainted: list[str] = Field(default_factory=list)  # Instances whose Node is known to have it.
    renewed: list[str] = Field(default_factory=list)  # Instances that got a new root volume.
    unfinished: bool = False


class Launch(Reminder):
    """A new instance that our launch hook holds. By instance id."""

    KIND = "launch"

    group: str
    started_at: float
    heartbeat_at: float
    waiting_for: str = "a first look"
    dns_name: str | None = None
    looked_at: float | None = None
    absent_since: float | None = None  # Each look since then has shown that no Node has come.
    ready_since: float | None = None
    failing_since: float | None = None


class Caution(Reminder):
    """Input that could not be used. `lastcall status` shows it."""

    KIND = "caution"

    at: float
    text: str


class Interruption(Reminder):
    """A two-minute warning for an instance in no group, until it ends. By instance id.

    Karpenter's evictions follow, and must not be held for longer.
    """

    KIND = "interruption"


class Pulse(Reminder):
    """Tells the gate that passes run. There is one, and each tick renews it."""

    KIND = "pulse"
    KEY: ClassVar[str] = "gate"

    until: float
    modes: dict[str, str] = Field(default_factory=dict)  # By instance id, if not the stack's.
    # A hundred cold starts that all asked EKS for these would be throttled.
    endpoint: str = ""
    ca_bundle: str = ""


class Terms(Reminder):
    """What the gate is to do about one node. By instance id."""

    KIND = "terms"

    until: float  # From then on, it lets everything through.
    is_lease: bool = False  # A pass should have renewed it by then.
    asks: dict[str, Ask] = Field(default_factory=dict)
    let_through: list[str] = Field(default_factory=list)
    holds_node: bool = True
    node_until: float | None = None
    awaited: dict[str, str] = Field(default_factory=dict)  # By pod, and under "" for the node.


class Asked(Reminder):
    """A pod's eviction that was refused under a cordon, by the pod's name and the user's."""

    KIND = "asked"

    instance_id: str
    uid: str
    user: str
    at: float = 0.0  # Of an ask that has not been tried again. 0 once a drain has taken it over.
    cordoned_at: float | None = None  # Under a later cordon, the ask does not count.
    passes_from: float | None = None  # If no retry has come by then, the user's next try passes.
    passes: bool = False

    @staticmethod
    def key_for(pod: str, user: str) -> str:
        return f"{pod} {user}"

    def is_part_of(self, asks: Mapping[str, Ask]) -> bool:
        """Whether it came with other asks of its user, which are retried.

        A late try is then a retry too, as a busy API server turns many tries away.
        """
        return any(
            ask.user == self.user and ask.is_retried and abs(ask.first_at - self.at) <= _TOGETHER
            for ask in asks.values()
        )

    def lets_through(self, uid: str, cordoned_at: float | None) -> bool:
        return self.passes and (self.uid, self.cordoned_at) == (uid, cordoned_at)


KINDS: dict[str, type[Reminder]] = {kind.KIND: kind for kind in Reminder.__subclasses__()}
