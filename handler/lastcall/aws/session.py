"""boto3 clients with short timeouts, and their errors as ours."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnectionError
from botocore.parsers import ResponseParserError

from lastcall.errors import (
    ApiError,
    ConflictError,
    DeniedError,
    LastcallError,
    ThrottledError,
    UnreachableError,
)

T = TypeVar("T")

_BY_CODE: dict[str, type[ApiError]] = {
    "AccessDenied": DeniedError,
    "AccessDeniedException": DeniedError,
    "UnauthorizedOperation": DeniedError,
    "ConditionalCheckFailedException": ConflictError,
    "RequestLimitExceeded": ThrottledError,
    "Throttling": ThrottledError,
    "ThrottlingException": ThrottledError,
}


class Aws:
    """Makes each client on first use, as that is slow, and a heartbeat needs only two."""

    def __init__(self, session: boto3.Session | None = None, endpoint: str | None = None) -> None:
        self.session = session or boto3.Session()
        self._endpoint = endpoint
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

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
        return cls(session)

    def client(self, service: Any) -> Any:
        with self._lock:
            if service not in self._clients:
                # A call must fail well inside the function's timeout. Balancer calls are not
                # retried here, since each must pass the rate limit. The next pass repeats them.
                attempts = 1 if service in ("elb", "elbv2") else 2
                config = Config(
                    connect_timeout=2,
                    read_timeout=4,
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=16,
                )
                self._clients[service] = self.session.client(
                    service, config=config, endpoint_url=self._endpoint
                )
            return self._clients[service]


@contextmanager
def calling(operation: str) -> Iterator[None]:
    """Wraps one AWS call. `operation` is its IAM action, so that a denial names what to allow."""
    try:
        yield
    except ClientError as error:
        detail = error.response.get("Error", {})
        code = detail.get("Code", "")
        kind = _BY_CODE.get(code, ApiError)
        raise kind(operation, f"{code}: {detail.get('Message', '')}", code) from error
    except (NoConnectionError, HTTPClientError) as error:
        raise UnreachableError(operation, str(error)) from error
    except (BotoCoreError, ResponseParserError) as error:
        raise ApiError(operation, str(error)[:300]) from error


def chunks(items: Sequence[T], size: int) -> Iterator[list[T]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])
