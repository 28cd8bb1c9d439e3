"""STS: who the caller is."""

from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling

if TYPE_CHECKING:
    from mypy_boto3_sts import STSClient


def caller_arn(aws: Aws) -> str:
    client: STSClient = aws.client("sts")
    with calling("sts:GetCallerIdentity"):
        return client.get_caller_identity()["Arn"]
