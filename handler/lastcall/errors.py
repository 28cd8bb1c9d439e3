"""Failures, told apart by what the caller should do about them."""

from collections.abc import Iterator
from contextlib import contextmanager

SIGN_IN = "Sign in to AWS (`aws sso login`, `aws login` or `aws configure`), or pass --profile."


class LastcallError(Exception):
    """A failure whose message is fit to show to an operator."""


class SettingsError(LastcallError):
    """A setting is missing or wrong. Trying again cannot help."""


class SignInError(LastcallError):
    """The caller has no credentials that work."""


class ApiError(LastcallError):
    """A call to AWS or Kubernetes failed.

    The failure says nothing about the thing asked for, so the caller holds the node and retries.
    """

    def __init__(self, operation: str, cause: str, code: str = "", status: int = 0) -> None:
        super().__init__(f"{operation} failed: {cause}")
        self.operation = operation
        self.cause = cause
        self.code = code  # AWS's error code, or the `reason` of the API server's answer.
        self.status = status  # The HTTP status of the API server's answer.


class ThrottledError(ApiError):
    """The API asks for fewer calls."""


class DeniedError(ApiError):
    """The caller lacks a permission."""


class UnreachableError(ApiError):
    """The API gave no answer."""


class ConflictError(ApiError):
    """Someone else changed the object first."""


class ClusterGoneError(LastcallError):
    """EKS says that the cluster has been deleted."""


class OutOfTimeError(LastcallError):
    """This pass has no time left for the work, so the next pass does the work."""


@contextmanager
def suppress_codes(*codes: str | int) -> Iterator[None]:
    """Like `contextlib.suppress`, for an `ApiError` with one of these codes or HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes and error.status not in codes:
            raise
