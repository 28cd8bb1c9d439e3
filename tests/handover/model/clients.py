"""Two ways to call the model: as an administrator, and as a function with its own rights."""

import json
import math
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import yaml
from kubernetes.client import Configuration

from lastcall.kube.gate import PROBE
from lastcall_sandbox.cluster.admin import Admin, RefusedError
from tests.handover.model.api import Call, answer
from tests.handover.model.store import StatusError
from tests.simulation.world import Killed
from tests.support.modelled.admission import admit

FUNCTION, GATE = "lastcall", "lastcall-gate"  # Their groups.
_INFRA = Path(__file__).parents[3] / "infra"
_LATENCY = 0.01  # So that the cluster can change between two calls of a pass.


class ModelAdmin(Admin):
    def __init__(self, store, name="admin"):
        self._store = store
        self._user = {"username": name, "groups": ["system:masters"]}

    def as_user(self, name):
        return ModelAdmin(self._store, name)

    def request(self, method, path, body=None, **query):
        store, call = self._store, Call.parse(method, path)
        try:
            body = admit(store, store.post_review, call, body, query, self._user)
            return answer(store, call, body, query)
        except StatusError as error:
            raise RefusedError(error.code, str(error)) from None


class Transport:
    """Stands in for the official ApiClient, so that all of the function's own client runs."""

    configuration = Configuration(host="https://model.invalid")
    user_agent = "model"

    def __init__(self, store, bugs, group=FUNCTION, latency=_LATENCY):
        self.writes_to_live = math.inf  # Lambda kills the function after so many more.
        self._store = store
        self._bugs = bugs
        self._group, self._latency = group, latency

    def close(self):
        pass

    def call_api(self, method, url, headers, body, _request_timeout):
        path, _, query = url.removeprefix(self.configuration.host).partition("?")
        call, body = Call.parse(method, path), json.loads(json.dumps(body))
        try:
            reply = self._answer(call, body, dict(parse_qsl(query)), headers["Content-Type"])
            status = 201 if method == "POST" else 200
        except StatusError as error:
            status, reply = error.code, error.body
        except Exception as error:
            self._bugs.append(error)  # The function would take it for an outage.
            raise
        if method != "GET" and call.plural != "events" and call.name != PROBE:
            self.writes_to_live -= 1
            if self.writes_to_live == 0:
                raise Killed
        return SimpleNamespace(status=status, read=json.dumps(reply).encode)

    def _answer(self, call, body, query, content_type):
        store, user = self._store, {"username": self._group, "groups": [self._group]}
        if self._latency:
            store.clock.sleep(self._latency)
        authorize(call, self._group)
        body = admit(store, store.post_review, call, body, query, user)
        return answer(store, call, body, query, content_type)


def authorize(call, caller=FUNCTION):
    """Comes before the path is looked up, so a resource that is not served can give 403."""
    resource = "/".join(filter(None, (call.plural, call.subresource)))
    group = call.api_version.rpartition("/")[0]
    if resource and not _is_granted(caller, group, resource, call.verb, call.name):
        message = f'cannot {call.verb} resource "{resource}" in API group "{group}"'
        raise StatusError(403, "Forbidden", message)


def manifests_in(name):
    return list(yaml.safe_load_all((_INFRA / name).read_text()))


@lru_cache(1000)
def _is_granted(caller, group, resource, verb, name):
    asked = {"apiGroups": group, "resources": resource, "verbs": verb}
    return any(
        all({value, "*"} & set(rule.get(key, ())) for key, value in asked.items())
        and name in rule.get("resourceNames", [name])
        for rule in _rules_of(caller)
    )


@cache
def _rules_of(caller):
    manifests = manifests_in("gate.yaml" if caller == GATE else "rbac.yaml")
    bound = {
        each["roleRef"]["name"]
        for each in manifests
        if each["kind"] == "ClusterRoleBinding"
        and any(subject["name"] == caller for subject in each["subjects"])
    }
    roles = [each for each in manifests if each["kind"] == "ClusterRole"]
    return [rule for role in roles if role["metadata"]["name"] in bound for rule in role["rules"]]
