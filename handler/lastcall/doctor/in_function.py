"""The request that has the deployed function check its own access, and its answer."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.doctor.access import check_access
from lastcall.doctor.findings import CheckResult
from lastcall.kube.client import Kube
from lastcall.settings import Settings
from lastcall.version import VERSION

_TIME_TO_ANSWER = 5.0


class FunctionReport(BaseModel):
    format: Literal[1]
    results: list[CheckResult]
    version: str | None = None


def answer(
    aws: Aws, settings: Settings, request: Mapping[str, object], seconds_left: float
) -> dict[str, Any]:
    def connect(address: eks.ClusterAddress) -> Kube:
        # Not the connection that passes use, which would remember an outage seen here.
        kube = Kube.at(address.endpoint, address.ca_bundle)
        kube.use_token(eks.make_token(aws, settings.cluster_name))
        return kube

    # The role only goes into messages. The function could not look it up without reaching STS.
    detail = request.get("detail")
    role = str((isinstance(detail, Mapping) and detail.get("role")) or "ROLE_ARN")
    results = check_access(aws, settings, connect, role, seconds_left - _TIME_TO_ANSWER)
    return FunctionReport(format=1, results=results, version=VERSION).model_dump()
