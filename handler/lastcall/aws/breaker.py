"""Spares an invocation the timeouts of an AWS API that has already given no answer."""

from botocore.exceptions import ConnectionError as NoConnectionError
from botocore.exceptions import HTTPClientError

from lastcall.clock import Clock

NO_ANSWER = (NoConnectionError, HTTPClientError)
_REST_WITHIN = 30.0
# These sit the next invocation out too, so that several APIs that hang cannot use up every pass.
_CAN_WAIT = {"ec2", "elb", "elbv2", "describe_auto_scaling_instances"}


class Breaker:
    """`Aws` asks it before each call, and tells it of each that fails."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._silent: dict[str, tuple[float, Exception]] = {}  # By service, with since when.
        self._resting: dict[str, Exception] = {}

    def begin_invocation(self) -> None:
        recent = self._clock.now() - _REST_WITHIN
        self._resting = {key: error for key, (at, error) in self._silent.items() if at > recent}
        self._silent = {}

    def check(self, service: str, action: str) -> None:
        """Raises the service's last error in place of the call."""
        if service in self._silent:
            raise self._silent[service][1].with_traceback(None)
        if service in self._resting and not _CAN_WAIT.isdisjoint((service, action)):
            raise self._resting[service].with_traceback(None)

    def record(self, service: str, error: Exception) -> None:
        if isinstance(error, NO_ANSWER):
            self._silent[service] = self._clock.now(), error
