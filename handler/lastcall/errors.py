"""Failures, told apart by what the caller should do about them."""

SIGN_IN = "Sign in to AWS (`aws sso login`, `aws login` or `aws configure`), or pass --profile."


class LastcallError(Exception):
    """A failure whose message is fit to show to an operator."""


class SettingsError(LastcallError):
    """A setting is missing or wrong. Trying again cannot help."""


class SignInError(LastcallError):
    """The caller has no credentials that work."""


class ApiError(LastcallError):
    """A call failed. That says nothing about the thing asked for, so hold and try again."""

    def __init__(self, operation: str, cause: str, code: str = "", status: int = 0) -> None:
        super().__init__(f"{operation} failed: {cause}")
        self.operation = operation
        self.cause = cause
        self.code = code
        self.status = status  # Of the API server's answer.


class ThrottledError(ApiError):
    """The API asks for fewer calls."""


class DeniedError(ApiError):
    """The caller lacks a permission."""


class UnreachableError(ApiError):
    """No answer came."""


class ConflictError(ApiError):
    """Someone else changed the object first."""


class ClusterGoneError(LastcallError):
    """EKS says that the cluster has been deleted."""


class OutOfTimeError(LastcallError):
    """This pass has no time left for the work, so the next one does it."""
