"""The request that has the deployed function check its own access, and its answer."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from pydantic import BaseModel

from lastcall.aws import eks
from lastcall.aws.session import Aws
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube
from lastcall.probes.access import check_access
from lastcall.probes.findings import CheckResult
from lastcall.probes.gate_state import GateState, look_at_gate
from lastcall.settings import Settings
from lastcall.version import VERSION

_TIME_TO_ANSWER = 5.0


class FunctionReport(BaseModel):
    format: Literal[1]
    results: list[CheckResult]
    version: str | None = None
    gate: GateState | None = None  # None if the function could not look.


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
    seconds, began = seconds_left - _TIME_TO_ANSWER, time.monotonic()
    results = check_access(aws, settings, connect, role, seconds)
    report = FunctionReport(format=1, results=results, version=VERSION)
    if any(result.name == "access-entry" and result.status == "ok" for result in results):
        report.gate = _within(
            began + seconds - time.monotonic(),
            lambda: look_at_gate(connect(eks.describe_cluster(aws, settings.cluster_name))),
        )
    return report.model_dump()


def _within(seconds: float, look: Callable[[], GateState]) -> GateState | None:
    """None if it fails or is late. The caller then looks, and reports what stops that."""
    pool = ThreadPoolExecutor(1, "doctor")
    try:
        return pool.submit(look).result(max(0.0, seconds))
    except (LastcallError, TimeoutError):
        return None
    finally:
        pool.shutdown(wait=False)
