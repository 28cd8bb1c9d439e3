"""A deploy in mid-drain: an earlier release's own code opens the drain, and this one ends it."""

import pytest

from lastcall.verbs import Verb
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from tests.support.cluster import sessions_of
from tests.support.early import send
from tests.support.releases import RELEASES, unpack, without_the_policy
from tests.support.shop import Shop


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_drain_that_an_earlier_release_opened_is_finished(make_cluster, release, tmp_path):
    old_code = unpack(release, tmp_path)
    has_run = tmp_path / "has-run"
    with (old_code / "lastcall" / "app.py").open("a") as entry_point:
        entry_point.write(f"open({str(has_run)!r}, 'w').close()\n")
    cluster = make_cluster(fast=False)
    shop = Shop(cluster, shutdown="1s", delay="2s")
    session = cluster.apps.pod("session", on=cluster.node).first
    # More than one pass can read, so that the search is under way too.
    more = [
        cluster.add_balancer(f"x{number:02}", "alb", delay="1s", members=[cluster.leaving])
        for number in range(36)
    ]
    cluster.function.task_root = old_code
    with without_the_policy(cluster):
        cluster.groups.terminate(cluster.leaving)
        cluster.run(cluster.trigger.deliver)
    opened = cluster.record()
    assert has_run.exists(), "the earlier release must have opened the drain"
    assert sessions_of(opened) == [f"{cluster.apps.namespace}/session"]
    assert cluster.marks() == {"cordon", "taint", "label"}

    cluster.function.stop()
    cluster.function.task_root = None
    cluster.start_trigger()
    cluster.run(lambda: cluster.record().scan.done, "2m")
    cluster.run(lambda: cluster.record().revision > opened.revision, "2m")
    assert session.signalled_at is None
    cluster.cluster.kubelet.exit(session)

    finished = shop.assert_drained_safely()
    assert finished.started_at == opened.started_at
    assert finished.deadline == opened.deadline
    assert finished.timeline[: len(opened.timeline)] == opened.timeline
    quiet_at = max(pool.quiet_at(*pool.of(cluster.leaving.id)) for pool in more)
    assert quiet_at <= cluster.action().closed_at


@pytest.mark.slow
@pytest.mark.parametrize("then", ["finished", "called off"])
@pytest.mark.parametrize("state", ["detached", "unlisted"])
def test_a_handover_that_the_last_release_began(make_cluster, tmp_path, state, then):
    """Release 9cbf804 took labels off a pod, and left the pod with no controller."""
    cluster = make_cluster(fast=False, endpoint_lag="8s")
    app = cluster.apps.deployment(
        "web", on=cluster.node, serves=True, start="12s" if state == "detached" else "1s"
    )
    cluster.apps.service(app)
    before = app.first.labels
    cluster.function.task_root = unpack("9cbf804", tmp_path)
    taken = "pod-template-hash" if state == "detached" else APP_LABEL
    with without_the_policy(cluster):
        send(cluster, Verb.KEEP)
        cluster.run(lambda: cluster.trigger.deliver() and taken not in app.first.labels, "1m")

    cluster.function.stop()
    cluster.function.task_root = None
    if then == "finished":
        cluster.groups.terminate(cluster.leaving)
    else:
        send(cluster, Verb.REOPEN)
    cluster.start_trigger()
    record = cluster.finish()

    assert record.outcome == ("clean" if then == "finished" else "called-off")
    assert record.disruptions == []
    if (state, then) == ("detached", "called off"):
        assert app.first.labels == before
        assert app.first.signalled_at is None
        assert app.first.pod["metadata"]["ownerReferences"][0]["controller"]
    else:
        assert app.first.signalled_at >= app.lives[1].ready_at + 8


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_an_earlier_release_drains_under_this_releases_rbac(make_cluster, release, tmp_path):
    """An upgrade applies the RBAC and its admission policy first."""
    cluster = make_cluster(fast=False)
    app = cluster.apps.deployment("web", on=cluster.node, serves=True, start="1s", shutdown="1s")
    cluster.apps.service(app)
    cluster.function.task_root = unpack(release, tmp_path)
    cluster.start_trigger()

    cluster.groups.terminate(cluster.leaving)
    cluster.run(lambda: cluster.leaving.actions and not cluster.is_held(), "90s")

    assert app.first.gone_at <= cluster.action().closed_at
    assert not app.first.killed
    if release == RELEASES[-1]:  # The policy refuses the labels that 0.2.0 used for a handover.
        assert app.first.signalled_at >= app.lives[1].ready_at
