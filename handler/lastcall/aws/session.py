"""boto3 clients with timeouts that fit the function, and calls that raise lastcall's errors."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, NoCredentialsError
from botocore.exceptions import ConnectionError as NoConnectionError
from botocore.parsers import ResponseParserError

from lastcall.clock import Clock
from lastcall.errors import (
    SIGN_IN,
    ApiError,
    ConflictError,
    DeniedError,
    LastcallError,
    SignInError,
    ThrottledError,
    UnreachableError,
)
from lastcall.type_aliases import Json, T

# Each service has its own code for throttling. Most have "Throttl" in them, and these do not.
_THROTTLING = (
    "BandwidthLimitExceeded",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "SlowDown",
    "TooManyRequestsException",
    "TransactionInProgressException",
)
_BY_CODE: dict[str, type[ApiError]] = {
    "AccessDenied": DeniedError,
    "AccessDeniedException": DeniedError,
    "AuthorizationError": DeniedError,
    "UnauthorizedOperation": DeniedError,
    "ConditionalCheckFailedException": ConflictError,
    **dict.fromkeys(_THROTTLING, ThrottledError),
}


_NO_ANSWER = (NoConnectionError, HTTPClientError)
_REST_WITHIN = 30.0
# These are skipped in the next invocation too, so that APIs that hang cannot use up every pass.
_CAN_WAIT = {"ec2", "elb", "elbv2", "describe_auto_scaling_instances"}


class Breaker:
    """A circuit breaker: once an AWS API has timed out, this invocation's calls to it fail fast.

    `Aws` asks the breaker before each call, and tells it of each call that fails.
    """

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
        if isinstance(error, _NO_ANSWER):
            self._silent[service] = self._clock.now(), error


@dataclass(eq=False)
class Aws:
    """The boto3 clients. Each is made on first use, because that is slow and few are needed."""

    session: boto3.Session = field(default_factory=boto3.Session)
    endpoint: str | None = None
    # To connect, and to read. A call must fail well inside the function's timeout.
    timeouts: tuple[float, float] = (2, 4)
    breaker: Breaker | None = None  # Only during an invocation.
    _clients: dict[str, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def for_user(cls, profile: str | None, region: str | None) -> "Aws":
        """Signs the command's user in, with the profile and region that the AWS CLI would use."""
        try:
            region = region or os.environ.get("AWS_REGION")
            session = boto3.Session(profile_name=profile, region_name=region)
            region = session.region_name
        except BotoCoreError as error:
            raise LastcallError(
                f"{error}. List yours with `aws configure list-profiles`."
            ) from error
        if not region:
            raise LastcallError("No AWS region is set. Pass --region, or set AWS_REGION.")
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", region):
            raise LastcallError(f"There is no AWS region {region!r}. Example: --region eu-west-1.")
        _sign_in(session)
        return cls(session, timeouts=(10, 30))

    def client(self, service: Any) -> Any:
        with self._lock:
            if service not in self._clients:
                self._clients[service] = self._new_client(service)
        return self._clients[service]

    def _new_client(self, service: Any) -> Any:
        def before_call(model: Any, **_: Any) -> None:
            if self.breaker:
                self.breaker.check(service, xform_name(model.name))

        def after_error(exception: Exception, **_: Any) -> None:
            if self.breaker:
                self.breaker.record(service, exception)

        # Load balancer calls are not retried here, because each try must pass the rate limit.
        attempts = 1 if service.startswith("elb") else 2
        config = Config(
            connect_timeout=self.timeouts[0],
            read_timeout=self.timeouts[1],
            retries={"mode": "standard", "total_max_attempts": attempts},
            max_pool_connections=16,
        )
        try:
            client = self.session.client(service, config=config, endpoint_url=self.endpoint)
        except (BotoCoreError, ValueError) as error:
            raise LastcallError(f"The AWS configuration cannot be used: {error}") from error
        register = client.meta.events.register
        register("provide-client-params.ec2", _show_managed)
        register("before-call", before_call)
        register("after-call-error", after_error)
        return client


def _show_managed(params: Json, model: Any, **_: Any) -> None:
    """Has each list from EC2 include Auto Mode's resources, which an account may hide."""
    if "IncludeManagedResources" in model.input_shape.members:
        params["IncludeManagedResources"] = True


def _sign_in(session: boto3.Session) -> None:
    """Gets credentials now. Otherwise a failure to sign in would look like a failed call.

    A credential plugin may raise any error.
    """
    try:
        credentials = session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        credentials.get_frozen_credentials()
    except Exception as error:
        cause = str(error)[:400].strip().rstrip(".")
        if not isinstance(error, BotoCoreError | ClientError):
            cause = f"{type(error).__name__}: {cause}"
        raise SignInError(f"Signing in to AWS failed: {cause}. {SIGN_IN}") from error


def call(aws: Aws, action: str, **params: object) -> Json:
    """Makes one call to AWS, such as "sqs:SendMessage". Raises ApiError if the call fails."""
    service, operation = action.split(":")
    with calling(action):
        reply: Json = getattr(aws.client(service), xform_name(operation))(**params)
    return reply


def items(aws: Aws, action: str, key: str, **params: object) -> Iterator[Any]:
    """Makes a call to AWS that has several pages, and yields the items under `key` in each.

    `key` is a JMESPath expression, such as "Reservations[].Instances[]".
    """
    service, operation = action.split(":")
    with calling(action):
        paginator = aws.client(service).get_paginator(xform_name(operation))
        yield from paginator.paginate(**params).search(key)


def tags_of(resource: Json, key: str = "Tags") -> dict[str, str]:
    """A resource's tags, or another of AWS's lists of Key and Value, as a dict."""
    return {pair["Key"]: pair.get("Value", "") for pair in resource.get(key, ())}


def timestamp(resource: Json, key: str) -> float | None:
    """A time in a reply from AWS, in seconds since the epoch. None if the reply lacks the key."""
    return resource[key].timestamp() if key in resource else None


@contextmanager
def calling(operation: str) -> Iterator[None]:
    """Turns botocore's errors into an `ApiError`.

    The error names `operation` as an IAM action, so that a denial says what to allow.
    """
    operation = re.sub("^elb(v2)?:", "elasticloadbalancing:", operation)
    try:
        yield
    except ClientError as error:
        detail = error.response.get("Error", {})
        code = detail.get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        kind = _BY_CODE.get(
            code, ThrottledError if status == 429 or "Throttl" in code else ApiError
        )
        raise kind(operation, f"{code}: {detail.get('Message', '')}", code) from error
    except _NO_ANSWER as error:
        raise UnreachableError(operation, str(error)) from error
    except (BotoCoreError, ResponseParserError) as error:
        raise ApiError(operation, str(error)[:300]) from error


def chunks(values: Sequence[T], size: int) -> Iterator[list[T]]:
    """The items in lists of at most `size`."""
    for start in range(0, len(values), size):
        yield list(values[start : start + size])
