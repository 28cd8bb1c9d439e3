"""What someone who has the gate's secret, or its role, can and cannot do."""

import json
import uuid

import pytest

from lastcall.aws.session import call
from lastcall.events import Command
from lastcall.messages import write_message
from lastcall.settings import load_settings
from lastcall.verbs import Verb
from lastcall_sandbox.cluster.admin import pod_path
from tests.support.evictions import ask, cordon, until_over, web


def forge(cluster, **request):
    """Calls the gate's function as the holder of its secret can, and returns the answer."""
    webhook = cluster.webhook
    review = {"request": {"uid": "u", "userInfo": {"username": "admin"}, **request}}
    path = "/" + webhook.deployed.variables["LASTCALL_GATE_TOKEN"]
    reply = webhook.environments[0].invoke({"rawPath": path, "body": json.dumps(review)})
    return json.loads(reply["body"])["response"]


def forge_eviction(cluster, life, **options):
    eviction = {"deleteOptions": options}
    return forge(cluster, namespace=cluster.apps.namespace, name=life.name, object=eviction)


def open_records(cluster):
    contents = cluster.journal.read_open()
    return [
        *contents.drains,
        *(reminder for reminder in contents.reminders if reminder.KIND != "pulse"),
    ]


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["as it is", "in an envelope"])
def test_a_command_from_the_gates_role_is_refused_and_shown(cluster, lastcall, is_wrapped):
    session = cluster.apps.pod("session", on=cluster.node).first
    cluster.begin()
    settings = load_settings(cluster.stack.variables)

    def send(aws):
        body = write_message(Command("1", Verb.FORCE, cluster.leaving.id, "x", cluster.clock.now()))
        envelope = {"body": body, "attributes": {"SenderId": "AROAOPERATOR:alice"}}
        call(
            aws,
            "sqs:SendMessage",
            QueueUrl=settings.queue_url,
            MessageBody=json.dumps(envelope) if is_wrapped else body,
            MessageGroupId=settings.cluster_name,
            MessageDeduplicationId=uuid.uuid4().hex,
        )
        cluster.run_for("10s")

    send(cluster.cloud.as_gate)
    assert session.signalled_at is None
    assert "the gate's role sent a message that is not a hint" in lastcall("status").out

    send(cluster.cloud.admin)
    assert session.signalled_at is not None


def test_the_gates_role_writes_only_hints_and_a_command_among_them_is_dropped(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    cluster.begin()
    dynamodb = cluster.cloud.as_gate.client("dynamodb")
    body = write_message(Command("1", Verb.FORCE, cluster.leaving.id, "x", cluster.clock.now()))

    def put(partition):
        item = {"pk": {"S": partition}, "sk": {"S": "pulse#gate"}, "body": {"S": body}}
        dynamodb.put_item(TableName="lastcall-Journal", Item=item)

    with pytest.raises(dynamodb.exceptions.ClientError, match="AccessDenied"):
        put("open#sandbox")
    put("hints#sandbox")
    cluster.tick()
    cluster.run_for("10s")

    assert session.signalled_at is None
    assert cluster.journal.read_hints(10) == {}


def test_the_secret_does_nothing_on_a_node_that_is_not_cordoned(cluster):
    karpenters = cluster.add_karpenter_node()
    lives = [web(cluster).first, web(cluster, on=karpenters.node, name="other").first]
    cluster.tick()

    for _ in range(3):
        answers = [forge_eviction(cluster, life) for life in lives]
        answers.append(forge(cluster, resource={"resource": "nodes"}, name=karpenters.node))
        assert answers == [{"uid": "u", "allowed": True}] * 3
        cluster.run_for("5s")

    assert open_records(cluster) == []
    assert cluster.marks() | cluster.marks(karpenters) == set()


@pytest.mark.slow
def test_the_secret_stops_no_ordinary_pod_on_a_cordoned_node(cluster):
    life = web(cluster).first
    cordon(cluster)

    for _ in range(24):
        forge_eviction(cluster, life, gracePeriodSeconds=0)
        cluster.run_for("5s")
    cluster.run_for("3m")

    assert life.signalled_at is None
    assert cluster.record().outcome == "called-off"


@pytest.mark.parametrize("is_first", [True, False])
def test_the_secret_shortens_no_grace_period_on_a_node_that_leaves(cluster, is_first):
    life = web(cluster, shutdown="20s").first
    cluster.cluster.autoscaler.taint(cluster.node)

    for is_forged in (is_first, not is_first):
        if is_forged:
            forge_eviction(cluster, life, gracePeriodSeconds=1)
        else:
            ask(cluster, life)
        cluster.run_for("3s")
    cluster.run(lambda: life.signalled_at)

    metadata = cluster.admin.request("GET", pod_path(life.pod))["metadata"]
    assert (
        metadata["deletionGracePeriodSeconds"] == life.pod["spec"]["terminationGracePeriodSeconds"]
    )


@pytest.mark.also_real
@pytest.mark.parametrize("endpoint", ["", "vpce-0123"], ids=["its own", "one that was there"])
def test_a_drain_goes_through_the_private_gate_and_no_other_endpoint_reaches_it(
    make_cluster, endpoint
):
    cluster = make_cluster(gate="private", gate_endpoint_id=endpoint)
    app = web(cluster)

    assert until_over(cluster, cluster.kubectl_drain(cluster.leaving)) == "succeeded"
    assert app.first.signalled_at >= app.lives[1].ready_at
    assert cluster.scale_in().outcome == "clean"
    assert f"-{endpoint or 'gateendpoint'}.execute-api.eu-west-1." in cluster.webhook.url

    cluster.webhook.api.source_endpoint = "vpce-of-another-vpc"
    cluster.tick()

    assert cluster.webhook.calls[-1].status == 403
    assert cluster.metric("GateNotReached") == 1
