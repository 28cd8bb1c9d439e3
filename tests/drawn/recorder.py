"""Watches a stage, and writes down its history."""

from unittest.mock import patch

from lastcall.kube.client import Kube
from lastcall.kube.gate import PROBE
from lastcall_sandbox.cluster.controller import AUTOSCALER_TAINT
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from tests.drawn.history import (
    ABSENT,
    NEVER,
    Answer,
    History,
    Pod,
    Series,
    Shown,
    Standing,
    Target,
)
from tests.drawn.manifests import DO_NOT_DISRUPT, KARPENTER_TAINT, VERSION
from tests.fakes.kubernetes.objects import (
    condition_of,
    controller_of,
    is_ready,
    is_terminating,
    name_of,
    uid_of,
)

_LEAD = 2.0  # Where a request goes depends on the seconds before it, so those must be on record.
_WATCH_LAG = 0.1


class Recorder:
    def __init__(self, stage, pools, hook_at):
        self.pods = {}  # By UID.
        self.nodes = {}  # Their names, by instance id.
        self._stage = stage
        self._pools = pools
        self._hook_at = hook_at
        self.deleting = set()  # Names of the pods that a drain has just asked to delete.
        self.history = History(self.now() + _LEAD, targets={name: Series(()) for name in pools})
        self.history.balancers = {name: pool.kind for name, pool in pools.items()}
        self._asked = {}  # By a review's UID: the pod that it named, and whether that was live.
        self._marked = {}  # By node: the Standing that its marks show.
        self._leaving = set()  # The nodes that are known to leave, whatever their marks.
        cluster = stage.cluster
        cluster.nodes.listeners.insert(0, self._on_node)
        for pod in cluster.pods.all():
            self._on_pod(pod, False)
        for life in cluster.kubelet.lives.values():
            self._on_life(life, "ready")
        cluster.pods.listeners.insert(0, self._on_pod)
        cluster.kubelet.listeners.append(self._on_life)
        stage.after_health_check = self._look_at_targets
        stage.exits.enter_context(patch.object(Kube, "request", self._noting_writes()))

    def now(self):
        return self._stage.clock.now() - self._hook_at

    def note(self, text, workload=""):
        self.history.notes.append((self.now(), workload, text))

    def note_proof(self, node, *, is_there):
        """Notes a proof that the node leaves, of a kind that the Node itself does not show."""
        if is_there:
            self._leaving.add(node)
        else:
            self._leaving.discard(node)
        self._note_standing(node)

    def note_call(self, request):
        """Notes which pod a call to the gate is for, before another pod can take its name."""
        named = (pod for pod in self.history.pods[::-1] if pod.name == request["name"])
        pod = next((pod for pod in named if pod.shown.values[-1] != ABSENT), None)
        self._asked[request["uid"]] = pod, bool(pod and not (pod.removed_by or pod.has_finished))

    def note_answers(self, calls):
        """Adds the gate's answers to the history, and notes which of them let a live pod go."""
        calls = [call for call in calls if call.name != PROBE]
        last_for = {self._asked[call.request["uid"]]: call for call in calls}
        told = {}
        for call in calls:
            pod, was_live = self._asked[call.request["uid"]]
            at = call.at - self._hook_at
            answer = _answer_in(call)
            subject = (call.user, pod or call.name)
            is_let_by = (
                answer in (Answer.ALLOWED, Answer.FAILED) and call is last_for[pod, was_live]
            )
            took = was_live and is_let_by and pod.removed_by == "eviction"
            took = took and pod.removed_at <= at + call.seconds + _WATCH_LAG
            options = (call.request.get("object") or {}).get("deleteOptions") or {}
            grace = options.get("gracePeriodSeconds")
            self.history.add_ask(at, call.user, call.name, pod, answer, took_pod=took, grace=grace)
            if told.get(subject) != answer:
                told[subject] = answer
                text = f"{call.user} asks for {call.name}: {answer}"
                self.history.notes.append((at, pod.workload if pod else "", text))

    def _noting_writes(self):
        """Returns a `Kube.request` that notes lastcall's writes, which the objects do not show."""
        request = Kube.request

        def noting(kube, method, url, *rest, **named):
            if method == "DELETE":
                self.deleting.add(url.rpartition("/")[2])
            if method != "GET" and PROBE not in url:
                self.history.writes.append((self.now(), f"{method} {url}"))
            return request(kube, method, url, *rest, **named)

        return noting

    def _on_node(self, node, deleted):
        self._marked[name_of(node)] = _standing_by_marks(node)
        self._note_standing(name_of(node))

    def _note_standing(self, node):
        marked = self._marked.get(node, Standing.OPEN)
        series = self.history.standings.setdefault(node, Series(Standing.OPEN))
        series.set(self.now(), Standing.LEAVING if node in self._leaving else marked)

    def _on_pod(self, manifest, deleted):
        metadata = manifest["metadata"]
        if metadata["namespace"] != self._stage.cluster.namespace:
            return
        if uid_of(manifest) not in self.pods:
            is_old = metadata["annotations"][VERSION] == "old"
            pod = Pod(name_of(manifest), metadata["labels"][APP_LABEL], is_old)
            self.pods[uid_of(manifest)] = pod
            self.history.pods.append(pod)
        pod = self.pods[uid_of(manifest)]
        if not pod.node and (node := manifest["spec"].get("nodeName")):
            pod.node = node
            self.note(f"{pod.name} is put on {node}", pod.workload)
        pod.do_not_disrupt.set(self.now(), metadata["annotations"].get(DO_NOT_DISRUPT))
        if is_terminating(manifest) and not pod.removed_by:
            pod.grace = metadata.get("deletionGracePeriodSeconds")
        if deleted or is_terminating(manifest):
            self._remove(pod, self._remover(manifest))
        controller = controller_of(manifest).get("kind", "")
        before = pod.shown.values[-1]
        shown = Shown(metadata["labels"], is_ready(manifest), is_terminating(manifest), controller)
        if pod.shown.set(self.now(), ABSENT if deleted else shown) and before != ABSENT:
            for change in _changes(before, shown):
                self.note(f"{pod.name} {change}", pod.workload)

    def _remover(self, manifest):
        if name_of(manifest) in self.deleting:
            self.deleting.remove(name_of(manifest))
            return "deletion"
        reason = condition_of(manifest, "DisruptionTarget").get("reason")
        return "eviction" if reason == "EvictionByEvictionAPI" else "controller"

    def _remove(self, pod, by):
        if not pod.removed_by:
            pod.removed_at = self.now()
            pod.removed_by = by
            self.note(f"{pod.name} is removed by {by}", pod.workload)

    def _on_life(self, life, what):
        pod = self.pods[life.uid]
        if what == "ready":
            pod.started_at = life.ready_at - self._hook_at
            pod.address = life.address
            return
        if what == "gone":
            pod.gone_at = self.now()
            if life.killed:
                self._remove(pod, "power")
        if pod.stopped_at == NEVER and pod.address:
            pod.stopped_at = self.now()
            self.note(f"{pod.name} stops", pod.workload)

    def _look_at_targets(self):
        controller = self._stage.cluster.controller
        for instance in controller.security_groups.keys() & self.nodes.keys():
            node = self.nodes[instance]
            is_blocked = controller.is_blocked(instance)
            if self.history.blocked.setdefault(node, Series(False)).set(self.now(), is_blocked):
                self.note(f"{node}'s security group {'loses' if is_blocked else 'gets'} its rule")
        for workload, pool in self._pools.items():
            series = self.history.targets[workload]
            before = series.values[-1]
            targets = tuple(map(self._target, [*pool.targets.values()]))
            if series.set(self.now(), targets):
                names = {pod.address: pod.name for pod in self.history.pods}
                for target in (target for target in targets if target not in before):
                    text = (
                        f"{workload}'s target {names.get(target.id, target.id)} is {target.health}"
                    )
                    if target.deregistered_by:
                        text += f", deregistered by {target.deregistered_by}"
                    self.note(text, workload)

    def _target(self, target):
        left_at = target.deregistered_at - self._hook_at if target.leaving else NEVER
        name = self.nodes.get(target.instance_id, target.instance_id)
        return Target(name, target.health, left_at, target.deregistered_by)


def _changes(old, new):
    if old.is_ready != new.is_ready:
        yield "is shown ready" if new.is_ready else "is shown unready"
    if old.controller != new.controller:
        yield f"is controlled by {new.controller or 'nothing'}"
    keys = sorted({key for key, _ in old.labels.items() ^ new.labels.items()})
    if keys:
        yield "has " + ", ".join(f"{key}={new.labels.get(key, '(none)')}" for key in keys)


def _answer_in(call):
    if call.response is None:
        return Answer.FAILED
    if call.is_refused and call.response["status"]["code"] == 404:
        return Answer.GONE
    if call.is_refused:
        return Answer.REFUSED
    return Answer.DRY_RUN if call.is_made_dry else Answer.ALLOWED


def _standing_by_marks(node):
    taints = {taint["key"] for taint in node["spec"].get("taints") or ()}
    if AUTOSCALER_TAINT in taints or is_terminating(node):
        return Standing.LEAVING
    if KARPENTER_TAINT in taints:
        return Standing.TAINTED
    return Standing.CORDONED if node["spec"].get("unschedulable") else Standing.OPEN
