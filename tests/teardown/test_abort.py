"""An abort wins, wherever it meets a running teardown. And others can see that one is on."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lastcall.kube import config_maps
from lastcall_cli.kube import admission_policies, teardown_runs
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_cli.teardown import abort, context
from lastcall_cli.teardown.context import TeardownContext
from lastcall_sandbox.timing import wait_until
from tests.teardown.support import MARKER, is_untouched

# Just before each write: a module or class, its function, and which call of it.
WRITES = {
    "the first policy": (admission_policies.AdmissionPolicy, "install", 1),
    "the marker": (config_maps, "publish", 1),
    "the log": (config_maps, "add_to_log", 1),
    "the pod policy": (admission_policies.AdmissionPolicy, "install", 2),
}


def abort_now():
    return abort.abort(TeardownContext("sandbox", None, open_cluster(None), len))


def before(monkeypatch, owner, name, number, interrupt):
    real, calls = getattr(owner, name), []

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
    app, said = cluster.apps.deployment("app"), []
    before(monkeypatch, *WRITES[write], lambda: said.append(abort_now()))

    result = teardown()

    assert (result.code, result.json["aborted"], result.json["finished"]) == (3, True, False)
    assert (said[0][0], is_untouched(cluster), app.first.signalled_at) == (True, True, None)
    assert estate.resources.balancers == (write != "the pod policy")
    assert cluster.admin.attempt("GET", f"{MARKER}-deleted") is None


@pytest.mark.slow
def test_an_abort_waits_for_a_deletion_under_way_and_lists_it(
    cluster, estate, teardown, monkeypatch
):
    estate.service("web")
    app, kube, aborts = cluster.apps.deployment("app"), open_cluster(None), []

    with ThreadPoolExecutor(1) as pool:

        def begin_abort():
            aborts.append(pool.submit(abort_now))
            wait_until(lambda: teardown_runs.latest_run(kube).aborted, "the abort")
            cluster.run_for("1s")

        before(monkeypatch, context, "delete_if_there", 1, begin_abort)
        result = teardown()

    deleted = [f"Service {cluster.apps.namespace}/web"]
    assert (aborts[0].result(), result.json["deleted"]) == ((True, deleted), deleted)
    assert (result.code, is_untouched(cluster), app.first.signalled_at) == (3, True, None)


def test_a_run_that_is_taken_over_leaves_the_other_its_policy(cluster, teardown, monkeypatch):
    kube = open_cluster(None)
    before(monkeypatch, config_maps, "publish", 1, lambda: teardown_runs.begin_run(kube, "other"))

    result = teardown()

    assert (result.code, is_untouched(cluster)) == (3, False)
    assert "Another run has taken" in result.err


@pytest.mark.slow
def test_doctor_status_and_plan_say_what_is_in_force(cluster, teardown, lastcall):
    def said():
        commands = ("doctor", "--local"), ("status",), ("plan", cluster.node)
        return [lastcall(*each).out for each in commands]

    assert not any("A teardown" in each for each in said())
    teardown()
    assert all("is at step report" in each and "--abort" in each for each in said())
    cluster.admin.request("DELETE", MARKER)
    assert all("lastcall-teardown-pods refuses new pods" in each for each in said())
