"""Lambda: a direct invocation of the deployed function."""

import json

from botocore.config import Config

from lastcall.aws.session import Aws, calling
from lastcall.errors import LastcallError

# Longer than the function's timeout and a cold start, unlike the other clients' few seconds.
_PATIENT = Config(connect_timeout=5, read_timeout=50, retries={"total_max_attempts": 1})


class FunctionFailedError(LastcallError):
    """The function was started, and raised or ran out of time."""


def invoke(aws: Aws, function: str, request: object) -> object:
    with calling("lambda:InvokeFunction"):
        client = aws.session.client("lambda", config=_PATIENT)
        reply = client.invoke(FunctionName=function, Payload=json.dumps(request))
        data = reply["Payload"].read()
    try:
        answer = json.loads(data)
    except ValueError:
        answer = None
    if reply.get("FunctionError"):
        cause = answer.get("errorMessage") if isinstance(answer, dict) else None
        raise FunctionFailedError(cause or reply["FunctionError"])
    return answer
