"""The function is killed, or runs twice at once."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.client import BaseClient

from lastcall.clock import Clock
from lastcall.function import handle
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.settings import load_settings
from tests.support.cases import slow
from tests.support.killer import Killer
from tests.support.shop import Shop

RACERS = 4


@pytest.mark.parametrize("moment", [*slow("before"), "after"])
@pytest.mark.parametrize("share", [0, *slow(1, 2)])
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


class ClockWithoutSleep(Clock):
    def __init__(self, clock):
        self.now = clock.now

    def sleep(self, seconds):
        pass


@pytest.mark.also_real
def test_direct_invocations_that_race_open_one_drain(cluster, monkeypatch):
    shop = Shop(cluster)
    cluster.lose_events = True
    cluster.groups.terminate(cluster.leaving)
    settings = load_settings(cluster.stack.variables)
    event = cluster.hook_event(cluster.action())
    all_about_to_write = threading.Barrier(RACERS, timeout=60)
    call = BaseClient._make_api_call
    arrivals = itertools.count()
    winners = []

    def write_together(client, name, params):
        if name != "PutItem" or next(arrivals) >= RACERS:
            return call(client, name, params)
        all_about_to_write.wait()
        winners.append(call(client, name, params))
        return winners[-1]

    def race(_):
        handle(
            Runtime(settings, cluster.cloud.as_function, ClockWithoutSleep(cluster.clock)),
            event,
            30,
        )

    monkeypatch.setattr(BaseClient, "_make_api_call", write_together)
    with ThreadPoolExecutor(RACERS) as pool:
        list(pool.map(race, range(RACERS)))

    assert len(winners) == 1
    assert len(cluster.open_drains()) == 1
    assert cluster.marks() == {"cordon", "taint", "label"}
    shop.assert_drained_safely()
