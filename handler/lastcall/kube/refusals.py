"""Reads from the API server's answer who has refused a request.

No field of the answer names the webhook or the budget, so this module alone searches its words.
"""

import re

from lastcall.drain.model.pod_state import Refuser
from lastcall.errors import ApiError

_WEBHOOK = re.compile(r'(admission )?webhook "([a-z0-9][-a-z0-9.]*)"')
_BUDGET = re.compile(r"The disruption budget ([a-z0-9][-a-z0-9.]*) ")
_ANY_BUDGET = re.compile("disruption ?budget", re.IGNORECASE)  # As for a pod that has several.


def refuser_of(error: ApiError, namespace: str) -> Refuser:
    """For a failed eviction. A webhook that could not be called is named, but has not refused."""
    if webhook := _WEBHOOK.search(error.cause):
        return Refuser(title=f"webhook {webhook[2]}", is_webhook=bool(webhook[1]))
    if budget := _BUDGET.search(error.cause):
        return Refuser(title=f"budget {namespace}/{budget[1]}", is_budget=True)
    return Refuser(is_budget=bool(_ANY_BUDGET.search(error.cause)))


def is_denied_by_rbac(error: ApiError) -> bool:
    """For a failed patch. An admission policy's denial has the same status and reason."""
    return error.code == "Forbidden" and " cannot patch resource " in error.cause
