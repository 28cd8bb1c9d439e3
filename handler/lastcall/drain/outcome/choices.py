"""The choices in a plan that a repeated pass could not work out again, so must be saved first."""

from dataclasses import replace

from lastcall.drain.model.plan import Change, Plan, PodStep
from lastcall.drain.model.record import Drain


def must_be_saved_first(drain: Drain, plan: Plan) -> bool:
    """Whether a crash after the plan's writes would leave a record that tells them wrongly."""
    stopped = {pod.uid for pod in plan.evict + plan.delete}
    is_telling = not stopped.isdisjoint(_chosen(drain))
    is_telling |= any(drain.state_of(pod).exposure for pod in plan.evict + plan.delete)
    is_telling |= bool(stopped and drain.departure.gate)  # Or they would seem to have slipped.
    is_telling |= any(change.relies_on for change in plan.changes)
    return is_telling or any(map(_is_lasting, plan.changes))


def without_unsaved(drain: Drain, plan: Plan) -> Plan:
    """What may still be done when the journal cannot be written."""
    if drain.departure.has_fixed_end:  # The instance goes, whatever the journal says.
        return plan
    chosen = _chosen(drain)
    return replace(
        plan,
        evict=[pod for pod in plan.evict if pod.uid not in chosen],
        delete=[pod for pod in plan.delete if pod.uid not in chosen],
        changes=[change for change in plan.changes if not _is_lasting(change)],
    )


def _chosen(drain: Drain) -> set[str]:
    """The pods that it has decided to force, or to send ahead."""
    forced = (uid for uid, state in drain.pods.items() if state.is_to_be_forced)
    return {*forced, *drain.closing.moving.values()}


def _is_lasting(change: Change) -> bool:
    return change.step is PodStep.DETACH or bool(change.leaves)
