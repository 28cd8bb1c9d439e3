"""The gate must never be the outage, and the record must say what got past it."""

from lastcall_sandbox.aws.interceptor import Fault
from tests.support.evictions import web


def test_lastcalls_own_evictions_never_reach_the_gate_and_each_tick_probes_it(cluster):
    app = web(cluster)
    cluster.tick()
    assert cluster.scale_in().outcome == "clean"
    assert {review.name for review in cluster.webhook.calls} == {"lastcall-gate-probe"}
    assert bool(app.first.gone_at)
    assert cluster.metric("GateNotReached") == 0

    cluster.webhook.fails = lambda review: True
    cluster.tick()
    cluster.webhook.fails = lambda review: False
    cluster.interceptor.faults.append(Fault("dynamodb:BatchGetItem", "deny"))
    cluster.tick()
    cluster.interceptor.faults[:] = [
        Fault("dynamodb:PutItem", "deny", when=lambda call: call.by_gate)
    ]
    cluster.tick()

    unreached, broken, mute = (line["reason"] for line in cluster.lines("Gate not reached"))
    assert "does not reach" in unreached
    assert "dynamodb:BatchGetItem" in broken
    assert "dynamodb:PutItem" in mute
    assert cluster.metric("GateNotReached") == 3
