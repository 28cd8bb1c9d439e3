"""`history --summary`, on records as they are stored."""

import pytest

from tests.support.scenes.cli_summary import finished

EVICT = {"lastcall/drain": "evict"}


def test_a_summary_covers_more_than_the_ten_drains_of_a_list(cluster, lastcall):
    now = cluster.clock.now()
    for number in range(12):
        cluster.journal.add_to_history(finished(f"n{number}", now + 5, started_at=now))

    whole = lastcall("history", "--summary", "-o", "json").json
    part = lastcall("history", "--summary", "--limit", "3", "-o", "markdown").out

    assert whole["summary"]["drain_count"] == 12
    assert whole["summary"]["held_seconds"] == 60
    assert "- 3 drains." in part
    assert "left out by --limit" in part
    assert "No drain." in lastcall("history", "--summary", "--group", "other").out


@pytest.mark.also_real
@pytest.mark.parametrize("is_held_longer", [False, True])
def test_it_gives_the_seconds_of_each_outage_and_estimates_what_was_prevented(
    cluster, lastcall, is_held_longer
):
    apps = cluster.apps
    here = {"on": cluster.node, "start": "40s"}
    db = apps.statefulset("db", **here)
    for app in (db, apps.deployment("web", **here)):
        apps.service(app)
    apps.pod("slow", on=cluster.node, shutdown="3m" if is_held_longer else "0s", annotations=EVICT)
    cluster.cluster.kubelet.backdates_readiness = False

    cluster.scale_in()
    cluster.run_for("3m")

    found = lastcall("history", "--summary", "-o", "json").json["summary"]
    namespace = apps.namespace
    (outage,) = found["outages"]
    old, new = db.lives
    assert outage["workload"] == f"StatefulSet {namespace}/db"
    assert outage["unmeasured"] == 0
    assert outage["seconds"] == pytest.approx(new.ready_at - old.signalled_at, abs=2)
    assert found["prevented_estimate"] == [
        {"workload": f"Deployment {namespace}/web", "kind": "last-replica", "count": 1}
    ]
    assert "(an estimate)" in lastcall("history", "--summary").out


def test_a_fresh_install_speaks_of_no_earlier_release(cluster, lastcall):
    never_joined = cluster.groups.add("workers")
    cluster.scale_in()
    cluster.scale_in(never_joined)

    said = lastcall("history", "--summary").out + lastcall("doctor").out

    assert "2 drains" in said
    assert "earlier release" not in said


def test_a_bug_in_the_estimate_holds_no_node(cluster, monkeypatch):
    monkeypatch.setattr("lastcall.reconcile.one_pass.record_estimate", lambda *_: 1 / 0)
    cluster.apps.deployment("web", on=cluster.node)

    assert cluster.scale_in(limit="2m").outcome == "clean"
