"""What lives as long as a Lambda environment does: clients, rate limits and caches."""

import threading

from lastcall.aws import eks
from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.balancers import Balancers
from lastcall.aws.journal import Journal
from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.observed import Reading
from lastcall.errors import ClusterGoneError
from lastcall.kube.client import Kube
from lastcall.reconcile.telemetry import Telemetry
from lastcall.settings import Settings
from lastcall.tasks import Memo


class Runtime:
    """Nothing in here is needed for a correct result, so a cold start loses only speed."""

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
        self.cache = Memo(clock)
        self.visited: dict[str, float] = {}  # When a pass last got to each drain.
        self.readings: dict[str, Reading] = {}  # The latest of each balancer with leaving nodes.
        self._kube: Kube | None = None
        self._lock = threading.Lock()

    def connect(self) -> Kube:
        """A connection with a fresh token. Raises ClusterGoneError if the cluster was deleted."""
        name = self.settings.cluster_name
        with self._lock:
            if self._kube is None or self._kube.outage is not None:
                # After an outage the CA may have rotated, or the cluster may be gone.
                was_down = self._kube is not None
                address = eks.describe_cluster(self.aws, name)
                if was_down and address.deleting:
                    raise ClusterGoneError(f"cluster {name} is being deleted")
                self._kube = Kube.at(address.endpoint, address.ca_bundle)
            self._kube.use_token(eks.make_token(self.aws, name))
            return self._kube
