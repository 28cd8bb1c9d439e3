"""A real admission webhook on loopback, which refuses to let one pod be evicted."""

import base64
import json
import threading
from contextlib import contextmanager

from werkzeug import Request, Response
from werkzeug.serving import make_server

from lastcall_sandbox.cluster.admin import RefusedError, path_of, pod_path
from lastcall_sandbox.timing import wait_until


@contextmanager
def eviction_webhook(cluster, life, status, message):
    @Request.application
    def review(request):
        body = json.loads(request.data)
        asked = body.pop("request")
        verdict = {
            "allowed": asked["name"] != life.name,
            "status": {"code": status, "message": message},
        }
        body["response"] = {"uid": asked["uid"], **verdict}
        return Response(json.dumps(body), content_type="application/json")

    def refuses():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": life.name}}
        try:
            cluster.admin.request("POST", pod_path(life.pod) + "/eviction", eviction, dryRun="All")
        except RefusedError:
            return True
        return False

    # The API server's own certificate is good for 127.0.0.1, and brings its CA along.
    certificate = cluster.rig.control_plane.ca_file
    tls = str(certificate), str(certificate.with_suffix(".key"))
    server = make_server("127.0.0.1", 0, review, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"]}
    webhook = {
        "name": "evictions.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [{**rule, "operations": ["CREATE"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
    }
    configuration = cluster.admin.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "evictions"},
            "webhooks": [webhook],
        }
    )
    try:
        wait_until(refuses, "the webhook to be in force")
        yield
    finally:
        cluster.admin.request("DELETE", path_of(configuration))
        server.shutdown()
    wait_until(lambda: not refuses(), "the webhook to be lifted")
