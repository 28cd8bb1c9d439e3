"""The rules as release 02a7f15 divided them, for a program that makes its own passes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lastcall.drain import balancers, marks, pacing
from lastcall.drain.context import Context
from lastcall.drain.deadline import Hold
from lastcall.drain.label import wait_before_label
from lastcall.drain.marks import Mark, Patch
from lastcall.drain.observed import Node, Observation, Pod
from lastcall.drain.plan import Plan
from lastcall.drain.record import Drain, Membership
from lastcall.drain.residents import Judged
from lastcall.drain.stages import (
    close,
    confirm,
    daemons,
    evict,
    leave_balancers,
    make_plan,
    release,
    sessions,
    volumes,
)
from lastcall.drain.teardown import Marker
from lastcall.reconcile.observe import blind
from lastcall.settings import Settings

_CLOSED = frozenset({Mark.CORDON, Mark.TAINT})


def decide(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    if release.settle_unseen(drain, now):
        return Plan()
    if seen.node is not None and drain.cordoned_at is not None:
        # Such a program puts the marks on by itself, and then calls `closed`.
        seen = replace(seen, node=marks.with_marks(seen.node, _wanted(bool(drain.labelled_at))))
    plan = make_plan(drain, seen, _as_it_was(settings), now)
    _look_at_balancers(drain, plan, now)
    return plan


def decide_blind(drain: Drain, error: str, settings: Settings, now: float) -> Plan:
    return decide(drain, blind(error), settings, now)


def meet(drain: Drain, node: Node, now: float) -> None:
    confirm.record_node(drain, node, now)
    close.notice_changes(drain, node, now)


def closed(drain: Drain, now: float, *, labelled: bool) -> None:
    close.record_marks(drain, marks.with_marks(Node("", None), _wanted(labelled)), now)


def hold_label(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    context = Context(drain, seen, settings, now)
    if drain.labelled_at is None and seen.node and not marks.is_excluded(seen.node):
        wait_before_label(context)
    return context.plan


def is_closed(node: Node) -> bool:
    return marks.marks_on(node) >= {Mark.CORDON, Mark.SOFT_TAINT}


def close_patch(node: Node, *, label: bool) -> Patch | None:
    return marks.marking_patch(node, _wanted(label))


def leave(drain: Drain, settings: Settings, plan: Plan, now: float) -> None:
    leave_balancers.run(Context(drain, Observation(None), settings, now, plan))
    _look_at_balancers(drain, plan, now)


def ask_for_last_look(drain: Drain, now: float) -> bool:
    balancers.cancel_last_look(drain)
    return balancers.begin_last_look(drain, now, rate=math.inf)


def wants_deregistering(drain: Drain, membership: Membership, settings: Settings) -> bool:
    is_excluded = drain.labelled_at is not None or drain.node_absent
    return is_excluded and balancers.next_deregistration(drain, membership, settings) == 0


def stop_times(drain: Drain, holding: Sequence[Judged]) -> dict[str, float]:
    return Hold(drain.started_at, drain.deadline, drain.deadline).stop_times(holding)


def overrule_budgets(plan: Plan, marker: Marker | None) -> None:
    if marker is not None:
        plan.evict, plan.delete = [], [*plan.delete, *plan.evict]


@dataclass(frozen=True)
class Waves:
    drain: Drain
    seen: Observation
    settings: Settings
    plan: Plan
    now: float

    def decide(self, judged: Sequence[Judged]) -> None:
        context = Context(self.drain, self.seen, _as_it_was(self.settings), self.now, self.plan)
        context.pods = list(judged)
        closed(self.drain, self.now, labelled=False)  # The marks are the caller's business.
        for stage in (evict, sessions, volumes, daemons):
            stage.run(context)


def _wanted(label: bool) -> frozenset[Mark]:
    return _CLOSED | {Mark.LABEL} if label else _CLOSED


def _as_it_was(settings: Settings) -> Settings:
    """Such a program expects an outcome by the deadline, and puts on no mark that is newer."""
    return settings.model_copy(update={"max_overtime": 0.0, "block_scale_down": False})


def _look_at_balancers(drain: Drain, plan: Plan, now: float) -> None:
    if not drain.scan.done:
        plan.look_by(pacing.poll(now, drain.started_at))
    for membership in drain.balancers.values():
        plan.look_by(max(now + 0.5, balancers.next_reading(drain, membership, watch_only=True)))


def is_named(pod: Pod, wanted: tuple[str, ...]) -> bool:
    labels = (pod.labels.get(key, "") for key in ("app.kubernetes.io/name", "k8s-app", "app"))
    return any(f"{name}-".startswith(f"{each}-") for name in (pod.name, *labels) for each in wanted)
