"""Who may do what, by the ClusterRoles in infra/ that a user would apply."""

from functools import cache, lru_cache

import yaml

from tests.fakes.kubernetes.store import StatusError
from tests.support.paths import ROOT

_MASTERS = "system:masters"
ADMIN = {"username": "admin", "groups": [_MASTERS]}
FUNCTION = {"username": "lastcall", "groups": ["lastcall"]}
GATE = {"username": "lastcall-gate", "groups": ["lastcall-gate"]}
_INFRA = ROOT / "infra"


def authorize(user, call):
    """Raises StatusError unless the user may make the call. A user of None has not signed in.

    The API server does this before it looks the path up, so an unknown resource can give 403.
    """
    if user is None:
        raise StatusError(401, "Unauthorized", "Unauthorized")
    if _MASTERS in user["groups"] or not call.plural:
        return
    if not any(_is_granted(group, call) for group in user["groups"]):
        message = f'cannot {call.verb} resource "{call.resource}" in API group "{call.api_group}"'
        raise StatusError(403, "Forbidden", message)


@cache
def manifests_in(file_name):
    return list(yaml.safe_load_all((_INFRA / file_name).read_text()))


@lru_cache(1000)
def _is_granted(group, call):
    asked = {"apiGroups": call.api_group, "resources": call.resource, "verbs": call.verb}
    return any(
        all({value, "*"} & set(rule.get(key, ())) for key, value in asked.items())
        and call.name in rule.get("resourceNames", [call.name])
        for rule in _rules_of(group)
    )


@cache
def _rules_of(group):
    manifests = [*manifests_in("rbac.yaml"), *manifests_in("gate.yaml")]
    bound = {
        binding["roleRef"]["name"]
        for binding in manifests
        if binding["kind"] == "ClusterRoleBinding"
        and any(subject["name"] == group for subject in binding["subjects"])
    }
    roles = [role for role in manifests if role["kind"] == "ClusterRole"]
    return [rule for role in roles if role["metadata"]["name"] in bound for rule in role["rules"]]
