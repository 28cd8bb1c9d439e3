"""An abort wins, wherever it meets a running teardown. And others can see that one is on."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lastcall.kube import config_maps
from lastcall_cli.kube import admission_policies
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_cli.teardown import abort, context
from lastcall_cli.teardown.context import TeardownContext
from lastcall_sandbox.timing import wait_until
from tests.support.teardown import MARKER, is_untouched

# Just before each write: a module or class, its function, and which call of it.
WRITES = {
    "the first policy": (admission_policies.AdmissionPolicy, "install", 1),
    "the marker": (config_maps, "publish", 1),
    "the log": (config_maps, "add_to_log", 1),
    "the pod policy": (admission_policies.AdmissionPolicy, "install", 2),
}


def abort_now():
    return abort.abort(TeardownContext("sandbox", None, lambda: open_cluster(None)))


def before(monkeypatch, owner, name, number, interrupt):
    real = getattr(owner, name)
    calls = []

    def late(*arguments):
        calls.append(name)
        if len(calls) == number:
            interrupt()
        return real(*arguments)

    monkeypatch.setattr(owner, name, late)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.slow
def test_a_run_that_wakes_after_the_abort_undoes_its_own_write(
    cluster, estate, teardown, monkeypatch, write
):
    monkeypatch.setattr(abort, "_TIME_TO_STOP", 0.1)
    estate.service("web")
    app = cluster.apps.deployment("app")
    said = []
    before(monkeypatch, *WRITES[write], lambda: said.append(abort_now()))

    result = teardown()

    was_under_way, _ = said[0]
    assert result.code == 3
    assert result.json["aborted"] is True
    assert result.json["finished"] is False
    assert was_under_way is True
    assert is_untouched(cluster)
    assert app.first.signalled_at is None
    assert estate.resources.balancers == (write != "the pod policy")
    assert cluster.admin.attempt("GET", f"{MARKER}-deleted") is None


@pytest.mark.slow
def test_an_abort_waits_for_a_deletion_under_way_and_lists_it(
    cluster, estate, teardown, monkeypatch
):
    estate.service("web")
    app = cluster.apps.deployment("app")
    kube = open_cluster(None)
    aborts = []

    with ThreadPoolExecutor(1) as pool:

        def begin_abort():
            aborts.append(pool.submit(abort_now))
            wait_until(lambda: context.latest_run(kube).aborted, "the abort")
            cluster.run_for("1s")

        before(monkeypatch, context, "delete_if_there", 1, begin_abort)
        result = teardown()

    deleted = [f"Service {cluster.apps.namespace}/web"]
    assert aborts[0].result() == (True, deleted)
    assert result.json["deleted"] == deleted
    assert result.code == 3
    assert is_untouched(cluster)
    assert app.first.signalled_at is None


def test_a_run_that_is_taken_over_leaves_the_other_its_policy(cluster, teardown, monkeypatch):
    kube = open_cluster(None)
    before(monkeypatch, config_maps, "publish", 1, lambda: abort.begin_run(kube, "other"))

    result = teardown()

    assert result.code == 3
    assert not is_untouched(cluster)
    assert "Another run has taken" in result.err


@pytest.mark.slow
def test_doctor_status_and_plan_say_what_is_in_force(cluster, teardown, lastcall):
    def said():
        commands = ("doctor", "--local"), ("status",), ("plan", cluster.node)
        return [lastcall(*command).out for command in commands]

    assert not any("A teardown" in output for output in said())
    teardown()
    for output in said():
        assert "is at step report" in output
        assert "--abort" in output
    cluster.admin.request("DELETE", MARKER)
    assert all("lastcall-teardown-pods refuses new pods" in output for output in said())
