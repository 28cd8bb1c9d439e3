"""The gate's HTTP side: it checks the secret and the size of a request, and it fails open."""

import base64
import hmac
import json
import sys
from collections.abc import Mapping
from functools import cached_property

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.errors import LastcallError
from lastcall.gate.decisions import Decisions
from lastcall.gate.review import MAX_BODY, Answer, Review
from lastcall.kube import gate
from lastcall.settings import load_settings
from lastcall.type_aliases import Json

_TOKENS = "LASTCALL_GATE_TOKEN", "LASTCALL_GATE_PREVIOUS_TOKEN"


class Webhook:
    """Answers the API server's calls to the gate.

    The API server takes any status but 200 for a failed call, and then lets the eviction through.
    """

    def __init__(self, variables: Mapping[str, str], aws: Aws, clock: Clock) -> None:
        self._variables = variables
        self._aws = aws
        self._clock = clock
        self._tokens = [token for name in _TOKENS if (token := variables.get(name, "").strip())]

    def handle(self, event: object) -> Json:
        if not (isinstance(event, dict) and self._has_secret(event)):
            return {"statusCode": 404}
        body = event.get("body")
        if not isinstance(body, str) or len(body) > MAX_BODY:
            self._log(
                "WARNING",
                "Review not read",
                reason=f"the body is missing, or over {MAX_BODY} bytes",
            )
            return {"statusCode": 413 if isinstance(body, str) else 400}
        try:
            text = base64.b64decode(body) if event.get("isBase64Encoded") else body
            review = Review.model_validate_json(text)
        except ValueError:
            self._log("WARNING", "Review not read", reason="the body is not an AdmissionReview")
            return {"statusCode": 400}
        reply = json.dumps(self._answer(review).to(review))
        return {"statusCode": 200, "headers": {"content-type": "application/json"}, "body": reply}

    def _has_secret(self, event: Json) -> bool:
        given = str(event.get("rawPath") or event.get("path")).encode(errors="replace")
        return any(hmac.compare_digest(given, f"/{token}".encode()) for token in self._tokens)

    def _answer(self, review: Review) -> Answer:
        about = {"namespace": review.namespace, "name": review.name, "user": review.user}
        is_probe = review.name == gate.PROBE and review.is_dry_run
        try:
            if is_probe:
                self._decisions.try_each_call()
                return Answer("the gate works", (429, gate.REACHED))
            answer = self._decisions.answer(review)
        except Exception as error:
            cause = str(error) if isinstance(error, LastcallError) else repr(error)
            self._log("ERROR", "Request allowed after an error", error=cause, **about)
            return Answer(cause, (429, gate.BROKEN) if is_probe else None)
        is_held = answer.refusal is not None or answer.makes_dry_run
        self._log("INFO", "Held" if is_held else "Let through", reason=answer.why, **about)
        return answer

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions(load_settings(self._variables), self._aws, self._clock, self._warn)

    def _warn(self, cause: str) -> None:
        self._log(
            "WARNING", "Main function not woken, so its next pass handles the eviction", error=cause
        )

    def _log(self, level: str, message: str, **fields: str) -> None:
        """Writes one log line as JSON.

        The secret is removed, because a caller could put it in any field.
        """
        for token in self._tokens:
            fields = {key: text.replace(token, "(secret)") for key, text in fields.items()}
        line = {key: text[:600] for key, text in fields.items()}
        sys.stdout.write(json.dumps({"level": level, "message": message, **line}) + "\n")
