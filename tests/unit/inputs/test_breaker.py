"""The breaker, behind botocore's own hooks, with a server that hangs up on every call."""

import socketserver
import threading

import boto3
import pytest

from lastcall.aws.session import Aws, Breaker, calling
from lastcall.clock import Clock
from lastcall.errors import UnreachableError


@pytest.fixture
def silent(monkeypatch):
    """Yields an `Aws`, and a function that makes a call and returns whether the server got it."""
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    calls = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *_: calls.append(1)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        session = boto3.Session("dummy", "dummy", region_name="eu-west-1")
        aws = Aws(session, f"http://127.0.0.1:{server.server_address[1]}")

        def is_sent(service, action):
            calls.clear()
            with pytest.raises(UnreachableError), calling(action):
                getattr(aws.client(service), action)()
            return bool(calls)

        yield aws, is_sent
        server.shutdown()


def test_a_silent_api_costs_one_call_and_what_can_wait_sits_the_next_invocation_out(silent):
    aws, is_sent = silent
    aws.breaker = Breaker(Clock())
    groups = "autoscaling", "describe_auto_scaling_groups"
    states = "autoscaling", "describe_auto_scaling_instances"
    balancers = "elbv2", "describe_target_groups"

    assert [is_sent(*call) for call in (groups, groups, balancers)] == [True, False, True]
    aws.breaker.begin_invocation()
    assert [is_sent(*call) for call in (states, balancers, groups)] == [False, False, True]
    aws.breaker.begin_invocation()
    assert is_sent(*balancers)


def test_a_command_tries_every_call(silent):
    _, is_sent = silent
    assert [is_sent("elbv2", "describe_target_groups") for _ in range(2)] == [True, True]
