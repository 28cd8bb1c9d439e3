"""The platform team limits for how long a namespace's pods may hold a node."""

from dataclasses import replace

import pytest

from lastcall.errors import SettingsError
from tests.support.rules import NOW, Scene, names, pod, settings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", float("inf")),
        ("shop=10m", 600),
        ("*=1m, shop = 2h", 7200),
        ("*=1m,other=2h", 60),
        ("other=2h", float("inf")),
    ],
)
def test_a_namespace_has_its_own_limit_or_else_that_of_the_star(text, expected):
    assert settings(namespace_max_hold=text).max_hold_in("shop") == expected


@pytest.mark.parametrize("text", ["10m", "shop", "shop=", "shop=soon", "Shop=1m", "a=1m;b=2m"])
def test_a_limit_that_cannot_be_read_is_named(text):
    with pytest.raises(SettingsError, match="Example: LASTCALL_NAMESPACE_MAX_HOLD="):
        settings(namespace_max_hold=text)


def test_a_long_shutdown_is_given_up_at_the_limit_and_that_is_recorded():
    scene = Scene(namespace_max_hold="shop=10m")
    slow = pod("slow", grace=20_000, kill_at=NOW + 20_000)

    assert [blocker.subject for blocker in scene.plan(slow, at=599).blockers] == ["shop/slow"]
    assert scene.drain.disruptions == []
    assert "shop/slow" not in [blocker.subject for blocker in scene.plan(slow, at=601).blockers]
    assert "may die with the node" in scene.drain.disruptions[0].text


def test_a_pod_that_only_waits_for_another_namespaces_session_is_not_hurried():
    scene = Scene(namespace_max_hold="shop=1m")
    session = replace(pod("session", owner_kind=None), namespace="lab")
    shipper = pod("shipper", owner_kind="DaemonSet")
    last = pod("hub", labels={"app": "jupyterhub", "component": "hub"})

    plan = scene.plan(session, shipper, last, at=3 * 3600)

    assert names([*plan.evict, *plan.delete]) == []
