from dataclasses import replace

import pytest

from lastcall.drain.pods.shinyproxy import CREATED, INSTANCE, MAX_LIFETIME, REALM, SHARED_LABEL
from lastcall_cli.orphans import Census, Store, find_orphans
from tests.support.rules import NOW, pod

HOUR = 3600


def app(age=HOUR, lifetime="-1", labels=None, **fields):
    annotations = {REALM: "r", CREATED: str(int(NOW - age) * 1000), MAX_LIFETIME: lifetime}
    labels = {"openanalytics.eu/sp-proxied-app": "true", INSTANCE: "aaa", **(labels or {})}
    return pod(
        "sp-pod", None, labels=labels, annotations=annotations, created_at=NOW - age, **fields
    )


def server(age, config="aaa", realm="r"):
    starts = (None if age is None else NOW - age,)
    return pod(f"server-{age}", labels={REALM: realm, INSTANCE: config}, container_starts=starts)


def verdicts(apps, servers, store=Store.UNKNOWN, realms=(), earlier=None):
    orphans = find_orphans(Census(NOW, apps, servers, frozenset(realms)), store, earlier)
    return [(orphan.rule, orphan.proven) for orphan in orphans]


@pytest.mark.parametrize("store", Store)
def test_a_pod_well_past_its_lifetime_is_proven_in_every_mode(store):
    assert verdicts([app(76 * 60, "60")], [server(9 * HOUR)], store) == [("overdue", True)]


@pytest.mark.parametrize(
    "in_use",
    [
        app(74 * 60, "60"),
        app(8 * HOUR, "-1"),
        app(8 * HOUR, "0"),
        app(8 * HOUR, "soon"),
        app(8 * HOUR, "60", container_starts=(NOW - 60,)),
        app(8 * HOUR, "60", labels={SHARED_LABEL: "true"}),
        app(labels={INSTANCE: "matches-no-server"}),
    ],
)
def test_doubt_means_in_use(in_use):
    assert verdicts([in_use], [server(9 * HOUR)], Store.MEMORY) == []


@pytest.mark.parametrize(
    ("servers", "store", "expected"),
    [
        ([server(60)], Store.UNKNOWN, [("restarted-server", False)]),
        ([server(60)], Store.MEMORY, [("restarted-server", True)]),
        ([server(60)], Store.SURVIVES, []),
        ([server(60, config="bbb")], Store.UNKNOWN, []),
        ([server(60, config="bbb")], Store.MEMORY, [("restarted-server", True)]),
        ([server(60), server(9 * HOUR)], Store.MEMORY, []),
        ([server(None)], Store.MEMORY, []),
    ],
)
def test_a_restarted_server_proves_an_orphan_only_with_a_memory_store(servers, store, expected):
    assert verdicts([app()], servers, store) == expected


def test_a_missing_server_is_proven_by_two_lists_ten_minutes_apart():
    others = [server(9 * HOUR, realm="other")]
    earlier = Census(NOW - 600, [app()], others, frozenset())

    assert verdicts([app()], others) == [("no-server", False)]
    assert verdicts([app()], others, earlier=earlier) == [("no-server", True)]
    assert verdicts([app()], others, earlier=replace(earlier, at=NOW - 599))[0][1] is False
    assert verdicts([app()], others, earlier=replace(earlier, servers=[server(1)]))[0][1] is False
    assert verdicts([app()], others, realms=["r"], earlier=earlier) == []


def test_an_app_with_no_realm_and_no_server_is_suspected_and_never_proven():
    lost = replace(app(), annotations={})
    earlier = Census(NOW - 600, [lost], [], frozenset())

    assert verdicts([lost], [], earlier=earlier) == [("no-server", False)]
    assert verdicts([lost], [server(9 * HOUR)]) == verdicts([lost], [], realms=["r"]) == []
