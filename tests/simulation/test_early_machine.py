"""Seeded histories of drains that begin before any hook, played against the real function.

The steps are drawn by weight. Left to Hypothesis, most histories let no time pass with a cause.
"""

import math
import random
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from lastcall.drain.model.marks import AUTOSCALER_TAINT
from lastcall.events import HEALTH_TYPE, REBALANCE_TYPE
from tests.simulation.world import World
from tests.support.cases import slow

MINUTE = 60
HOLD, JOB_WAIT = 90 * MINUTE, 15 * MINUTE
NOTICES_WITHIN = 5 * MINUTE  # That a cause has gone: a tick, after the longest outage below.
KINDS = ["session", "job", "single", "budgeted", "app", "edge", "daemon"]
NODE = [0, 0, 0, 1]
DELIVERY = ["once", "twice", "late", "lost"]


STEPS = []


def step(weight=1, **choices):
    return lambda method: STEPS.extend([(method, choices)] * weight) or method


@dataclass
class Need:
    """A time in which a node must go. Pods that cannot move get until `last_at`."""

    node: str
    from_: float
    work_until: float
    last_at: float
    until: float = math.inf
    is_window: bool = False

    def excuses(self, kind, at):
        earliest = {"single": self.from_, "job": self.work_until}.get(kind, self.last_at)
        return earliest <= at <= self.until + NOTICES_WITHIN


class EarlyDrains:
    def __init__(self, pods, spare, delay):
        world = self.world = World(max_hold=f"{HOLD}s", on_rebalance="drain")
        self.nodes = [world.add_node(), world.add_node()]
        for instance, kinds in zip(self.nodes, pods, strict=True):
            for kind in kinds:
                world.add_pod(instance, kind)
        self.members = [*self.nodes, *([world.add_node()] if spare else [])]
        self.group = world.add_target_group(self.members, delay)
        world.kube.budget_allows = False
        self.needs, self.windows, self.kept, self.late = [], {}, {}, []
        self.lost_with_power = set()

    @step(8, span=[1, 30, 70, 400, 20 * MINUTE, 45 * MINUTE])
    def time_passes(self, span):
        for _ in range(math.ceil(span / MINUTE)):
            self.world.run_for(min(span, MINUTE))
            self.check_way_in()
            self.check_windows()

    @step(
        3,
        numbers=[[0], [0], [1], [0, 1]],
        code=["instance-stop", "system-reboot"],
        starts_in=[30 * MINUTE, 80 * MINUTE, 10 * HOLD],
        delivery=DELIVERY,
    )
    def maintenance_is_scheduled_or_moved(self, numbers, code, starts_in, delivery):
        start = self.world.now + starts_in
        for instance in self.staying(*numbers):
            self.end_window(instance)
            times = {"NotBefore": start, "NotAfter": start + 2 * HOLD}
            event = {key: datetime.fromtimestamp(at, UTC) for key, at in times.items()}
            instance.events = {code: event | {"Code": code, "InstanceEventId": code}}
            need = Need(
                instance.node,
                start - 17 * MINUTE,
                start - 7 * MINUTE,
                start - 7 * MINUTE,
                is_window=True,
            )
            self.needs.append(need)
            self.windows[instance.id] = start
            self.tell_health(instance, "upcoming", delivery)

    @step(number=NODE, delivery=DELIVERY)
    def maintenance_is_cancelled(self, number, delivery):
        self.end_window(self.nodes[number])
        self.tell_health(self.nodes[number], "closed", delivery)

    @step(number=NODE, delivery=DELIVERY)
    def a_rebalance_is_recommended(self, number, delivery):
        self.deliver("aws.ec2", REBALANCE_TYPE, {"instance-id": self.nodes[number].id}, delivery)

    @step()
    def late_events_come(self):
        self.world.aws.queue += reversed(self.late)
        self.late = []

    @step(2, number=NODE, taints=[False, True])
    def the_autoscaler_decides(self, number, taints):
        if node := self.world.kube.nodes.get(self.nodes[number].node):
            taint = {"key": AUTOSCALER_TAINT, "effect": "NoSchedule"}
            others = [one for one in node["spec"].get("taints", []) if one != taint]
            node["spec"]["taints"] = others + [taint] * taints

    @step(number=NODE)
    def an_operator_keeps_a_node(self, number):
        for instance in self.staying(number):
            self.kept.setdefault(instance.id, self.need_now(instance))
            self.command("keep", instance)

    @step(number=NODE)
    def an_operator_reopens_a_node(self, number):
        for instance in self.staying(number):
            self.command("reopen", instance)
            if not (record := self.world.record(instance)) or not record.causes:
                self.windows.pop(instance.id, None)
                if need := self.kept.pop(instance.id, None):
                    need.until = self.world.now

    @step(number=NODE)
    def an_operator_extends_a_kept_node(self, number):
        instance = self.nodes[number]
        if instance.id in self.kept and self.staying(number) and not instance.events:
            self.world.run_for(NOTICES_WITHIN)
            self.command("extend", instance, HOLD)
            self.kept[instance.id].last_at += HOLD

    @step(number=NODE, warns=[False, True])
    def the_instance_leaves(self, number, warns):
        for instance in self.staying(number):
            need = self.need_now(instance)
            self.windows.pop(instance.id, None)
            if warns and not instance.is_stopped:
                need.work_until = need.last_at = need.from_
                self.world.interrupt(instance)
            else:
                if kept := self.kept.get(instance.id):
                    need.last_at = max(need.last_at, kept.last_at)
                self.world.terminate(instance)

    @step(number=NODE)
    def the_instance_is_stopped_or_started(self, number):
        for instance in self.staying(number):
            instance.is_stopped ^= True
            if instance.is_stopped:
                self.lose_pods(instance)
                self.end_window(instance)
                del self.world.kube.nodes[instance.node]
            else:
                self.world.kube.add_node(instance.node, instance.id)

    @step(number=NODE, kind=["app", "job", "session"])
    def a_pod_comes_to_an_open_node(self, number, kind):
        for instance in self.staying(number):
            is_open = not instance.is_stopped and not self.world.is_cordoned(instance)
            if is_open and instance.id not in self.kept:
                self.world.add_pod(instance, kind)

    @step(calls=["ec2:*", "dynamodb:*", "elb*:*"], span=[20, 100])
    def aws_fails_for_a_while(self, calls, span):
        self.world.aws.faults = {calls: "error"}
        self.world.run_for(span)
        self.world.aws.faults = {}
        self.world.run_for(70)

    @step()
    def the_function_starts_cold(self):
        self.world.cold_start()

    def finish(self):
        world = self.world
        for number, instance in enumerate(self.nodes):
            self.end_window(instance)
            self.the_autoscaler_decides(number, taints=False)
            if instance.is_stopped:
                self.the_instance_is_stopped_or_started(number)
        self.late_events_come()
        world.run_for("3m")
        for number, instance in enumerate(self.nodes):
            if instance.id in self.kept:
                self.an_operator_reopens_a_node(number)
        world.run(lambda: all(drain.released_at for drain in world.drains()), "24h")
        world.run_for("3m")
        for pod in world.kube.pods.values():
            self.check_pod(pod)
        for instance in self.staying(0, 1):
            self.check_as_it_began(instance)

    def check_pod(self, pod):
        is_harmed = pod.kind in ("session", "job", "single") or pod.how == "deleted"
        if pod.kind == "budgeted" and pod.how and self.had_no_node_left(pod.signalled_at):
            is_harmed = False  # Its budget could never be met again.
        if pod.signalled_at is not None and is_harmed:
            needs = [need for need in self.needs if need.node == pod.node]
            is_excused = any(need.excuses(pod.kind, pod.signalled_at) for need in needs)
            assert is_excused, f"{pod.name} was stopped before it had to be"
        instance = next(one for one in self.nodes if one.node == pod.node)
        if instance.opened_at is not None and pod.name not in self.lost_with_power:
            assert pod.gone_at <= instance.closed_at, f"{pod.name} died with its instance"

    def had_no_node_left(self, at):
        return all(min(one.opened_at or math.inf, one.off_at) <= at for one in self.members)

    def check_way_in(self):
        """Unless one of the nodes must go or is off, lastcall leaves the balancer a target."""
        now = self.world.now
        is_needed = any(need.excuses("single", now) for need in self.needs)
        if not (is_needed or self.lost_with_power):
            assert math.inf in self.group.deregistered_at.values(), "no target is left"

    def check_windows(self):
        for key, start in list(self.windows.items()):
            instance = self.world.aws.instances[key]
            if self.world.now >= start:
                pods = self.world.kube.living(instance.node, self.world.now)
                assert not pods, f"{pods} run into the window"
                self.lose_pods(instance)
                self.end_window(instance)
                with suppress(KeyError):
                    self.world.kube.boot(instance.node)

    def check_as_it_began(self, instance):
        node = self.world.kube.nodes[instance.node]
        assert (node["metadata"]["labels"], node["metadata"]["annotations"]) == ({}, {})
        assert {key for key, value in node["spec"].items() if value} == {"providerID"}
        assert self.group.deregistered_at[instance.id] == math.inf, "it is back in its balancer"
        assert not any(
            pod.annotations for pod in self.world.kube.living(instance.node, self.world.now)
        )

    def staying(self, *numbers):
        found = [self.nodes[number] for number in numbers]
        return [one for one in found if one.opened_at is None and one.off_at == math.inf]

    def need_now(self, instance):
        now = self.world.now
        self.needs.append(Need(instance.node, now, now + JOB_WAIT, now + HOLD - 2 * MINUTE))
        return self.needs[-1]

    def end_window(self, instance):
        instance.events = {}
        self.windows.pop(instance.id, None)
        for need in self.needs:
            if need.node == instance.node and need.is_window:
                need.until = min(need.until, self.world.now)

    def lose_pods(self, instance):
        self.lost_with_power.add(instance.id)
        for pod in self.world.kube.living(instance.node, self.world.now):
            pod.gone_at = self.world.now
            self.lost_with_power.add(pod.name)

    def command(self, verb, instance, span=0):
        self.world.command(verb, instance, span)
        self.world.run_for(5)

    def tell_health(self, instance, status, delivery):
        detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "statusCode": status}
        detail["affectedEntities"] = [{"entityValue": instance.id}]
        self.deliver("aws.health", HEALTH_TYPE, detail, delivery)

    def deliver(self, source, kind, detail, delivery):
        self.world.publish(source, kind, detail)
        message = self.world.aws.queue.pop()
        self.world.aws.queue += [message] * (delivery in ("once", "twice"))
        self.late += [message] * (delivery in ("late", "twice"))


@pytest.mark.drawn
@pytest.mark.parametrize("seed", [*range(10), *slow(*range(10, 200))])
def test_nothing_is_harmed_before_it_must_be_and_a_node_that_stays_ends_as_it_began(seed):
    draw = random.Random(seed)
    random.seed(seed)  # A pass shuffles its work.
    pods = [draw.sample(KINDS, draw.randint(1, 5)) for _ in range(2)]
    history = EarlyDrains(pods, spare=draw.random() < 0.7, delay=draw.choice([0, 300]))
    print(pods, len(history.members))
    for method, choices in draw.choices(STEPS, k=draw.randint(5, 25)):
        arguments = {name: draw.choice(values) for name, values in choices.items()}
        print(round(history.world.now), method.__name__, arguments)
        method(history, **arguments)
    history.finish()
