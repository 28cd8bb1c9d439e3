"""What lives as long as a Lambda environment does: clients, rate limits and caches."""

from dataclasses import dataclass, field

from lastcall.aws import eks
from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.balancers import Balancers
from lastcall.aws.breaker import Breaker
from lastcall.aws.journal import Journal
from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.connection import Connection
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Balancer, Reading
from lastcall.drain.model.record import Drain, Entry
from lastcall.errors import ApiError, ClusterGoneError
from lastcall.events import Heartbeats
from lastcall.kube.client import Kube, load_library
from lastcall.reconcile.runtime.lookups import Lookups
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall.settings import Settings

_SERVICES_OF_A_DRAIN = ("ec2", "eks", "elb", "elbv2", "events", "sqs")


@dataclass
class Pace:
    """When a drain was last worked on, and when it is next due."""

    next_look: float = 0.0
    next_reading: float = 0.0  # Of its balancers.
    advanced_at: float = 0.0
    described_at: float = 0.0
    was_chosen: bool = False  # By any pass, whether or not that got to its stages.
    is_starved: bool = False  # Its record says that passes keep missing it.
    is_deregistering: bool = False  # The rate limit has kept some calls back.
    is_unsaved: bool = False  # It has progress with its balancers that can wait a moment.


@dataclass
class Known:
    """An open drain as this environment last had it. It is used while `body` is what is stored."""

    drain: Drain
    body: str
    logged: int  # How many lines of its timeline.
    saved_balancers: frozenset[str] = frozenset()
    saved_at: float = 0.0
    pace: Pace = field(default_factory=Pace)
    status: Entry | None = None  # The last Event that told the Node what holds it.


class Runtime:
    """Clients and caches. None is needed for a correct result, so a cold start loses only speed."""

    def __init__(self, settings: Settings, aws: Aws, clock: Clock) -> None:
        self.settings = settings
        self.aws = aws
        self.clock = clock
        self.log = Telemetry(settings.cluster_name)
        self.journal = Journal(aws, settings)
        self.autoscaling = AutoScaling(aws)
        rate, burst = settings.balancer_rate, settings.balancer_burst
        # AWS allows fewer writes at once than reads: about 20, against 40.
        reads, writes = RateLimit(clock, rate, burst), RateLimit(clock, rate, burst * 2 // 3)
        self.balancers = Balancers(aws, reads, writes)
        self.lookups = Lookups(clock)
        self.breaker = Breaker(clock)
        # By instance id.
        self.known: dict[str, Known] = {}
        self.unrecorded: dict[str, Heartbeats] = {}
        # By balancer id, or by kind for the listings.
        self.readings: dict[str, Reading] = {}  # The latest of those with leaving nodes.
        self.delays: dict[str, tuple[float, float]] = {}  # When each was read, and the delay.
        self.tags: dict[str, dict[str, str] | None] = {}  # None: asking for them failed.
        self.listings: dict[str, tuple[float, list[Balancer]]] = {}
        self.pods_written_at: dict[str, float] = {}  # By namespace.
        self.hooks_seen_at: dict[str, float] = {}  # By group.
        self.has_many_nodes = False
        self.has_gate = settings.gate  # Or a gate has shown itself.
        self.is_in_burst = False  # The last intake opened many drains, so more may be coming.
        self.owed: set[CauseKind] = set()  # Searches for causes that are due.
        self.address: eks.ClusterAddress | None = None
        self._connection = Connection(aws, settings.cluster_name, clock)

    def warm_up(self) -> None:
        """Loads what a drain needs, with no call. On a third of a core that takes seconds."""
        for service in _SERVICES_OF_A_DRAIN:
            self.aws.client(service)
        eks.sts_host(self.aws.session.region_name)
        load_library()

    def connect(self) -> Kube:
        """A client with a valid token. Raises ClusterGoneError if the cluster was deleted."""
        return self._connection.open(self._new_client)

    def _new_client(self, last: Kube | None) -> Kube:
        name = self.settings.cluster_name
        try:
            address = self.address = eks.describe_cluster(self.aws, name)
        except ApiError as error:
            if last is None:
                raise
            self.log.failure("Cluster not described", error)
            return last
        if last and address.deleting:
            raise ClusterGoneError(f"cluster {name} is being deleted")
        return Kube.at(address.endpoint, address.ca_bundle)
