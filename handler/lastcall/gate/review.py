"""The AdmissionReview that the API server sends to the gate, and the gate's answers."""

import base64
import json
from dataclasses import dataclass
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from lastcall.text import printable
from lastcall.type_aliases import Json

MAX_BODY = 256 * 1024  # A review of a Node's deletion holds the Node.
OUR_GROUP = "lastcall"


def _at(*keys: str, default: object = ...) -> Any:
    return Field(default, validation_alias=AliasPath("request", *keys))


class Review(BaseModel):
    """The fields that the gate reads from an AdmissionReview.

    They prove nothing, because anyone who knows the gate's secret can send a review.
    """

    uid: str = _at("uid")
    resource: str = _at("resource", "resource", default="pods")
    namespace: str = _at("namespace", default="")
    name: str = _at("name")
    user: str = _at("userInfo", "username", default="")
    groups: list[str] | None = _at("userInfo", "groups", default=None)
    dry_run: bool | None = _at("dryRun", default=None)
    options: Json | None = _at("object", "deleteOptions", default=None)
    pod_uid: str | None = _at("object", "deleteOptions", "preconditions", "uid", default=None)
    grace: int | None = _at("object", "deleteOptions", "gracePeriodSeconds", default=None)

    @property
    def is_of_node(self) -> bool:
        return self.resource == "nodes"

    @property
    def is_dry_run(self) -> bool:
        """Whether the request is a dry run, by the review's own flag or by the Eviction's body.

        The API server does not set the flag for a dry run that only the body asks for.
        """
        return bool(self.dry_run or (self.options or {}).get("dryRun"))

    @property
    def is_ours(self) -> bool:
        """Whether lastcall itself made the request."""
        return OUR_GROUP in (self.groups or ())


@dataclass(frozen=True)
class Answer:
    """The gate's decision on one request: allow it, refuse it, or turn it into a dry run."""

    why: str  # For the log and, in a refusal, for the evictor.
    refusal: tuple[int, str] | None = None  # The status, and its reason.
    makes_dry_run: bool = False

    def to(self, review: Review) -> Json:
        """The AdmissionReview that carries this decision back to the API server."""
        response: Json = {"uid": review.uid, "allowed": self.refusal is None}
        if self.refusal is not None:
            # With `retryAfterSeconds`, a Go client would retry unseen, past kubectl's --timeout.
            code, reason = self.refusal
            response["status"] = {"code": code, "reason": reason, "message": printable(self.why)}
        elif self.makes_dry_run:
            options = (review.options or {}) | {"dryRun": ["All"]}
            patch = json.dumps([{"op": "add", "path": "/deleteOptions", "value": options}])
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(patch.encode()).decode(),
            }
        return {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": response,
        }


TRY_AGAIN = 429, "TooManyRequests"  # Any other refusal ends a `kubectl drain`.
