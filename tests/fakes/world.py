"""The real function, with its queue and its tick, on the fake AWS and the model of Kubernetes.

An hour takes milliseconds. The function's threads run one after another, so a history repeats
exactly. Slow calls also add up, which is harder on a pass than real threads are.
"""

import json
import math
import random
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

from lastcall.aws.journal import Journal
from lastcall.clock import format_time
from lastcall.errors import ApiError, LastcallError
from lastcall.events import TERMINATING, Command
from lastcall.function import handle
from lastcall.kube.client import Kube
from lastcall.messages import write_message
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall_sandbox.timing import seconds
from tests.fakes.aws import FakeAws, Instance
from tests.fakes.clock import FakeClock, Killed
from tests.fakes.kubernetes.clients import Transport
from tests.fakes.kubernetes.cluster import ModelCluster
from tests.fakes.kubernetes.rbac import FUNCTION
from tests.support.events import HOOK_TYPE, SPOT_TYPE, TICK_TYPE
from tests.support.rules import settings

_FUNCTION_TIMEOUT = 30.0
_VISIBILITY_TIMEOUT = 35.0
_DELIVERY_TIME = 0.05
_BATCH_SIZE = 10
_FIRST_TICK = 37
_THREAD_POOLS = (
    "lastcall.tasks.ThreadPoolExecutor",
    "lastcall_sandbox.cluster.evictions.ThreadPoolExecutor",
)


class World:
    """Use it in a `with` block. `values` are the function's settings, by their field names."""

    def __init__(self, controllers, **values):
        self.exits = ExitStack()
        self.bugs = []  # Errors that the function would survive, but that fail a test.
        self.metrics = Counter()
        self.kills = 0  # How many invocations Lambda has stopped.
        self.settings = settings(**values)
        self.clock = FakeClock()
        self.aws = FakeAws(self.clock, self.settings.cluster_name)
        self.cluster = ModelCluster(self.exits, self.clock, controllers, self.bugs.append)
        self.transport = Transport(self.cluster.server, FUNCTION)
        self.kube = Kube(self.transport)
        self._next_tick = self.now + _FIRST_TICK
        self.cold_start()

    def __enter__(self):
        for pool in _THREAD_POOLS:
            self.exits.enter_context(patch(pool, _OneThread))
        self.exits.callback(random.setstate, random.getstate())
        random.seed(0)  # A pass shuffles its work.
        return self

    def __exit__(self, *error):
        self.exits.close()

    @property
    def now(self):
        return self.clock.now()

    def cold_start(self):
        """Gives the function a new Lambda environment, with empty caches."""
        self.runtime = Runtime(self.settings, self.aws, self.clock)
        self.runtime.log = _Log(self)
        self.runtime.connect = lambda: self.kube

    def launch(self, group):
        """Starts an instance that has no Node yet."""
        number = len(self.aws.instances)
        instance = Instance(f"i-{number:04}", f"node-{number}", group, self.now)
        self.aws.instances[instance.id] = instance
        return instance

    def add_node(self, group="workers"):
        instance = self.launch(group)
        self.cluster.join(instance.node, instance.id)
        return instance

    def terminate(self, instance):
        """Opens the instance's lifecycle action, and sends the hook's event."""
        instance.opened_at = self.now
        detail = {
            "AutoScalingGroupName": instance.group,
            "LifecycleHookName": self.settings.hook_name,
            "EC2InstanceId": instance.id,
            "LifecycleTransition": TERMINATING,
        }
        self.publish("aws.autoscaling", HOOK_TYPE, detail)

    def interrupt(self, instance):
        """Sends a Spot warning. The instance is off two minutes later."""
        instance.off_at = min(instance.off_at, self.now + 120)
        detail = {"instance-id": instance.id, "instance-action": "terminate"}
        self.publish("aws.ec2", SPOT_TYPE, detail)

    def command(self, verb, instance, span=0):
        """Queues an operator's command, such as "force"."""
        command = Command(str(self.now), verb, instance.id, "operator", self.now, span)
        self.aws.queue.append(write_message(command))

    def publish(self, source, kind, detail):
        """Queues an event, as EventBridge does."""
        event = {"source": source, "detail-type": kind, "time": format_time(self.now)}
        self.aws.queue.append(json.dumps(event | {"detail": detail}))

    def run_for(self, span):
        end = self.now + seconds(span)
        while self.now < end:
            self.step(end)

    def run(self, until, limit="3h"):
        """Runs until the condition holds, and fails if that takes longer than the limit."""
        end = self.now + seconds(limit)
        while not until():
            assert self.now < end, (
                f"still waiting: {[drain.blockers[:2] for drain in self.drains()]}"
            )
            self.step(end)

    def step(self, end):
        """Invokes the function once. With an empty queue, waits for the next tick or for `end`."""
        self.aws.expire_actions()
        if self.now >= self._next_tick:
            self._next_tick += 60
            self.publish("aws.events", TICK_TYPE, {})
        if self.aws.queue:
            self._invoke()
        else:
            self.clock.advance_to(min(end, self._next_tick))
        if self.bugs:
            raise self.bugs[0]

    def drains(self):
        """Returns the journal's open and finished drains. No fault or latency applies to that."""
        with patch.multiple(self.aws, faults={}, latency=0.0, calls=[]):
            journal = Journal(self.aws, self.settings)
            return [*journal.read_open().drains, *journal.read_finished()]

    def _invoke(self):
        """Delivers one batch. If the invocation fails, the batch blocks the queue for a while."""
        queue = self.aws.queue
        batch = queue[:_BATCH_SIZE]
        del queue[:_BATCH_SIZE]
        self.clock.sleep(_DELIVERY_TIME)
        started_at = self.now
        records = [{"eventSource": "aws:sqs", "body": body} for body in batch]
        self.clock.kill_at = started_at + _FUNCTION_TIMEOUT
        try:
            handle(self.runtime, {"Records": records}, _FUNCTION_TIMEOUT)
        except (Killed, ApiError) as crash:
            if isinstance(crash, Killed):
                self.kills += 1
            queue[:0] = batch
            self.clock.advance_to(started_at + _VISIBILITY_TIMEOUT)
            self.cold_start()
        self.clock.kill_at = math.inf


class _OneThread:
    """A ThreadPoolExecutor that runs its tasks in order, on the caller's thread."""

    map = map

    def __init__(self, *_, **__):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return None


class _Log(Telemetry):
    """Prints nothing. Keeps the function's metrics, and each error that it did not expect."""

    def __init__(self, world):
        self._world = world

    def info(self, *_, **fields):
        pass

    warning = released = flush = info

    def count(self, name, amount=1):
        self._world.metrics[name] += amount

    def failure(self, message, error, drain=None, **fields):
        self.count("Errors")
        if not isinstance(error, LastcallError):
            self._world.bugs.append(error)
