"""A function's connection to its cluster, kept from one invocation to the next."""

import math
import threading
from collections.abc import Callable

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.kube.client import Kube

_IDLE_CONNECTION = 120.0
# EKS takes a token for 15 minutes. It asks STS about each new one, within the account's quota.
_TOKEN_KEPT_FOR = 300.0


class Connection:
    """Keeps a Kubernetes client open, and renews its EKS token."""

    def __init__(self, aws: Aws, cluster: str, clock: Clock) -> None:
        self._aws = aws
        self._cluster = cluster
        self._clock = clock
        self._kube: Kube | None = None
        self._used_at = 0.0
        self._signed_at = -math.inf
        self._lock = threading.Lock()

    def open(self, new_client: Callable[[Kube | None], Kube]) -> Kube:
        """Returns a Kubernetes client with a valid token.

        `new_client` makes a client from the previous one, if any. It is called at first and after
        each outage, because the cluster's CA may have rotated.
        """
        with self._lock:
            now = self._clock.now()
            if self._kube is None or self._kube.outage is not None:
                self._kube = new_client(self._kube)
                self._signed_at = -math.inf
            elif now > self._used_at + _IDLE_CONNECTION:
                self._kube.drop_connections()  # A NAT gateway may have, without a word.
            self._used_at = now
            if now >= self._signed_at + _TOKEN_KEPT_FOR:
                self._kube.use_token(eks.make_token(self._aws, self._cluster))
                self._signed_at = now
            return self._kube
