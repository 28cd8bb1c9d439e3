import pytest

from lastcall.drain.pods.verdicts import (
    DO_NOT_DISRUPT,
    DS_EVICTION,
    MIRROR,
    OVERRIDE,
    SAFE_TO_EVICT,
    Wave,
    judge,
)
from tests.support.rules import NOW, pod, settings

SP = "openanalytics.eu/"
DAEMON = {"owner_kind": "DaemonSet"}
BARE = {"owner_kind": None}
EVICT_BARE = {"bare_pods": "evict"}


def noted(key, value):
    return {"annotations": {key: value}}


def labelled(key, value="true"):
    return {**BARE, "labels": {key: value}}


CASES = {
    "deployment": ({}, {}, "evict", Wave.ORDINARY),
    "job": ({"owner_kind": "Job"}, {}, "evict", Wave.ORDINARY),
    "critical": ({"critical": True}, {}, "evict", Wave.CRITICAL),
    "finished": ({**BARE, "phase": "Failed", **noted(OVERRIDE, "wait")}, {}, "skip", None),
    "mirror": ({"annotations": {MIRROR: "x", OVERRIDE: "evict"}}, {}, "skip", None),
    "bare": (BARE, {}, "wait", Wave.SESSIONS),
    "bare, evicted by setting": (BARE, EVICT_BARE, "evict", Wave.ORDINARY),
    "shinyproxy": (labelled(SP + "sp-proxied-app"), EVICT_BARE, "wait", Wave.SESSIONS),
    "old shinyproxy": (
        labelled(SP + "containerproxy-proxied-app"),
        EVICT_BARE,
        "wait",
        Wave.SESSIONS,
    ),
    "shared shinyproxy": (labelled(SP + "sp-delegate-proxy"), EVICT_BARE, "wait", Wave.SESSIONS),
    "jupyterhub": (labelled("component", "singleuser-server"), EVICT_BARE, "wait", Wave.SESSIONS),
    "selected": (
        {"labels": {"app": "vnc"}},
        {"session_selector": "app in (vnc)"},
        "wait",
        Wave.SESSIONS,
    ),
    "not selected": (
        {"labels": {"app": "web"}},
        {"session_selector": "app=vnc"},
        "evict",
        Wave.ORDINARY,
    ),
    "server": ({"labels": {"app": "shinyproxy"}}, {}, "evict", Wave.SERVERS),
    "server, safe to evict": (
        {"labels": {SP + "sp-realm-id": "r"}, **noted(SAFE_TO_EVICT, "true")},
        {},
        "evict",
        Wave.SERVERS,
    ),
    "server with redis": (
        {"labels": {"app": "shinyproxy"}},
        {"shinyproxy_sessions_survive": "true"},
        "evict",
        Wave.ORDINARY,
    ),
    "daemon": (DAEMON, {}, "evict", Wave.DAEMONS),
    "critical daemon": ({**DAEMON, "critical": True}, {}, "evict", Wave.CRITICAL_DAEMONS),
    "daemon kept by setting": (DAEMON, {"daemonsets": "keep"}, "skip", None),
    "daemon opted out": ({**DAEMON, **noted(DS_EVICTION, "false")}, {}, "skip", None),
    "daemon opted in": (
        {**DAEMON, **noted(DS_EVICTION, "true")},
        {"daemonsets": "keep"},
        "evict",
        Wave.DAEMONS,
    ),
    "daemon, not safe to evict": (
        {**DAEMON, **noted(SAFE_TO_EVICT, "false")},
        {},
        "evict",
        Wave.DAEMONS,
    ),
    "daemon tolerating all": (
        {**DAEMON, "tolerations": ({"operator": "Exists"},)},
        {},
        "skip",
        None,
    ),
    "daemon tolerating NoExecute": (
        {**DAEMON, "tolerations": ({"operator": "Exists", "effect": "NoExecute"},)},
        {},
        "evict",
        Wave.DAEMONS,
    ),
    "told to wait": ({"owner_kind": "Job", **noted(OVERRIDE, " Wait ")}, {}, "wait", Wave.SESSIONS),
    "told to evict": (
        {**labelled(SP + "sp-proxied-app"), **noted(OVERRIDE, "EVICT")},
        {},
        "evict",
        Wave.ORDINARY,
    ),
    "told to skip": (noted(OVERRIDE, "skip"), {}, "skip", None),
    "do not disrupt": (noted(DO_NOT_DISRUPT, "true"), {}, "wait", Wave.SESSIONS),
    "do disrupt": (noted(DO_NOT_DISRUPT, "false"), {}, "evict", Wave.ORDINARY),
    "protected a while": (
        {**noted(DO_NOT_DISRUPT, "1h"), "started_at": NOW - 60},
        {},
        "wait",
        Wave.SESSIONS,
    ),
    "protection over": (
        {**noted(DO_NOT_DISRUPT, "1h"), "started_at": NOW - 3601},
        {},
        "evict",
        Wave.ORDINARY,
    ),
    "protected, not started": (noted(DO_NOT_DISRUPT, "1h"), {}, "wait", Wave.SESSIONS),
    "not safe to evict": (noted(SAFE_TO_EVICT, "false"), {}, "wait", Wave.SESSIONS),
    "on completion": (noted(SAFE_TO_EVICT, "on-completion"), {}, "wait", Wave.SESSIONS),
    "bare but safe to evict": (
        {**BARE, **noted(SAFE_TO_EVICT, "true")},
        {},
        "evict",
        Wave.ORDINARY,
    ),
}


@pytest.mark.parametrize(("fields", "values", "action", "wave"), CASES.values(), ids=CASES)
def test_each_kind_of_pod_gets_its_rule(fields, values, action, wave):
    verdict = judge(pod(**fields), settings(**values), NOW)
    place = None if verdict.action == "skip" else verdict.wave  # A skipped pod is in no wave.
    assert verdict.action == action
    assert place == wave
    assert verdict.warning == ""


@pytest.mark.parametrize("key", [OVERRIDE, SAFE_TO_EVICT, DO_NOT_DISRUPT])
def test_an_unknown_value_waits_and_warns(key):
    verdict = judge(pod(**noted(key, "1d")), settings(), NOW)
    assert verdict.action == "wait"
    assert f"shop/app has the annotation {key}='1d', but the valid values are" in verdict.warning
