"""Plays a scenario on a stage, with lastcall or with a plain drain, and returns its history."""

import itertools
from functools import partial

from lastcall.kube.gate import PROBE
from lastcall_sandbox.cluster.admin import path_of, pod_path
from lastcall_sandbox.cluster.drainers import evict, is_daemon
from lastcall_sandbox.cluster.kubelet import START
from tests.drawn import leftovers, manifests, scenarios
from tests.drawn.evictors import NodeRemoval
from tests.drawn.history import NEVER, Departure, Disruption
from tests.drawn.recorder import Recorder
from tests.drawn.scenarios import HOLD
from tests.drawn.scene import Scene
from tests.fakes.kubernetes.objects import is_finished, is_terminating, name_of, uid_of

_HEALTH_CHECKS = 25  # For nodes that have no pod of a Local Service to turn unhealthy.
_PRELUDE = 30  # For mishaps that come before the hook.
_AFTERMATH = 300
_KUBECTL_RETRY = 5


def play(stage, scenario, *, plain=False):
    """Plays the scenario, and returns its History.

    `plain` drains the node as kubectl would, without lastcall. If the scenario has an evictor,
    `plain` instead expects a stage that has lastcall and its hook, but no gate.
    """
    with stage:
        return _Play(stage, scenario, plain).run()


class _Play:
    def __init__(self, stage, scenario, plain):
        self._stage = stage
        self._scenario = scenario
        self._is_plain = plain
        self._admin = stage.cluster.admin
        self._kubelet = stage.cluster.kubelet
        self._scene = Scene(stage, scenario)
        stage.run_for(_HEALTH_CHECKS)
        hook_at = stage.clock.now() + _PRELUDE
        self._hook_at = hook_at
        self._recorder = Recorder(stage, self._scene.pools, hook_at)
        self._recorder.nodes |= {instance.id: instance.node for instance in self._scene.instances}
        stage.after_health_check()
        self._kubelet.first_tick = hook_at + scenario.kubelet_tick_at
        self._leaving = []
        self._removals = {}  # By node.
        self._has_gate = scenario.evictor is not None and not plain
        self._failing_calls = set()
        self._outages = []
        self._calls = itertools.count()
        self._passes_go_on_at = 0
        self._marks = {
            name_of(node): leftovers.marks_of(node) for node in stage.cluster.nodes.all()
        }
        if self._has_gate:
            stage.webhook.fails = self._fails

    def run(self):
        stage = self._stage
        history = self._recorder.history
        self._plan_departure(self._scene.instances[0], at=0)
        if self._scenario.new_node_at is not None:
            self._at(self._scenario.new_node_at, self._add_node)
        if self._scenario.buys_nodes:
            self._scene.start_launcher(self._scenario.evictor, self._note_purchase)
        for mishap in self._scenario.mishaps:
            self._plan(mishap)
        for life in list(self._kubelet.lives.values()):
            self._plan_end_of_work(life, "ready")
        self._kubelet.listeners.append(self._plan_end_of_work)

        stage.run(lambda: all(map(self._is_over, self._leaving)), limit=5 * HOLD)
        stage.run_for(_AFTERMATH + max(0, self._passes_go_on_at - self._recorder.now()))
        history.ended_at = self._recorder.now()
        if self._has_gate:
            self._recorder.note_answers(stage.webhook.calls)
            history.leftovers += leftovers.find(stage.cluster, self._recorder, self._marks)
        for instance, departure in zip(self._leaving, history.departures, strict=True):
            self._conclude(instance, departure)
        return history

    def _is_over(self, instance):
        removal = self._removals.get(instance.node)
        return self._stage.off_at(instance) < NEVER or (removal and removal.is_over())

    def _conclude(self, instance, departure):
        """Copies lastcall's records into the departure.

        Of several records, the first that admits a disruption or a blind spot gives the outcome.
        """
        departure.off_at = self._stage.off_at(instance) - self._hook_at
        if departure.off_at < NEVER:
            self._recorder.history.notes.append((departure.off_at, "", f"{instance.node} is off"))
        if self._is_plain:
            return
        records = self._stage.records(instance)
        departure.records = tuple(
            (record.started_at - self._hook_at, (record.released_at or NEVER) - self._hook_at)
            for record in records
        )
        if records or not self._has_gate:
            telling = (record for record in records if record.disruptions or record.unvouched)
            departure.outcome = str(next(telling, records[-1]).outcome or "open")
        departure.disruptions = tuple(
            Disruption(str(disruption.kind), disruption.subject, disruption.text)
            for record in records
            for disruption in record.disruptions
        )
        if self._has_gate:
            departure.unseen = tuple(what for record in records for what in record.unvouched)

    def _fails(self, request):
        """Notes a call to the gate, and returns whether a mishap makes the call fail."""
        self._recorder.note_call(request)
        now = self._recorder.now()
        is_chosen = request["name"] != PROBE and next(self._calls) in self._failing_calls
        return is_chosen or any(
            outage.at <= now < outage.at + outage.lasts for outage in self._outages
        )

    def _at(self, moment, task):
        self._stage.timers.after(moment - self._recorder.now(), task)

    def _plan(self, mishap):
        match mishap:
            case scenarios.SuccessorFails():
                self._break_first_new_pod(mishap)
            case scenarios.NewVersion():
                self._at(mishap.at, partial(self._roll_out, mishap))
            case scenarios.SecondNodeLeaves():
                self._plan_departure(self._scene.instances[1], mishap.at)
            case scenarios.SecondEvictor():
                self._at(mishap.at, partial(self._join_removal, mishap.evictor))
            case scenarios.PassIsKilled():
                self._stage.kill_after(mishap.after_writes)
            case scenarios.EvictedFirst():
                self._at(mishap.at, partial(self._cordon_and_evict, self._scene.instances[0]))
            case scenarios.CallsFail():
                self._failing_calls.update(mishap.numbers)
            case scenarios.GateIsDown():
                self._outages.append(mishap)
            case scenarios.PassesStop():
                self._passes_go_on_at = mishap.at + mishap.lasts
                self._recorder.history.pass_outages.append((mishap.at, self._passes_go_on_at))
                self._at(mishap.at, partial(self._stage.stop_passes, stopped=True))
                self._at(self._passes_go_on_at, partial(self._stage.stop_passes, stopped=False))

    def _plan_departure(self, instance, at):
        departure = Departure(instance.node, at)
        evictor = self._scenario.evictor

        def begin():
            self._recorder.note(f"{instance.node} is to leave")
            if evictor:
                removal = NodeRemoval(
                    self._stage, self._recorder, evictor, instance, departure, self._marks
                )
                self._removals[instance.node] = removal
                removal.begin()
            elif self._is_plain:
                self._drain_plainly(instance, give_up_at=at + HOLD)
            else:
                self._stage.terminate(instance)

        self._leaving.append(instance)
        self._recorder.history.departures.append(departure)
        self._at(at, begin)

    def _join_removal(self, evictor):
        """Starts a second evictor, after the first, whose timer may be due at the same moment."""
        if removal := self._removals.get(self._scene.instances[0].node):
            removal.join(evictor)
        else:
            self._stage.timers.after(0.1, partial(self._join_removal, evictor))

    def _drain_plainly(self, instance, give_up_at):
        """Drains as `kubectl drain` does, with `--disable-eviction` once the hold is over."""
        pods = self._cordon_and_evict(instance)
        has_given_up = self._recorder.now() >= give_up_at
        for pod in pods:
            if has_given_up and not is_terminating(pod):
                self._recorder.deleting.add(name_of(pod))
                self._admin.attempt("DELETE", pod_path(pod))
        if pods:
            again = partial(self._drain_plainly, instance, give_up_at)
            self._stage.timers.after(_KUBECTL_RETRY, again)
        else:
            self._stage.power_off(instance)

    def _cordon_and_evict(self, instance):
        """Cordons the node, evicts each pod once, and returns the pods that were still there."""
        cordon = {"spec": {"unschedulable": True}}
        self._admin.request("PATCH", f"/api/v1/nodes/{instance.node}", cordon)
        pods = self._admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={instance.node}")
        pods = [pod for pod in pods if not is_daemon(pod) and not is_finished(pod)]
        for pod in pods:
            evict(self._admin, pod)
        return pods

    def _add_node(self):
        instance = self._scene.add_node()
        self._recorder.nodes[instance.id] = instance.node
        self._recorder.note(f"{instance.node} joins")

    def _note_purchase(self, instance):
        self._recorder.nodes[instance.id] = instance.node
        self._recorder.history.bought.append(instance.node)
        self._recorder.note(f"{instance.node} is bought")

    def _roll_out(self, mishap):
        self._recorder.note(f"{mishap.workload} gets a new version", mishap.workload)
        path = path_of(self._scene.apps[mishap.workload].manifest)
        self._admin.request("PATCH", path, manifests.new_version(is_stuck=mishap.is_stuck))

    def _break_first_new_pod(self, mishap):
        app = self._scene.apps[mishap.workload]
        first_new = len(app.lives)

        def on_pod(manifest, deleted):
            # The pods of a stuck rollout do not count.
            lives = [life for life in app.lives[first_new:] if life.span(START) < HOLD]
            pod = self._recorder.pods.get(uid_of(manifest))
            if lives and lives[0].uid == uid_of(manifest) and pod.broken[0] == NEVER:
                start = self._recorder.now() + lives[0].span(START)
                begins = start + mishap.after if mishap.after else self._recorder.now()
                pod.broken = begins, start + mishap.after + mishap.lasts
                self._at(pod.broken[0], partial(self._kubelet.fail_probe, lives[0]))
                self._at(pod.broken[1], partial(self._kubelet.pass_probe, lives[0]))

        self._stage.cluster.pods.listeners.append(on_pod)

    def _plan_end_of_work(self, life, what):
        def finish():
            if life.running and life.signalled_at is None:
                self._recorder.pods[life.uid].has_finished = True
                self._kubelet.exit(life)

        work = next(
            workload.work for workload in self._scenario.workloads if workload.name == life.app
        )
        if work and what == "ready":
            self._stage.timers.after(work, finish)
