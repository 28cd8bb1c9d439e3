"""Real admission webhooks on loopback."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from werkzeug import Request, Response
from werkzeug.serving import make_server

from lastcall_sandbox.cluster.admin import RefusedError, path_of, pod_path
from lastcall_sandbox.timing import wait_until


@contextmanager
def eviction_webhook(cluster, life, status, message):
    """Refuses to let one pod be evicted.

    Yields the pod names of the evictions that were not dry runs.
    """
    real = []

    def judge(admission):
        if not admission["dryRun"]:
            real.append(admission["name"])
        allowed = admission["name"] != life.name
        return {"allowed": allowed, "status": {"code": status, "message": message}}

    def refuses():
        return _is_refused(lambda: _evict_in_a_dry_run(cluster, life))

    with _webhook(cluster, "pods/eviction", "CREATE", judge):
        wait_until(refuses, "the webhook to be in force")
        yield real
    wait_until(lambda: not refuses(), "the webhook to be lifted")


@contextmanager
def refusing_user(cluster, life, user):
    """Forbids one user to evict pods, as an admission policy would."""

    def judge(admission):
        allowed = admission["userInfo"]["username"] != user
        return {"allowed": allowed, "status": {"code": 403, "message": "not for this user"}}

    def refuses():
        return _is_refused(lambda: _evict_in_a_dry_run(cluster, life, user))

    with _webhook(cluster, "pods/eviction", "CREATE", judge):
        wait_until(refuses, "the webhook to be in force")
        yield
    wait_until(lambda: not refuses(), "the webhook to be lifted")


@contextmanager
def relabelling_webhook(cluster, life, label):
    """Puts one of a pod's labels back, and lets the write succeed."""
    path = "/metadata/labels/" + label.replace("/", "~1")
    value = life.labels[label]
    patch = json.dumps([{"op": "add", "path": path, "value": value}]).encode()
    answer = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}

    def judge(admission):
        return answer if admission["name"] == life.name else {"allowed": True}

    def puts_it_back():
        change = {"metadata": {"labels": {label: "other"}}}
        reply = cluster.admin.request("PATCH", pod_path(life.pod), change, dryRun="All")
        return reply["metadata"]["labels"][label] == value

    with _webhook(cluster, "pods", "UPDATE", judge, kind="Mutating"):
        wait_until(puts_it_back, "the webhook to be in force")
        yield


@contextmanager
def label_webhook(cluster, label):
    """Refuses any Node that has the label."""

    def judge(admission):
        return {"allowed": label not in admission["object"]["metadata"]["labels"]}

    def refuses():
        path = f"/api/v1/nodes/{cluster.staying.node}"
        patch = {"metadata": {"labels": {label: ""}}}
        return _is_refused(lambda: cluster.admin.request("PATCH", path, patch, dryRun="All"))

    with _webhook(cluster, "nodes", "UPDATE", judge):
        wait_until(refuses, "the webhook to be in force")
        yield
    wait_until(lambda: not refuses(), "the webhook to be lifted")


@contextmanager
def slow_webhook(cluster, resource, operation, seconds):
    """Allows every request after `seconds`. Yields an object whose `seconds` can be changed."""
    state = SimpleNamespace(seconds=0, calls=0)

    def judge(admission):
        state.calls += 1
        time.sleep(state.seconds)
        return {"allowed": True}

    def is_called():
        before = state.calls
        if resource == "nodes":
            cluster.admin.request("PATCH", f"/api/v1/nodes/{cluster.node}", {}, dryRun="All")
        else:
            _evict_in_a_dry_run(cluster, next(iter(cluster.cluster.kubelet.lives.values())))
        return state.calls > before

    with _webhook(cluster, resource, operation, judge, failurePolicy="Ignore"):
        wait_until(is_called, "the webhook to be in force")
        state.seconds = seconds
        yield state


def _is_refused(request):
    try:
        request()
    except RefusedError:
        return True
    return False


def _evict_in_a_dry_run(cluster, life, user=None):
    admin = cluster.admin.as_user(user) if user else cluster.admin
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": life.name}}
    admin.request("POST", pod_path(life.pod) + "/eviction", eviction, dryRun="All")


@contextmanager
def _webhook(cluster, resource, operation, judge, kind="Validating", **fields):
    @Request.application
    def review(request):
        body = json.loads(request.data)
        admission = body.pop("request")
        body["response"] = {"uid": admission["uid"], **judge(admission)}
        return Response(json.dumps(body), content_type="application/json")

    # The API server's own certificate is good for 127.0.0.1, and brings its CA along.
    certificate = cluster.rig.control_plane.ca_file
    tls = str(certificate), str(certificate.with_suffix(".key"))
    server = make_server("127.0.0.1", 0, review, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}
    webhook = {
        "name": "tests.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [{**rule, "operations": [operation]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
        **fields,
    }
    configuration = cluster.admin.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{kind}WebhookConfiguration",
            "metadata": {"name": "tests"},
            "webhooks": [webhook],
        }
    )
    try:
        yield
    finally:
        cluster.admin.request("DELETE", path_of(configuration))
        server.shutdown()
