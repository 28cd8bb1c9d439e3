"""Asks AWS STS who the caller is."""

from lastcall.aws.session import Aws, call


def caller_arn(aws: Aws) -> str:
    """Returns the ARN of the IAM user or role whose credentials the command uses."""
    return str(call(aws, "sts:GetCallerIdentity")["Arn"])
