"""Turns a failure into one line: its cause, and the next step."""

from lastcall.errors import SIGN_IN, ApiError, DeniedError, LastcallError, UnreachableError

_BAD_CREDENTIALS = (
    "NoCredentialsError",
    "PartialCredentialsError",
    "CredentialRetrievalError",
    "TokenRetrievalError",
    "UnauthorizedSSOTokenError",
    "SSOTokenLoadError",
    "LoginRefreshRequired",
    "LoginTokenLoadError",
    "AuthFailure",
    "InvalidSignatureException",
    "RequestExpired",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "UnrecognizedClientException",
    "SignatureDoesNotMatch",
)


def explain(error: LastcallError) -> str:
    text = " ".join(str(error).split())
    if not isinstance(error, ApiError):
        return text
    if {error.code, type(error.__cause__).__name__} & set(_BAD_CREDENTIALS):
        step = SIGN_IN
    elif isinstance(error, DeniedError):
        step = "Use a --profile or --context that has this permission, or ask for it."
    elif isinstance(error, UnreachableError):
        step = "Check your network, --region and --context."
    else:
        step = "Try again."
    return f"{text.rstrip('.')}. {step}"
