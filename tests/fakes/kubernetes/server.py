"""The model's one front end, which takes a request through the API server's steps."""

import json
from urllib.parse import parse_qsl

from lastcall_sandbox.binaries import KUBERNETES
from tests.fakes.kubernetes.admission import admit
from tests.fakes.kubernetes.api import Call, answer
from tests.fakes.kubernetes.rbac import authorize
from tests.fakes.kubernetes.store import StatusError, Store


class ApiServer:
    """Answers requests from any thread.

    `on_bug` gets each error of the model itself, which a client would take for an outage.
    """

    def __init__(self, clock, random, on_bug):
        self.store = Store(clock, random)
        # Sends an AdmissionReview to a webhook, and returns the reply, or None if the call fails.
        self.post_review = lambda url, review: None
        self._on_bug = on_bug

    def start(self, controllers):
        for controller in controllers:
            controller(self.store)

    def handle(self, user, method, url, body, content_type):
        """Returns the HTTP status and the reply. Both bodies are JSON text, as on the wire."""
        try:
            reply = self._answer(
                user, method, url, json.loads(body) if body else None, content_type
            )
        except StatusError as error:
            return error.code, json.dumps(error.body)
        except Exception as error:
            self._on_bug(error)
            raise
        return 201 if method == "POST" else 200, json.dumps(reply)

    def _answer(self, user, method, url, body, content_type):
        path, _, query_text = url.partition("?")
        if path == "/version":
            return {"gitVersion": f"v{KUBERNETES}"}
        call = Call.parse(method, path)
        query = dict(parse_qsl(query_text)) if query_text else {}
        authorize(user, call)
        if method != "GET":  # Outside the lock, because the gate calls the API server.
            body = admit(self.store, self.post_review, call, body, query, user)
        with self.store.lock:
            return answer(self.store, call, body, query, content_type)
