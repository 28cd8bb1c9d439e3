"""What lives as long as a Lambda environment does: clients, rate limits and caches."""

import logging
from dataclasses import dataclass
from importlib import import_module

from lastcall.aws import eks
from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.balancers import Balancers
from lastcall.aws.journal import Journal
from lastcall.aws.session import Aws, Breaker
from lastcall.clock import Clock
from lastcall.connection import Connection
from lastcall.drain.model.observed import Balancer, Reading
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.words import CauseKind
from lastcall.errors import ApiError, ClusterGoneError
from lastcall.events import Heartbeats
from lastcall.kube.client import Kube
from lastcall.reconcile.runtime.lookups import Lookups
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall.settings import Settings

_SERVICES_OF_A_DRAIN = ("ec2", "eks", "elb", "elbv2", "events", "sqs")


@dataclass
class CachedDrain:
    """An open drain as this environment last had it, and when its next work is due.

    The cached drain is used for as long as the journal's record equals `body`.
    """

    drain: Drain
    body: str = ""
    logged: int = 0  # How many lines of the timeline are in the log.
    saved_balancers: frozenset[str] = frozenset()
    saved_at: float = 0.0
    status: Entry | None = None  # The last Event that told the Node what holds it.
    # For the schedule.
    next_look: float = 0.0
    next_reading: float = 0.0  # Of its load balancers.
    advanced_at: float = 0.0
    described_at: float = 0.0
    was_chosen: bool = False  # By any pass, whether or not the pass got to the drain's stages.
    is_starved: bool = False  # The record says that passes keep missing the drain.
    is_deregistering: bool = False  # The rate limit has kept some calls back.
    is_unsaved: bool = False  # Its progress with the load balancers can wait a moment to be saved.


class Runtime:
    """Clients and caches. A cold start empties the caches, which costs only speed."""

    def __init__(
        self,
        settings: Settings,
        aws: Aws,
        clock: Clock,
        kube: Kube | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        """A command passes its user's `kube`, and a `logger` that keeps its output clean."""
        self.settings = settings
        self.aws = aws
        self.clock = clock
        self.log = Telemetry(settings.cluster_name, logger)
        self.journal = Journal(aws, settings)
        self.autoscaling = AutoScaling(aws)
        self.balancers = Balancers(aws, clock, settings.balancer_rate, settings.balancer_burst)
        self.lookups = Lookups(clock)
        self.breaker = Breaker(clock)
        # By instance id.
        self.known: dict[str, CachedDrain] = {}
        self.unrecorded: dict[str, Heartbeats] = {}
        # By balancer id. Each value but the tags has the time at which it was read.
        self.readings: dict[str, Reading] = {}  # Only of balancers that list a leaving node.
        self.delays: dict[str, tuple[float, float]] = {}
        self.surveyed: dict[str, tuple[float, set[str]]] = {}  # The instances that each listed.
        self.tags: dict[str, dict[str, str] | None] = {}  # None if reading them failed.
        self.listings: dict[str, tuple[float, list[Balancer]]] = {}  # By API: elb and elbv2.
        self.pods_written_at: dict[str, float] = {}  # By namespace.
        self.hooks_seen_at: dict[str, float] = {}  # By Auto Scaling group.
        self.has_many_nodes = False
        self.has_gate = settings.gate  # It also becomes true once a gate has shown itself.
        self.is_in_burst = False  # The last intake opened many drains, so more may be coming.
        self.owed: set[CauseKind] = set()  # The searches for causes that are due.
        self.address: eks.ClusterAddress | None = None
        self._kube = kube
        self._connection = Connection(aws, settings.cluster_name, clock)

    def warm_up(self) -> None:
        """Loads the libraries and clients that a drain needs, which can take seconds."""
        for service in _SERVICES_OF_A_DRAIN:
            self.aws.client(service)
        eks.sts_host(self.aws.session.region_name)
        import_module("kubernetes.client.api_client")

    def connect(self) -> Kube:
        """A client with a valid token. Raises ClusterGoneError if the cluster was deleted."""
        return self._kube or self._connection.open(self._new_client)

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
