"""boto3 clients with fitting timeouts, and their errors as ours."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from lastcall.aws.breaker import NO_ANSWER, Breaker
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

T = TypeVar("T")

# To connect, and to read. A call must fail well inside the function's timeout.
_IN_THE_FUNCTION = (2, 4)
_FOR_A_USER = (10, 30)

# Each service spells it in its own way. These are the codes that botocore retries, and SNS's.
_THROTTLING = (
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "Throttled",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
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


class Aws:
    """Makes each client on first use, as that is slow, and a heartbeat needs only two."""

    def __init__(
        self,
        session: boto3.Session | None = None,
        endpoint: str | None = None,
        timeouts: tuple[float, float] = _IN_THE_FUNCTION,
    ) -> None:
        self._timeouts = timeouts
        self.session = session or boto3.Session()
        self._endpoint = endpoint
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()
        self.breaker: Breaker | None = None  # Only during an invocation.

    @classmethod
    def for_user(cls, profile: str | None, region: str | None) -> "Aws":
        """Finds the profile and the region as the AWS CLI does."""
        try:
            region = region or os.environ.get("AWS_REGION")
            session = boto3.Session(profile_name=profile, region_name=region)
            found = session.region_name
        except BotoCoreError as error:
            raise LastcallError(
                f"{error}. List yours with `aws configure list-profiles`."
            ) from error
        if not found:
            raise LastcallError("No AWS region is set. Pass --region, or set AWS_REGION.")
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", found):
            raise LastcallError(f"There is no AWS region {found!r}. Example: --region eu-west-1.")
        _sign_in(session)
        return cls(session, timeouts=_FOR_A_USER)

    def client(self, service: Any) -> Any:
        with self._lock:
            if service not in self._clients:
                # Balancer calls are not retried here, since each must pass the rate limit.
                attempts = 1 if service in ("elb", "elbv2") else 2
                config = Config(
                    connect_timeout=self._timeouts[0],
                    read_timeout=self._timeouts[1],
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=16,
                )
                try:
                    made = self.session.client(service, config=config, endpoint_url=self._endpoint)
                    made.meta.events.register("provide-client-params.ec2", _show_managed)
                except (BotoCoreError, ValueError) as error:
                    raise LastcallError(f"The AWS configuration cannot be used: {error}") from error
                made.meta.events.register("before-call", partial(self._before_call, service))
                made.meta.events.register("after-call-error", partial(self._after_error, service))
                self._clients[service] = made
            return self._clients[service]

    def _before_call(self, service: str, model: Any, **_: Any) -> None:
        if breaker := self.breaker:
            breaker.check(service, xform_name(model.name))

    def _after_error(self, service: str, exception: Exception, **_: Any) -> None:
        if breaker := self.breaker:
            breaker.record(service, exception)


def _show_managed(params: dict[str, Any], model: Any, **_: Any) -> None:
    """Has each of EC2's lists include Auto Mode's resources, which an account may hide."""
    if "IncludeManagedResources" in model.input_shape.members:
        params["IncludeManagedResources"] = True


def _sign_in(session: boto3.Session) -> None:
    """Gets credentials now, or a failure would pass for the first call's. Any error may come."""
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


@contextmanager
def calling(operation: str) -> Iterator[None]:
    """Wraps one AWS call. `operation` is its IAM action, so that a denial names what to allow."""
    try:
        yield
    except ClientError as error:
        detail = error.response.get("Error", {})
        code = detail.get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        kind = _BY_CODE.get(code, ThrottledError if status == 429 else ApiError)
        raise kind(operation, f"{code}: {detail.get('Message', '')}", code) from error
    except NO_ANSWER as error:
        raise UnreachableError(operation, str(error)) from error
    except (BotoCoreError, ResponseParserError) as error:
        raise ApiError(operation, str(error)[:300]) from error


def chunks(items: Sequence[T], size: int) -> Iterator[list[T]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])
