"""Turns an error into one line for the user, with its cause and the next step."""

from lastcall.errors import SIGN_IN, ApiError, DeniedError, LastcallError, UnreachableError

# AWS error codes, and names of botocore's exceptions.
_BAD_CREDENTIALS = {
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
}


def explain(error: LastcallError) -> str:
    """Returns the error's message as one line. For a failed API call, adds what to do next."""
    text = " ".join(str(error).split())
    if not isinstance(error, ApiError):
        return text
    if {error.code, type(error.__cause__).__name__} & _BAD_CREDENTIALS:
        step = SIGN_IN
    elif isinstance(error, DeniedError):
        step = (
            "Use a --profile or --context that has this permission, or ask an administrator for it."
        )
    elif isinstance(error, UnreachableError):
        step = "Check your network, --region and --context."
    else:
        step = "Try again."
    return f"{text.rstrip('.')}. {step}"
