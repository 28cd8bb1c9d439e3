"""Says what must be read about each pod, so that the readers need know no rule."""

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.pod_needs import PodNeeds
from lastcall.drain.model.pod_state import Unlisting
from lastcall.drain.pods import successors
from lastcall.drain.pods.verdicts import Action, Judged, endless_marks
from lastcall.settings import Settings

_DRAINING_TARGETS_MAY_AGE = 5.0


def needs_template(pod: Pod) -> bool:
    """Whether its verdict depends on its owner's template."""
    return bool(endless_marks(pod.annotations))


def needs_of(
    judged: Judged,
    settings: Settings,
    unlisting: Unlisting | None = None,
    *,
    has_evictor: bool = False,
) -> PodNeeds:
    pod = judged.pod
    is_moved = bool(pod.detached) or (judged.verdict.action is Action.EVICT and pod.ready)
    may_age = _DRAINING_TARGETS_MAY_AGE if unlisting and unlisting.left_at else 0.0
    return PodNeeds(
        endpoints=is_moved or judged.blocks,
        replicas=is_moved and not pod.is_daemon,
        budgets=judged.is_workload and (has_evictor or not pod.ready),
        targets_may_age=may_age if is_moved else None,
        obstacles=not successors.reason_in_pod(pod, settings),
    )
