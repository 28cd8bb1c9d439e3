"""AWS throttles, fails or denies, and events get lost or out of order."""

import pytest

from lastcall_sandbox.aws.interceptor import Fault
from tests.support.events import TICK
from tests.support.shop import Shop

# Each service, with the kind of failure that the default run tests. The other kinds are slow tests.
SERVICES = {
    "autoscaling": "throttle",
    "dynamodb": "deny",
    "ec2": "error",
    "eks": "throttle",
    "elasticloadbalancing": "deny",
    "sqs": "error",
}


@pytest.fixture(autouse=True)
def retry_without_waiting(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


def fail(cluster, actions, kind, seconds):
    fault = Fault(actions, kind, until=cluster.clock.now() + seconds)
    cluster.interceptor.faults.append(fault)
    return fault


@pytest.mark.parametrize(
    ("service", "kind"),
    [
        pytest.param(service, kind, marks=() if kind == quick else pytest.mark.slow)
        for service, quick in SERVICES.items()
        for kind in ("throttle", "error", "deny")
    ],
)
def test_an_api_that_fails_at_the_start_and_again_in_mid_drain(cluster, service, kind):
    shop = Shop(cluster, delay="20s")
    first = fail(cluster, f"{service}:*", kind, 8)
    cluster.groups.terminate(cluster.leaving)
    cluster.run(lambda: shop.pool.of(cluster.leaving.id)[0].leaving)
    cluster.function.stop()  # Or its caches would hide some of the failure.
    second = fail(cluster, f"{service}:*", kind, 70 if service == "sqs" else 30)

    shop.assert_drained_safely()

    assert first.hits
    assert second.hits
    assert cluster.trigger.crashes == []


def test_a_completion_that_fails_is_tried_again(cluster):
    shop = Shop(cluster)
    fault = fail(cluster, "*:CompleteLifecycleAction", "error", 150)
    cluster.groups.terminate(cluster.leaving)

    shop.assert_drained_safely()
    assert cluster.action().closed_at >= fault.until


def test_without_its_journal_the_function_keeps_every_node_waiting(cluster):
    shop = Shop(cluster, hook_timeout=30)
    cluster.begin()
    deadline = cluster.record().deadline
    fail(cluster, "dynamodb:*", "error", 200)
    unrecorded = cluster.add_node()
    cluster.groups.terminate(unrecorded)

    cluster.run_for("190s")

    assert cluster.is_held()
    assert cluster.is_held(unrecorded)
    assert cluster.finish().deadline == deadline
    assert not shop.shipper.killed
    cluster.finish(unrecorded)
    cluster.assert_completed_once()
    cluster.assert_completed_once(unrecorded)


def test_a_journal_that_cannot_be_written_keeps_the_node_waiting(cluster):
    shop = Shop(cluster, hook_timeout=30)
    fail(cluster, "dynamodb:PutItem", "error", 150)
    cluster.groups.terminate(cluster.leaving)

    shop.assert_drained_safely()


def test_a_record_that_cannot_be_read_holds_its_node_and_stops_no_other(cluster):
    cluster.groups.put_hook("workers", cluster.hook, timeout=120)
    item = {"pk": {"S": "open#sandbox"}, "sk": {"S": f"drain#{cluster.leaving.id}"}}
    cluster.cloud.client("dynamodb").put_item(
        TableName="lastcall-Journal", Item={**item, "format": {"N": "99"}, "body": {"S": "{}"}}
    )
    cluster.groups.terminate(cluster.leaving)

    assert cluster.scale_in(cluster.add_node()).outcome == "clean"
    cluster.run_for("5m")

    assert cluster.is_held()
    assert "its format is 99" in cluster.lines("Journal record unreadable")[0]["error"]


def test_one_target_group_that_cannot_be_read_is_waited_for_and_hides_no_other(cluster):
    broken = cluster.add_balancer("a-broken", "alb", members=[cluster.staying])
    shop = Shop(cluster)
    fault = fail(cluster, "*:DescribeTargetHealth", "error", 60)
    fault.when = lambda call: call.params["TargetGroupArn"] == broken.id
    cluster.begin()

    assert shop.pool.of(cluster.leaving.id)[0].leaving
    shop.assert_drained_safely()
    assert cluster.action().closed_at >= fault.until


def test_the_tick_restarts_a_lost_wake_up(cluster):
    shop = Shop(cluster)
    cluster.begin()

    lost = cluster.trigger.receive()
    cluster.trigger.delete(lost)

    assert len(lost) == 1
    shop.assert_drained_safely()
    assert cluster.metric("Ticks") == 1


def test_duplicate_late_and_reordered_messages_leave_one_chain_of_wake_ups(cluster):
    shop = Shop(cluster, shutdown="20s")
    cluster.lose_events = True
    cluster.groups.terminate(cluster.leaving)
    wake_up = {"detail-type": "lastcall Wake-up", "detail": {"due": 1e18}}
    for number in range(8):
        for message in (wake_up, TICK, cluster.hook_event(cluster.action())):
            cluster.trigger.send({**message, "id": number})
    cluster.run_for("10s")

    waiting = cluster.trigger.receive()
    cluster.trigger.delete(waiting)

    assert len(waiting) == 1
    shop.assert_drained_safely()


def test_an_instance_that_dies_in_mid_drain_is_released_and_its_session_counted(cluster):
    cluster.apps.pod("session", on=cluster.node)
    cluster.add_balancer("web")
    cluster.begin()

    cluster.groups.power_off(cluster.leaving)

    assert cluster.finish(limit="2m").outcome == "interrupted"
    cluster.assert_completed_once()


def test_a_bad_setting_keeps_every_node_waiting_until_it_is_corrected(cluster):
    shop = Shop(cluster, delay="10m")
    late = cluster.add_node()
    cluster.begin()
    cluster.stack.variables["LASTCALL_SESSION_SELECTOR"] = "app in (vnc"
    cluster.function.stop()
    cluster.groups.terminate(late)

    cluster.run_for("5m")

    assert cluster.is_held()
    assert cluster.is_held(late)
    assert cluster.marks(late) == set()
    assert "LASTCALL_SESSION_SELECTOR" in str(cluster.trigger.crashes[0])
    cluster.stack.variables["LASTCALL_SESSION_SELECTOR"] = ""
    assert cluster.finish(late).started_at < cluster.action(late).opened_at + 60
    cluster.finish()
    assert not shop.app.killed
