"""Admission, for the gate's two webhooks only. Their CEL conditions are written out in Python."""

import base64
import json
import uuid

from lastcall.kube.gate import CONFIGURATION, PROBE
from tests.fakes.kubernetes.patches import apply_operations
from tests.fakes.kubernetes.selectors import selects
from tests.fakes.kubernetes.store import StatusError


def admit(store, post, call, body, query, user):
    """Returns the request's body with the gate's patch, or raises the gate's refusal.

    A call to the gate that fails lets the request through, as `failurePolicy: Ignore` does.
    """
    configuration = store["MutatingWebhookConfiguration"].objects.get((None, CONFIGURATION))
    if configuration is None:
        return body
    for webhook in configuration["webhooks"]:
        if _is_for(webhook, store, call, user):
            reply = post(webhook["clientConfig"]["url"], _review(call, body, query, user))
            body = body if reply is None else _apply(webhook["name"], reply["response"], body)
    return body


def _is_for(webhook, store, call, user):
    """Whether the API server sends this call to this webhook."""
    (rule,) = webhook["rules"]
    if call.resource not in rule["resources"] or call.verb.upper() not in rule["operations"]:
        return False
    if "objectSelector" in webhook:
        node = store["Node"].objects.get((None, call.name))
        return node is not None and selects(webhook["objectSelector"], node)
    return "lastcall" not in user["groups"] or call.name == PROBE


def _review(call, body, query, user):
    request = {
        "uid": str(uuid.uuid4()),
        "resource": {"group": "", "version": "v1", "resource": call.plural},
        "subResource": call.subresource,
        "namespace": call.namespace or "",
        "name": call.name,
        "operation": call.verb.upper(),
        "userInfo": user,
        "object": body if call.verb == "create" else None,
        "dryRun": "dryRun" in query,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def _apply(name, response, body):
    if not response["allowed"]:
        status = response.get("status", {})
        message = f'admission webhook "{name}" denied the request: {status.get("message")}'
        raise StatusError(status.get("code", 400), status.get("reason", ""), message)
    if "patch" in response:
        return apply_operations(body, json.loads(base64.b64decode(response["patch"])))
    return body
