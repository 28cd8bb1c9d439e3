"""Requests that did not come from the API server."""

import base64
import json

import pytest

from lastcall.clock import Clock
from lastcall.gate.review import MAX_BODY
from lastcall.gate.webhook import Webhook

TOKENS = {"LASTCALL_GATE_TOKEN": "new-secret", "LASTCALL_GATE_PREVIOUS_TOKEN": "old-secret"}


def request(path="/new-secret", body=None, **fields):
    review = {"request": {"uid": "u", "name": "web", "namespace": "shop", **fields}}
    return {"rawPath": path, "body": json.dumps(review) if body is None else body}


def handle(event, variables=TOKENS):
    """Calls a gate with no settings, so every AdmissionReview that it reads ends in an error."""
    return Webhook(variables, None, Clock()).handle(event)


@pytest.mark.parametrize("path", ["/", "", "/new-secre", "/new-secret/", "//new-secret", "/\ud800"])
def test_a_request_without_the_secret_gets_nothing(path, capsys):
    assert handle(request(path)) == {"statusCode": 404}
    assert capsys.readouterr().out == ""


def test_a_gate_with_no_secret_answers_nobody():
    assert handle(request("/"), {"LASTCALL_GATE_TOKEN": " "}) == {"statusCode": 404}


@pytest.mark.parametrize("path", ["/new-secret", "/old-secret"])
def test_either_secret_works_in_a_rotation_and_none_is_logged(path, capsys):
    event = request(path, name="new-secret", userInfo={"username": "x old-secret\n"})
    event |= {"body": base64.b64encode(event["body"].encode()).decode(), "isBase64Encoded": True}

    reply = json.loads(handle(event)["body"])

    assert reply["response"] == {"uid": "u", "allowed": True}
    (line,) = capsys.readouterr().out.splitlines()
    assert "-secret" not in line
    assert "LASTCALL_CLUSTER_NAME is not set" in line


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("", 400),
        ("[]", 400),
        ("[" * 100_000, 400),
        ('{"request": 1}', 400),
        (" " * MAX_BODY + "1", 413),
    ],
    ids=["empty", "a list", "deep", "no request", "too long"],
)
def test_a_review_that_cannot_be_read_is_a_failed_call_and_no_refusal(body, status):
    assert handle(request(body=body)) == {"statusCode": status}
