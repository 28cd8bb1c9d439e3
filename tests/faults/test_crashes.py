"""The function is killed, or runs twice at once."""

import itertools
import threading

import pytest
from botocore.client import BaseClient

from lastcall.clock import Clock
from lastcall.function import handle
from lastcall.kube.client import Kube
from lastcall.reconcile.runtime import Runtime
from lastcall.settings import load_settings
from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.aws.functions import CrashError
from tests.support.shop import Shop


class Killed(BaseException):
    pass


class Killer:
    """Kills the function at one write. Its other threads then get no call through either."""

    def __init__(self, cluster, patch, number, moment):
        self.victim = None
        self._dead = False
        self._left = number
        self._moment = moment
        self._lock = threading.Lock()
        aws, kube, invoke = BaseClient._make_api_call, Kube.request, cluster.function._invoke

        def call_aws(client, name, params):
            if client._request_signer._credentials.access_key != FUNCTION_KEY:
                return aws(client, name, params)
            writes = not name.startswith(("Describe", "Query"))
            return self._call(name, writes, lambda: aws(client, name, params))

        def call_kube(client, method, url, *rest, **named):
            return self._call(
                url, method != "GET", lambda: kube(client, method, url, *rest, **named)
            )

        def invoke_or_die(payload):
            try:
                return invoke(payload)
            except Killed:
                self._dead = False
                cluster.function.stop()
                raise CrashError("killed") from None

        patch.setattr(BaseClient, "_make_api_call", call_aws)
        patch.setattr(Kube, "request", call_kube)
        patch.setattr(cluster.function, "_invoke", invoke_or_die)

    def _call(self, name, writes, call):
        with self._lock:
            if self._dead:
                raise Killed
            fatal = writes and self._left == 0
            self._left -= writes
            if fatal:
                self._dead, self.victim = True, name
        if not fatal:
            return call()
        if self._moment == "after":
            call()
        raise Killed


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("share", range(3))
def test_the_function_can_be_killed_at_every_write(make_cluster, moment, share):
    victims = []
    for number in itertools.count(share, 3):
        cluster = make_cluster()
        shop = Shop(cluster, shutdown="0s", delay="2s")
        with pytest.MonkeyPatch.context() as patch:
            killer = Killer(cluster, patch, number, moment)
            cluster.groups.terminate(cluster.leaving)
            cluster.run(lambda c=cluster: not c.is_held() and not c.open_drains())
        print(f"killed {moment} write {number}: {killer.victim}")
        shop.assert_drained_safely()
        if killer.victim is None:
            break
        victims.append(killer.victim)
    assert len(victims) >= 6


def test_a_crashed_batch_blocks_the_queue_and_the_deadline_survives_it(cluster, monkeypatch):
    shop = Shop(cluster)
    cluster.begin()
    deadline = cluster.record().deadline
    Killer(cluster, monkeypatch, 0, "before")
    cluster.run(lambda: cluster.trigger.crashes)
    invocations = cluster.function.invocations

    cluster.run_for("30s")

    assert cluster.function.invocations == invocations
    assert shop.assert_drained_safely().deadline == deadline


class NoNaps(Clock):
    def __init__(self, clock):
        self.now = clock.now

    def sleep(self, seconds):
        pass


def test_direct_invocations_that_race_open_one_drain(cluster):
    shop = Shop(cluster)
    cluster.groups.terminate(cluster.leaving)
    settings, event = load_settings(cluster.stack.variables), cluster.hook_event(cluster.action())
    racers = [
        threading.Thread(
            target=handle,
            args=(Runtime(settings, cluster.cloud.as_function, NoNaps(cluster.clock)), event, 30),
        )
        for _ in range(4)
    ]

    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()

    shop.assert_drained_safely()
