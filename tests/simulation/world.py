"""The real function in a world that is all in memory, so that an hour takes milliseconds.

Its threads run one after another. So a history repeats exactly, and slow calls add up, which is
harder on a pass than real threads are.
"""

import json
import math
from contextlib import contextmanager
from unittest.mock import patch

from lastcall.aws.journal import Journal
from lastcall.clock import Clock, format_time
from lastcall.drain.model.marks import EXCLUDE_LABEL
from lastcall.errors import ApiError, LastcallError
from lastcall.events import HOOK_TYPE, SPOT_TYPE, TERMINATING, TICK_TYPE, Command, write_command
from lastcall.function import handle
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall_sandbox.timing import seconds
from tests.simulation.aws import Aws, Instance, TargetGroup
from tests.simulation.kube import Cluster, Pod
from tests.support.rules import NOW, settings

_TIMEOUT, _VISIBILITY_TIMEOUT, _DELIVERY = 30.0, 35.0, 0.05


class Killed(BaseException):
    """By Lambda, at the function's timeout."""


class SimulatedClock(Clock):
    def __init__(self):
        self.time, self.kill_at = NOW, math.inf

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += max(0.0, seconds)
        if self.time > self.kill_at:
            self.time = self.kill_at
            raise Killed


class _OneThread:
    def __init__(self, workers):
        self.map = map

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return None


class _Log(Telemetry):
    def __init__(self, world):
        self._world = world

    def info(self, *_, **fields):
        pass

    warning = released = flush = info

    def count(self, name, amount=1):
        self._world.metrics[name] = self._world.metrics.get(name, 0) + amount

    def failure(self, message, error, drain=None, **fields):
        self.count("Errors")
        (self._world.failures if isinstance(error, LastcallError) else self._world.bugs).append(
            error
        )


class World:
    def __init__(self, **values):
        self.settings, self.clock = settings(**values), SimulatedClock()
        self.aws, self.kube = Aws(self.clock, self.settings.cluster_name), Cluster(self.clock)
        self.failures, self.bugs, self.metrics, self.kills = [], [], {}, 0
        self._next_tick = NOW + 37
        self.cold_start()

    @property
    def now(self):
        return self.clock.now()

    def cold_start(self):
        self._runtime = Runtime(self.settings, self.aws, self.clock)
        self._runtime.log, self._runtime.connect = _Log(self), lambda: self.kube

    def add_node(self, group="workers"):
        number = len(self.aws.instances)
        instance = Instance(f"i-{number:04}", f"node-{number:04}", group)
        self.aws.instances[instance.id] = instance
        self.kube.add_node(instance.node, instance.id)
        return instance

    def add_pod(self, instance, kind="app", grace=30, needs=1):
        name = f"{len(self.kube.pods):04}-{kind}"
        pod = self.kube.pods[name] = Pod(name, kind, instance.node, grace, needs, self.now)
        return pod

    def add_target_group(self, members, delay=10, protocol="HTTP", owner=None):
        # Scattered, as ARNs are, so that the order of making says nothing of the order of reading.
        name = f"group-{len(self.aws.target_groups) * 7919 % 10007:05}"
        tags = {"elbv2.k8s.aws/cluster": owner} if owner else {}
        times = {member.id: math.inf for member in members}
        group = self.aws.target_groups[name] = TargetGroup(name, delay, protocol, tags, times)
        return group

    def terminate(self, instance):
        instance.opened_at = self.now
        detail = {
            "AutoScalingGroupName": instance.group,
            "LifecycleHookName": self.settings.hook_name,
            "EC2InstanceId": instance.id,
            "LifecycleTransition": TERMINATING,
        }
        self.publish("aws.autoscaling", HOOK_TYPE, detail)

    def interrupt(self, instance):
        instance.off_at = min(instance.off_at, self.now + 120)
        detail = {"instance-id": instance.id, "instance-action": "terminate"}
        self.publish("aws.ec2", SPOT_TYPE, detail)

    def command(self, verb, instance, span=0):
        command = Command(str(self.now), verb, instance.id, "operator", self.now, span)
        self.aws.queue.append(write_command(command))

    def run_for(self, span):
        end = self.now + seconds(span)
        while self.now < end:
            self._step(end)

    def run(self, until, limit="3h"):
        end = self.now + seconds(limit)
        while not until():
            assert self.now < end, f"still waiting: {[one.blockers[:2] for one in self.drains()]}"
            self._step(end)

    def finish(self, instance, limit="3h"):
        self.run(lambda: not instance.is_held, limit)
        return self.record(instance)

    def scale_in(self, instance, limit="3h"):
        self.terminate(instance)
        return self.finish(instance, limit)

    def drains(self):
        with self._unhindered():
            journal = Journal(self.aws, self.settings)
            return [*journal.read_open().drains, *journal.read_finished()]

    def record(self, instance):
        return next((drain for drain in self.drains() if drain.instance_id == instance.id), None)

    def is_cordoned(self, instance):
        return bool(self.kube.nodes[instance.node]["spec"].get("unschedulable"))

    def is_labelled(self, instance):
        return EXCLUDE_LABEL in self.kube.nodes[instance.node]["metadata"]["labels"]

    def publish(self, source, kind, detail):
        event = {"source": source, "detail-type": kind, "time": format_time(self.now)}
        self.aws.queue.append(json.dumps(event | {"detail": detail}))

    def _step(self, end):
        self.aws.expire_actions()
        if self.now >= self._next_tick:
            self._next_tick += 60
            self.publish("aws.events", TICK_TYPE, {})
        if not self.aws.queue:
            self.clock.time = min(end, self._next_tick)
            return
        batch, self.aws.queue[:] = self.aws.queue[:10], self.aws.queue[10:]
        self.clock.sleep(_DELIVERY)
        started, records = self.now, [{"eventSource": "aws:sqs", "body": body} for body in batch]
        self.clock.kill_at = started + _TIMEOUT
        try:
            with patch("lastcall.tasks.ThreadPoolExecutor", _OneThread):
                handle(self._runtime, {"Records": records}, _TIMEOUT)
        except (Killed, ApiError) as crash:
            self.kills += isinstance(crash, Killed)
            self.aws.queue[:0], self.clock.time = batch, started + _VISIBILITY_TIMEOUT
            self.cold_start()
        self.clock.kill_at = math.inf
        if self.bugs:
            raise self.bugs[0]  # A pass survives one, but a test must not.

    @contextmanager
    def _unhindered(self):
        with patch.multiple(self.aws, faults={}, latency=0.0, calls=[]):
            yield
