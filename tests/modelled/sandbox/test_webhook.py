"""The sandbox runs the gate as AWS would: with its own rights, behind API Gateway's limits."""

import pytest
import urllib3

from lastcall_sandbox.cluster.drainers import EKS_USER, evict
from lastcall_sandbox.timing import wait_until


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(gate="true")


@pytest.mark.also_real
def test_the_gate_holds_an_evictor_that_calls_from_a_timer(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, start="20s")
    cluster.timers.after(1, lambda: cluster.upgrade(cluster.leaving))

    cluster.run(lambda: app.first.gone_at)

    review = cluster.webhook.calls[0]
    assert review.name == app.first.name
    assert review.user == EKS_USER
    assert review.is_refused
    assert app.lives[1].ready_at <= app.first.signalled_at
    assert cluster.webhook.lines[0]["message"] == "Held"
    assert cluster.lines("Held") == []
    assert 403 not in {call.status for call in cluster.interceptor.calls if call.by_gate}


@pytest.mark.parametrize("trouble", ["fails", "throttled", "no rights", "stack deleted"])
def test_a_call_that_fails_lets_the_eviction_through(cluster, trouble):
    chosen, other = cluster.apps.deployment("app", 2, on=cluster.node).lives
    cluster.cluster.drainers.cordon(cluster.node)
    evict(cluster.admin, other.pod)
    if trouble == "fails":
        cluster.webhook.fails = lambda review: review["name"] == chosen.name
    elif trouble == "throttled":
        cluster.webhook.api.burst = 0
    elif trouble == "no rights":
        cluster.interceptor.allows_gate = lambda call: False
    else:
        cluster.stack.delete()

    evict(cluster.admin, chosen.pod)

    status = {"throttled": 429, "no rights": 200}.get(trouble, 503)
    answers = [(review.status, review.is_refused) for review in cluster.webhook.calls]
    assert answers == [(200, True), (status, False)]
    wait_until(lambda: chosen.signalled_at, "the pod to be stopped")
    assert other.signalled_at is None


@pytest.mark.also_real
def test_karpenter_retries_while_the_gate_refuses_to_let_it_delete_the_node(cluster):
    instance = cluster.add_karpenter_node()
    pool = cluster.add_balancer("web", "alb", delay="20s")

    removal = cluster.disrupt(instance)
    cluster.run(lambda: removal.ending)

    times = [refusal.at for refusal in removal.refusals if refusal.name == instance.node]
    assert len(times) >= 2
    assert all(pool.quiet_at(target) < instance.off_at for target in pool.of(instance.id))


@pytest.mark.also_real
def test_the_autoscaler_is_told_that_an_eviction_succeeded_and_never_asks_again(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, start="30s")

    removal = cluster.scale_down(cluster.leaving)
    cluster.run(lambda: removal.ending)

    (review,) = (review for review in cluster.webhook.calls if review.name == app.first.name)
    assert removal.ending == "succeeded"
    assert review.is_made_dry
    assert removal.accepted[app.first.name] < app.lives[1].ready_at <= app.first.signalled_at


def test_api_gateway_has_only_the_templates_route(cluster):
    url = cluster.webhook.url
    with urllib3.PoolManager(ca_certs=str(cluster.rig.control_plane.ca_file)) as http:
        replies = [
            http.request("GET", url),
            http.request("POST", f"{url}/more", json={}),
            http.request("POST", url, json={}),
        ]
    assert [reply.status for reply in replies] == [404, 404, 400]
    assert sum(environment.invocations for environment in cluster.webhook.environments) == 1
