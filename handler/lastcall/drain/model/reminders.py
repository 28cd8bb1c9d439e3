"""The journal's items other than drains. Each expires, and has a key within its kind.

As in `record.py`, new fields need defaults, and a default must never change.
"""

from collections.abc import Mapping
from typing import ClassVar

from lastcall.drain.model.record import Ask, Membership
from lastcall.drain.model.words import Stored

_TOGETHER = 50.0


class Reminder(Stored):
    """A journal item that is not a drain, and that passes keep until it expires."""

    KIND: ClassVar[str]

    key: str
    expires_at: float


class Recorded(Reminder):
    """Notes that an instance's departure is in the history already, in case its hook still fires.

    The key is the instance's id.
    """

    KIND = "recorded"

    started_at: float
    observed: bool = False
    by_autoscaler: bool = False
    hook_came: bool = False
    leaves_by: float = 0.0  # After that, it has left only if EC2 says so.
    # Of the evictions that observe mode has seen. Pods are keyed by the start of their UID.
    node: str = ""
    marked_at: float | None = None  # When their evictor cordoned or tainted the Node.
    evicted: list[str] = []
    refused: list[str] = []


class Outage(Reminder):
    """Notes a finished drain that left a Service with no pod, so that the outage can be timed.

    The key is the instance's id.
    """

    KIND = "outage"

    started_at: float


class Parked(Reminder):
    """A Node that keeps lastcall's marks while its instance is away. Keyed by instance id.

    The instance is in a warm pool, or is getting a new root volume.
    """

    KIND = "parked"

    instance_id: str
    node: str
    parked_at: float
    # The load balancers that lastcall took the instance out of.
    balancers: dict[str, Membership] = {}


class Leftover(Reminder):
    """Notes a Node whose drain is over, but whose pods may still be out of their ReplicaSets.

    The key is the instance's id.
    """

    KIND = "leftover"

    instance_id: str
    node: str
    released_at: float


class Scheduled(Reminder):
    """A maintenance event that EC2 has scheduled for an instance, kept while EC2 lists it."""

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
    """The old nodes of an instance refresh, which lastcall taints to keep new pods off them.

    The key is the name of the Auto Scaling group.
    """

    KIND = "steering"

    refresh: str = ""
    nodes: dict[str, str] = {}  # That may have our taint, by instance id.
    tainted: list[str] = []  # Instances whose Node is known to have it.
    renewed: list[str] = []  # Instances that got a new root volume.
    unfinished: bool = False


class Launch(Reminder):
    """A new instance that lastcall's launch hook holds until its Node is ready.

    The key is the instance's id.
    """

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


class BadInput(Reminder):
    """A warning about an event or setting that could not be used. `lastcall status` shows it."""

    KIND = "caution"

    at: float
    text: str


class Interruption(Reminder):
    """A two-minute Spot warning for an instance in no Auto Scaling group. Keyed by instance id.

    Karpenter's evictions follow the warning, and the gate must not hold them for longer.
    """

    KIND = "interruption"


class GateLease(Reminder):
    """Tells the gate until when the main function is known to run. Each minute renews it."""

    KIND = "pulse"
    KEY: ClassVar[str] = "gate"

    until: float
    modes: dict[str, str] = {}  # By instance id, if not the stack's.
    # A hundred cold starts that all asked EKS for these would be throttled.
    endpoint: str = ""
    ca_bundle: str = ""


class NodeHolds(Reminder):
    """Tells the gate which evictions to refuse on one node, and until when.

    The key is the instance's id.
    """

    KIND = "terms"

    until: float  # From then on, it lets everything through.
    is_lease: bool = False  # A pass should have renewed it by then.
    asks: dict[str, Ask] = {}
    let_through: list[str] = []
    holds_node: bool = True
    node_until: float | None = None
    awaited: dict[str, str] = {}  # By pod, and under "" for the node.


class RefusedAsk(Reminder):
    """An eviction that the gate refused on a cordoned node. Keyed by the pod and the user."""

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
        """Whether this request came together with other requests that the same user keeps retrying.

        A late second try then counts as a retry too, because a busy API server turns many tries
        away.
        """
        return any(
            ask.user == self.user and ask.is_retried and abs(ask.first_at - self.at) <= _TOGETHER
            for ask in asks.values()
        )

    def lets_through(self, uid: str, cordoned_at: float | None) -> bool:
        """Whether to allow the user's next try to evict this pod, while the same cordon lasts."""
        return self.passes and (self.uid, self.cordoned_at) == (uid, cordoned_at)


KINDS: dict[str, type[Reminder]] = {kind.KIND: kind for kind in Reminder.__subclasses__()}
