"""The API server's calls of the gate's two webhooks. It knows no other, and no CEL."""

import base64
import json
import uuid

from lastcall.kube.gate import CONFIGURATION, PROBE
from tests.handover.model.patches import apply_operations
from tests.handover.model.selectors import selects
from tests.handover.model.store import StatusError


def admit(store, post, call, body, query, user):
    """Returns the body, as the gate may have changed it. A failed call lets it through."""
    configuration = store["MutatingWebhookConfiguration"].objects.get((None, CONFIGURATION))
    for webhook in configuration["webhooks"] if configuration else ():
        if _is_for(webhook, store, call, user):
            reply = post(webhook["clientConfig"]["url"], _review(call, body, query, user))
            body = body if reply is None else _apply(webhook["name"], reply["response"], body)
    return body


def _is_for(webhook, store, call, user):
    (rule,) = webhook["rules"]
    resource = "/".join(filter(None, (call.plural, call.subresource)))
    if resource not in rule["resources"] or call.verb.upper() not in rule["operations"]:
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
