"""Runs the real gate for the model's API server, with only the gate's own rights."""

import io
import json
from contextlib import redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

from botocore.credentials import Credentials

from lastcall.gate.webhook import Webhook
from lastcall.kube.client import Kube
from lastcall_sandbox.webhook import Review
from tests.fakes.aws import REGION, Client, refuse
from tests.fakes.kubernetes.clients import HOST, Transport
from tests.fakes.kubernetes.rbac import GATE, manifests_in
from tests.support.rules import REQUIRED

_CLUSTER = {"endpoint": HOST, "certificateAuthority": {"data": "Q0E="}}


class InMemoryGate:
    """Replaces API Gateway and Lambda, as the sandbox's Webhook does. A call takes no time."""

    def __init__(self, world):
        self.calls = []
        self.fails = lambda request: False  # Says whether a call fails before it reaches the gate.
        self._world = world
        server = world.cluster.server
        self._kube = Kube(Transport(server, GATE))
        variables = REQUIRED | {"LASTCALL_GATE_TOKEN": "SECRET"}
        self._webhook = Webhook(variables, _AwsWithGateRole(world.aws), world.clock)
        manifests = manifests_in("gate.yaml")
        configuration = next(manifest for manifest in manifests if "webhooks" in manifest)
        world.cluster.admin.create(configuration)
        server.post_review = self._post

    def _post(self, url, review):
        """Records the call, and returns the gate's AdmissionReview, or None if the call fails."""
        reply = None if self.fails(review["request"]) else self._invoke(url, review)
        response = reply["response"] if reply else None
        status = 200 if reply else 503
        self.calls.append(Review(self._world.now, review["request"], response, status, 0.0))
        return reply

    def _invoke(self, url, review):
        """Runs the gate once. None of its reads fails here, so an error in its log is a bug."""
        event = {"rawPath": url[url.rindex("/") :], "body": json.dumps(review)}
        with patch.object(Kube, "at", lambda *_: self._kube), redirect_stdout(io.StringIO()) as log:
            reply = self._webhook.handle(event)
        if reply["statusCode"] != 200 or '"level": "ERROR"' in log.getvalue():
            self._world.bugs.append(AssertionError(f"The gate failed: {log.getvalue()}"))
        return json.loads(reply.get("body", "null"))


class _AwsWithGateRole:
    """Passes on to the fake AWS only the calls that the gate's IAM role allows."""

    session = SimpleNamespace(
        region_name=REGION, get_credentials=lambda: Credentials("dummy", "dummy")
    )

    def __init__(self, aws):
        self._allowed = {
            "describe_cluster": lambda name: {"cluster": _CLUSTER},
            "batch_get_item": aws.batch_get_item,
            "put_item": aws.put_item,
            "send_message": aws.send_message,
        }

    def client(self, service):
        return Client(self._call)

    def _call(self, action, **params):
        if action not in self._allowed:
            refuse("AccessDenied")
        return self._allowed[action](**params)
