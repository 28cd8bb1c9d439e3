"""The real function, on the model of Kubernetes. The same scenario always plays the same way."""

import math
from functools import cached_property, partial

from lastcall_sandbox.cluster.karpenter_nodes import POOL_LABEL, KarpenterNodes
from lastcall_sandbox.cluster.kube_proxy import KubeProxy
from tests.drawn.scenarios import SETTINGS
from tests.drawn.stages.idle_polls import IdlePolls
from tests.fakes.gate import InMemoryGate
from tests.fakes.kubernetes.controllers import ALL_CONTROLLERS
from tests.fakes.world import World

_STEP = 1.0
_LATENCY = 0.01  # So that the cluster can change between two requests of a pass.
_NODE_OUTLIVES_INSTANCE = 3.0


class InMemory(World):
    """A World with the methods of the sandbox that a scenario needs, and with health checks."""

    def __init__(self, *, gate=False):
        super().__init__(ALL_CONTROLLERS, **SETTINGS)
        self.name = self.settings.cluster_name
        self.timers = self.clock
        self.balancers = self.aws.balancers
        self.node_groups = self.aws.node_groups
        self.after_health_check = lambda: None
        self.webhook = InMemoryGate(self) if gate else None
        self.aws.on_release = self.power_off
        self.transport.latency = lambda method, path: _LATENCY
        self._are_passes_stopped = False
        self._proxy = KubeProxy(self.clock, self.cluster.services, self.cluster.slices)
        self._listening = set()  # Addresses of pods.
        self.cluster.kubelet.listeners.append(self._on_life)
        self._polls = IdlePolls(self.aws.queue, self._snapshot, self._named_times)
        self._check_health()

    @cached_property
    def karpenter(self):
        return KarpenterNodes(self.cluster, self.timers)

    def add_managed_group(self, name):
        self.node_groups.names.add(name)

    def add_karpenter_node(self):
        instance = self.launch(group="")
        terminate = partial(self.power_off, instance)
        self.karpenter.register(instance.node, instance.id, {POOL_LABEL: "default"}, terminate)
        return instance

    def launch_node(self, boots_in, group="workers"):
        """Starts an instance whose Node joins after `boots_in` seconds."""
        instance = self.launch(group)
        instance.is_pending = True

        def join():
            instance.is_pending = False
            self.cluster.join(instance.node, instance.id)

        self.clock.after(boots_in, join)
        return instance

    def held_nodes(self):
        return [instance.node for instance in self.aws.instances.values() if instance.is_held]

    def give_security_group(self, *instances):
        for instance in instances:
            instance.security_group = "sg-own"
            self.cluster.controller.security_groups[instance.id] = "sg-own"

    def power_off(self, instance):
        instance.off_at = min(instance.off_at, self.now)
        self.cluster.kubelet.power_off(instance.node)
        self.clock.after(_NODE_OUTLIVES_INSTANCE, partial(self._forget, instance))

    def off_at(self, instance):
        return instance.off_at

    def records(self, instance):
        """Returns the instance's drains, oldest first."""
        drains = (drain for drain in self.drains() if drain.instance_id == instance.id)
        return sorted(drains, key=lambda drain: drain.started_at)

    def stop_passes(self, *, stopped):
        self._are_passes_stopped = stopped

    def kill_after(self, writes):
        self.transport.writes_until_killed = writes

    def wait(self, until):
        self.run(until, "1m")

    def _forget(self, instance):
        if not instance.group:
            self.karpenter.release(instance.node)
        self.cluster.forget(instance.node)

    def step(self, end):
        if self._are_passes_stopped:
            self.clock.advance_to(min(end, self.now + _STEP))
            return
        reads = self.aws.journal_reads
        began = self.now
        super().step(min(end, began + _STEP, self._polls.due))  # A timer may have sent an event.
        if self.aws.journal_reads > reads:
            self._polls.note_pass(began)
        # Keeping a pod out of an NLB takes every poll, and no blocker says when that ends.
        has_nlb_of_pods = any(pool.kind == "ip" for pool in self.balancers.pools.values())
        if not has_nlb_of_pods and (self._open_drains() or self._polls.due < math.inf):
            self._polls.update(self.now)

    def _snapshot(self):
        """Returns everything that a pass could find changed, or could have changed itself."""
        targets = [
            (target.instance_id, target.health, target.leaving)
            for pool in self.balancers.pools.values()
            for target in pool.listed()
        ]
        targets += [instance.is_pending for instance in self.aws.instances.values()]
        waits = [(blocker.stage, blocker.kind, blocker.subject) for blocker in self._blockers()]
        return self.cluster.store.changes, targets, waits

    def _named_times(self):
        """Returns the times at which the open drains say that something is due."""
        drains = self._open_drains()
        asks = [(drain, ask) for drain in drains if drain.gate for ask in drain.gate.asks.values()]
        times = [blocker.until for blocker in self._blockers()]
        times += [drain.departure.deadline_of(ask) for drain, ask in asks]
        times += [ask.lapses_at for _, ask in asks]
        return [at for at in times if at]

    def _blockers(self):
        return [blocker for drain in self._open_drains() for blocker in drain.blockers]

    def _open_drains(self):
        """Returns the drains from the function's cache, which is far cheaper than the journal."""
        return [known.drain for known in self.runtime.known.values()]

    def _on_life(self, life, what):
        if what == "ready":
            self._listening.add(life.address)
        else:
            self._listening.discard(life.address)

    def _check_health(self):
        self.balancers.check_health(self._passes_health_check)
        self.after_health_check()
        self.clock.after(_STEP, self._check_health)

    def _passes_health_check(self, target):
        if instance := self.aws.instances.get(target.instance_id):
            is_blocked = self.cluster.controller.is_blocked(instance.id)
            is_up = self.now < instance.off_at and not is_blocked
            return is_up and self._proxy.is_healthy(instance.node, target.port)
        return target.instance_id in self._listening
