"""The real function, on the model of Kubernetes. The same scenario always plays the same way."""

import math
import random
from contextlib import ExitStack
from functools import cached_property, partial

from lastcall.kube.client import Kube
from lastcall_sandbox.cluster.karpenter_nodes import POOL_LABEL, KarpenterNodes
from lastcall_sandbox.cluster.kube_proxy import KubeProxy
from tests.handover.model.aws import ModelAws
from tests.handover.model.clients import Transport
from tests.handover.model.clock import TimerClock
from tests.handover.model.cluster import ModelCluster
from tests.handover.model.gate import ModelGate
from tests.handover.scenarios import SETTINGS
from tests.handover.stages.idle_polls import IdlePolls
from tests.simulation.aws import Instance
from tests.simulation.world import World

_STEP = 1.0
_NODE_OUTLIVES_INSTANCE = 3.0


class InMemory(World):
    def __init__(self, *, gate=False):
        super().__init__(**SETTINGS)
        self.name, self.exits = self.settings.cluster_name, ExitStack()
        self.clock = self.timers = TimerClock()
        self.cluster = cluster = ModelCluster(self.exits, self.clock, random.Random(0))
        self.aws = ModelAws(self.clock, self.name, self.power_off)
        self.balancers = self.aws.balancers
        self.node_groups = self.aws.node_groups
        self.after_health_check = lambda: None
        self.webhook = ModelGate(cluster, self.aws, self.bugs) if gate else None
        self._are_passes_stopped = False
        self._transport = Transport(cluster.store, self.bugs)
        self._proxy = KubeProxy(self.clock, cluster.services, cluster.slices)
        self._listening = set()  # Addresses of pods.
        cluster.kubelet.listeners.append(self._on_life)
        self.kube = Kube(self._transport)
        self._polls = IdlePolls(self.aws.queue, self._look, self._named_times)
        self.cold_start()
        self._check_health()

    def __enter__(self):
        self.exits.callback(random.setstate, random.getstate())
        random.seed(0)  # A pass shuffles its work.
        return self

    def __exit__(self, *error):
        self.exits.close()

    @cached_property
    def karpenter(self):
        return KarpenterNodes(self.cluster, self.timers)

    def add_managed_group(self, name):
        self.node_groups.names.add(name)

    def add_node(self, group="workers"):
        instance = self._launch(group)
        self.cluster.join(instance.node, instance.id)
        return instance

    def add_karpenter_node(self):
        instance = self._launch(group="")
        terminate = partial(self.power_off, instance)
        self.karpenter.register(instance.node, instance.id, {POOL_LABEL: "default"}, terminate)
        return instance

    def launch_node(self, boots_in, group="workers"):
        instance = self._launch(group)
        instance.is_pending = True

        def join():
            instance.is_pending = False
            self.cluster.join(instance.node, instance.id)

        self.clock.after(boots_in, join)
        return instance

    def held_nodes(self):
        return [each.node for each in self.aws.instances.values() if each.is_held]

    def give_security_group(self, *instances):
        for instance in instances:
            instance.security_group = self.cluster.controller.security_groups[instance.id] = (
                "sg-own"
            )

    def power_off(self, instance):
        instance.off_at = min(instance.off_at, self.now)
        self.cluster.kubelet.power_off(instance.node)
        self.clock.after(_NODE_OUTLIVES_INSTANCE, partial(self._forget, instance))

    def off_at(self, instance):
        return instance.off_at

    def records(self, instance):
        found = (drain for drain in self.drains() if drain.instance_id == instance.id)
        return sorted(found, key=lambda drain: drain.started_at)

    def stop_passes(self, *, stopped):
        self._are_passes_stopped = stopped

    def kill_after(self, writes):
        self._transport.writes_to_live = writes

    def wait(self, until):
        self.run(until, "1m")

    def _launch(self, group):
        number = len(self.aws.instances)
        instance = Instance(f"i-{number:04}", f"node-{number}", group)
        self.aws.instances[instance.id] = instance
        return instance

    def _forget(self, instance):
        if not instance.group:
            self.karpenter.release(instance.node)
        self.cluster.forget(instance.node)

    def _step(self, end):
        if self._are_passes_stopped:
            self.clock.time = min(end, self.now + _STEP)
            return
        reads, began = self.aws.journal_reads, self.now
        super()._step(min(end, began + _STEP, self._polls.due))  # A timer may have sent an event.
        if self.aws.journal_reads > reads:
            self._polls.note_pass(began)
        # To keep a pod out of an NLB takes each poll, and no blocker names the end of that.
        has_nlb_of_pods = any(pool.kind == "ip" for pool in self.balancers.pools.values())
        if not has_nlb_of_pods and (self._runtime.known or self._polls.due < math.inf):
            self._polls.update(self.now)

    def _look(self):
        """All that a pass could find changed, or have changed."""
        targets = [
            (target.instance_id, target.health, target.leaving)
            for pool in self.balancers.pools.values()
            for target in pool.listed()
        ]
        targets += [each.is_pending for each in self.aws.instances.values()]
        waits = [(each.stage, each.kind, each.subject) for each in self._blockers()]
        return self.cluster.store.changes, targets, waits

    def _named_times(self):
        drains = [known.drain for known in self._runtime.known.values()]
        asks = [(each, ask) for each in drains if each.gate for ask in each.gate.asks.values()]
        times = [each.until for each in self._blockers()]
        times += [drain.departure.deadline_of(ask) for drain, ask in asks]
        times += [ask.lapses_at for _, ask in asks]
        return [at for at in times if at]

    def _blockers(self):
        return [each for known in self._runtime.known.values() for each in known.drain.blockers]

    def _on_life(self, life, what):
        (self._listening.add if what == "ready" else self._listening.discard)(life.address)

    def _check_health(self):
        self.balancers.check_health(self._passes)
        self.after_health_check()
        self.clock.after(_STEP, self._check_health)

    def _passes(self, target):
        if instance := self.aws.instances.get(target.instance_id):
            is_up = self.now < instance.off_at and not self.cluster.controller.is_blocked(
                instance.id
            )
            return is_up and self._proxy.is_healthy(instance.node, target.port)
        return target.instance_id in self._listening
