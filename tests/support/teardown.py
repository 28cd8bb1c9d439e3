import yaml

from lastcall.clock import Clock
from lastcall_sandbox.cluster.admin import RefusedError
from tests.support.paths import ROOT

MARKER = "/api/v1/namespaces/kube-public/configmaps/lastcall-teardown"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
BALANCED = {"type": "LoadBalancer", "ports": [{"port": 80}]}


class SteppedClock(Clock):
    """A clock that moves only when someone sleeps."""

    def __init__(self):
        self._now = 1000.0

    def now(self):
        return self._now

    def sleep(self, seconds):
        self._now += max(0.0, seconds)


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "infra" / name).read_text()))


def marker(cluster):
    found = cluster.admin.attempt("GET", MARKER)
    return found and found["data"]


def is_untouched(cluster):
    return marker(cluster) is None and not cluster.admin.items(
        POLICIES, fieldSelector="metadata.name!=lastcall"
    )


def fates(result):
    return {resource["id"]: resource["fate"] for resource in result.json["resources"]}


def token_of(cluster, account):
    path = f"/api/v1/namespaces/default/serviceaccounts/{account}/token"
    return cluster.admin.request("POST", path, {"spec": {}})["status"]["token"]


def refusal(attempt, *arguments):
    try:
        attempt(*arguments)
    except RefusedError as error:
        return str(error)
    return ""
