"""Has the sandbox's stand-in for an evictor remove a node, and does what its operator would."""

import math
from functools import partial

from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL
from lastcall_sandbox.cluster.descheduler import deschedule
from lastcall_sandbox.cluster.drainers import KUBECTL_USER, evict, is_daemon
from lastcall_sandbox.cluster.evictions import Ending
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from tests.drawn import leftovers
from tests.drawn.history import NEVER
from tests.drawn.scenarios import (
    HOLD,
    Autoscaler,
    Descheduler,
    Karpenter,
    Kubectl,
    Script,
    Upgrade,
)

_KUBECTL_TIMEOUT = HOLD + 300
_CORDON_OUTLASTS_ROUNDS = 400
_SECOND_OPERATOR = "second-operator"
_WATCHED_FOR = 2100  # Enough for the autoscaler to give up three times.
_PICKS_AGAIN_AFTER = 60  # The real one takes up to ten minutes.
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


class NodeRemoval:
    """One node's removal by the scenario's evictor, whose steps are noted in the Departure."""

    def __init__(self, stage, recorder, evictor, instance, departure, marks_before):
        self._stage = stage
        self._recorder = recorder
        self._evictor = evictor
        self._instance = instance
        self._node = instance.node
        self._departure = departure
        self._cluster = stage.cluster
        self._after = stage.timers.after
        self._removal = None
        self._is_terminated = False
        self._second_removal = None
        self._marks_before = marks_before

    def begin(self):
        match self._evictor:
            case Kubectl(uncordons_after=cordon_lasts) | Script(uncordons_after=cordon_lasts):
                self._evict_under_cordon(cordon_lasts or _KUBECTL_TIMEOUT)
            case Descheduler(every=every, rounds=rounds):
                self._evict_under_cordon(every * (rounds - 1) + _CORDON_OUTLASTS_ROUNDS)
            case Upgrade():
                self._upgrade()
            case Autoscaler():
                self._cluster.autoscaler.waits_for_daemons = self._evictor.waits_for_daemons
                self._scale_down()
            case Karpenter():
                self._disrupt()

    def join(self, evictor):
        """Starts a second evictor, unless the first is done with the node."""
        if not (self._is_terminated or self._departure.is_withdrawn):
            self._recorder.note(f"{evictor} joins in on {self._node}")
            self._second_removal = self._start(evictor, _SECOND_OPERATOR, then=None)

    def is_over(self):
        """Whether the node is to stay, or its evictor would wait for ever."""
        is_late = self._recorder.now() > self._departure.began_at + _WATCHED_FOR
        return self._departure.is_withdrawn or (is_late and not self._is_terminated)

    def _terminate(self):
        self._is_terminated = True
        self._recorder.note(f"{self._node} is handed to its group")
        self._recorder.note_proof(self._node, is_there=True)
        self._stage.terminate(self._instance)

    def _note_attempt(self):
        self._departure.attempts.append(self._recorder.now())

    def _withdraw(self):
        """Takes the evictor's marks off the node, unless the evictor has removed the node."""
        if not self._is_terminated:
            self._recorder.note(f"{self._node} is to stay")
            self._removal.call_off()
            self._leave()

    def _leave(self):
        if self._second_removal:
            self._second_removal.stop()
            self._cluster.drainers.uncordon(self._node)
        self._recorder.note_proof(self._node, is_there=False)
        self._departure.is_withdrawn = True

    def _evict_under_cordon(self, cordon_lasts):
        evictor = self._evictor
        terminates = isinstance(evictor, Kubectl) and evictor.terminates
        self._note_attempt()
        self._cluster.drainers.cordon(self._node)
        self._removal = self._start(evictor, KUBECTL_USER, self._terminate if terminates else None)
        self._after(cordon_lasts, self._uncordon)

    def _uncordon(self):
        if self._is_terminated:
            return
        marks = leftovers.find_under_cordon(
            self._cluster, self._recorder, self._node, self._marks_before
        )
        self._departure.marks_under_cordon = tuple(marks)
        self._departure.uncordoned_at = self._recorder.now()
        self._withdraw()
        self._cluster.drainers.uncordon(self._node)

    def _start(self, evictor, kubectl_user, then):
        """Starts an evictor that gives no proof that the node leaves, and returns its Removal."""
        match evictor:
            case Script():
                return self._cluster.drainers.drain_once(self._node)
            case Descheduler(limit, every, rounds):
                return deschedule(self._cluster.evictions, self._node, limit, every, rounds)
        removal = self._cluster.drainers.drain_as_kubectl(
            self._node,
            then,
            selector=f"{APP_LABEL}={evictor.only}" if evictor.only else "",
            timeout=evictor.timeout or math.inf,
            grace_period=evictor.grace_period,
            user=kubectl_user,
        )
        if evictor.interrupted_after:
            self._after(evictor.interrupted_after, removal.stop)
        return removal

    def _upgrade(self):
        def roll_back():
            if self._removal.ending is Ending.FAILED:
                self._withdraw()
                unlabel = {"metadata": {"labels": {EXCLUDE_LABEL: None}}}
                self._cluster.evictions.patch_node(self._node, unlabel)

        self._note_attempt()
        self._recorder.note_proof(self._node, is_there=True)
        self._cluster.drainers.eks_labels_first = self._evictor.labels_first
        self._removal = self._stage.node_groups.upgrade(
            self._instance.group,
            partial(self._cluster.drainers.upgrade, self._node, self._terminate),
            lambda: self._stage.off_at(self._instance) < NEVER,
        )
        self._after(15 * 60 + 1, roll_back)

    def _scale_down(self):
        """Has cluster-autoscaler pick the node, each minute in which nothing rules the node out."""
        if self._is_terminated:
            return
        autoscaler = self._cluster.autoscaler
        is_busy = self._removal and not self._removal.ending
        if self.is_over():
            if not is_busy:
                self._leave()
            return
        annotations = self._cluster.node(self._node)["metadata"].get("annotations", {})
        is_ruled_out = annotations.get(_NO_SCALE_DOWN) == "true"
        if not (is_busy or is_ruled_out or autoscaler._obstacle(autoscaler._to_move(self._node))):
            self._note_attempt()
            self._recorder.note(f"the autoscaler picks {self._node}")
            self._removal = autoscaler.remove(self._node, self._terminate)
        self._after(_PICKS_AGAIN_AFTER, self._scale_down)

    def _disrupt(self):
        evictor = self._evictor
        karpenter = self._stage.karpenter
        self._note_attempt()
        karpenter.termination_delay = evictor.termination_delay
        if not evictor.takes_taint_back:
            self._after(
                evictor.waits, partial(self._recorder.note_proof, self._node, is_there=True)
            )
        self._removal = karpenter.disrupt(
            self._node, evictor.grace, evictor.waits, taints_late=evictor.taints_late
        )
        if evictor.takes_taint_back:
            self._after(1, partial(self._evict_one, "descheduler"))
            self._after(evictor.waits - 1, self._withdraw)
        elif evictor.grace:
            self._departure.kills_at = self._recorder.now() + evictor.waits + evictor.grace

    def _evict_one(self, user):
        """Evicts a pod as another user, because Karpenter evicts none while it can go back."""
        pods = [pod for pod in self._cluster.evictions.pods_on(self._node) if not is_daemon(pod)]
        for pod in pods[:1]:
            evict(self._cluster.admin.as_user(user), pod)
