"""Chooses the pod that keeps an evictor waiting until the node has left its balancers."""

from collections.abc import Sequence

from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.record import Drain, Gate
from lastcall.drain.pods import wanted
from lastcall.drain.pods.verdicts import Action, Judged
from lastcall.drain.pods.waves import goes_after_balancers, is_cut_off
from lastcall.settings import Settings


def choose(
    gate: Gate, drain: Drain, pods: Sequence[Judged], seen: Observation, settings: Settings
) -> Pod | None:
    """The one whose wait costs least. Sessions and work will not do, as they end by themselves."""

    def can_wait(judged: Judged) -> bool:
        pod = judged.pod
        state = drain.state_of(pod)
        has_begun = state.unlisting or state.refusal or pod.uid in drain.closing.moving.values()
        # The label waits for such a pod to move.
        is_awaited = drain.closing.labelled_at is None and any(
            service.selects(pod) and is_cut_off(service, seen) for service in seen.services
        )
        is_ordinary = judged.verdict.action is Action.EVICT and not judged.verdict.is_work
        # Its budget may refuse it once it is ready. The Node can hold the evictor instead.
        is_urgent = gate.profile.deletes_node and not pod.ready
        is_free = is_ordinary and pod.is_live and not (has_begun or is_awaited or is_urgent)
        return is_free and wanted.is_waited_for(gate, pod)

    def fitness(judged: Judged) -> tuple[bool, bool, int, bool, str]:
        pod, around = judged.pod, seen.around(judged.pod)
        waits_anyway = goes_after_balancers(pod, seen, settings)
        # An `ip` target has a delay of its own, which would come after the node's.
        return waits_anyway, not around.ip_groups, judged.verdict.wave, not around.services, pod.uid

    best = max(filter(can_wait, pods), key=fitness, default=None)
    return best.pod if best else None
