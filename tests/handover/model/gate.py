"""The real gate, as the model's API server calls it. It has only its own rights."""

import io
import json
from contextlib import redirect_stdout
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from botocore.credentials import Credentials

from lastcall.gate.webhook import Webhook
from lastcall.kube.client import Kube
from lastcall_sandbox.webhook import Review
from tests.handover.model.clients import GATE, Transport, manifests_in
from tests.simulation.aws import Client, refuse
from tests.support.rules import REQUIRED

_CLUSTER = {"endpoint": "https://model.invalid", "certificateAuthority": {"data": "Q0E="}}


class ModelGate:
    """Has what a play uses of the sandbox's Webhook. A call takes no time."""

    def __init__(self, cluster, aws, bugs):
        self.calls, self.fails = [], lambda request: False
        self._clock, self._bugs = cluster.store.clock, bugs
        self._kube = Kube(Transport(cluster.store, bugs, GATE, latency=0))
        variables = REQUIRED | {"LASTCALL_GATE_TOKEN": "SECRET"}
        self._webhook = Webhook(variables, _GatesAws(aws), self._clock)
        cluster.admin.create(_configuration())
        cluster.store.post_review = self._post

    def _post(self, url, review):
        """Returns None for a failed call."""
        reply = None if self.fails(review["request"]) else self._invoke(url, review)
        response, status = (reply["response"], 200) if reply else (None, 503)
        self.calls.append(Review(self._clock.now(), review["request"], response, status, 0.0))
        return reply

    def _invoke(self, url, review):
        """Nothing that the gate reads fails here, so an error that it logs is a bug."""
        event = {"rawPath": url[url.rindex("/") :], "body": json.dumps(review)}
        with patch.object(Kube, "at", lambda *_: self._kube), redirect_stdout(io.StringIO()) as log:
            reply = self._webhook.handle(event)
        if reply["statusCode"] != 200 or '"level": "ERROR"' in log.getvalue():
            self._bugs.append(AssertionError(f"The gate failed: {log.getvalue()}"))
        return json.loads(reply.get("body", "null"))


class _GatesAws:
    session = SimpleNamespace(
        region_name="eu-west-1", get_credentials=lambda: Credentials("dummy", "dummy")
    )

    def __init__(self, aws):
        self._allowed = {
            "describe_cluster": lambda name: {"cluster": _CLUSTER},
            "batch_get_item": aws._batch_get_item,
            "put_item": aws._put_item,
            "send_message": aws._send_message,
        }

    def client(self, service):
        return Client(self._call)

    def _call(self, action, **params):
        return (self._allowed.get(action) or refuse("AccessDenied"))(**params)


@cache
def _configuration():
    return next(each for each in manifests_in("gate.yaml") if "webhooks" in each)
