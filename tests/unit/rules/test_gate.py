"""What an evictor's wishes and patience change in the rules."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import lastcall
from lastcall.drain.departure import causes, evictions, opening
from lastcall.drain.departure.deadline import is_near_deadline
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Claim, Observation
from lastcall.drain.model.words import Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, OVERRIDE
from lastcall.drain.stages import Planner
from lastcall.events import Eviction
from lastcall.evictors import Evictor
from tests.support import replicas
from tests.support.early import GROUP, HOUR, SESSION, ask, by_maintenance, hook
from tests.support.rules import CLOSED_NODE, NOW, OPEN_NODE, Scene, names, pod

CORDONED = marks.with_marks(replace(OPEN_NODE, unschedulable=True), set(marks.Mark))
KARPENTERS = replace(CLOSED_NODE, taints=(*CLOSED_NODE.taints, marks.KARPENTER_TAINT))


def gated(evictor, *asked, pods=(), scene=None):
    if scene is None:
        scene = Scene()
        scene.drain = opening.open_drain("i-1", GROUP, Policy.of(GROUP, scene.settings), NOW)
        scene.drain.scan.done = True
        scene.plan = partial(scene.plan, node=CORDONED)
    hint, policy = Eviction("i-1", "node", "me", NOW), Policy.of(GROUP, scene.settings)
    gate = evictions.new_gate(OPEN_NODE, evictor, "me", NOW, policy, NOW)
    evictions.begin(scene.drain, gate, NOW, has_hook=True)
    for wanted in asked:
        evictions.record_ask(gate, wanted, hint, NOW, 1, NOW)
        gate.asks[wanted.key].lapses_at = None  # As if its retries went on.
    evictions.record_unasked(scene.drain, gate, [*asked, *pods], gate.since)
    return scene


def test_an_upgrades_deadline_cannot_be_extended_until_its_hook_has_come():
    scene = gated(Evictor.EKS, SESSION)
    scene.plan(SESSION)
    assert scene.drain.deadline == NOW + 12 * 60
    assert not ask(scene, "extend", seconds=HOUR).accepted

    hook(scene, 60)

    assert scene.drain.deadline == NOW + 6 * HOUR


@pytest.mark.parametrize(("desired", "patience"), [(1, 900), (0, 300)])
def test_eks_has_less_patience_for_a_group_that_is_being_deleted(desired, patience):
    gate = gated(Evictor.EKS).drain.gate
    evictions.notice_deleted_group(gate, replace(GROUP, desired=desired))
    assert gate.ends_at == NOW + patience


def test_an_upgrade_pages_for_a_session_but_not_for_a_balancers_delay():
    waiting, kept = gated(Evictor.EKS), gated(Evictor.EKS, SESSION)
    waiting.drain.scan.done = False
    waiting.plan(at=400)
    kept.plan(SESSION, at=400)

    assert [is_near_deadline(wait.drain, NOW + 400) for wait in (waiting, kept)] == [False, True]


@pytest.mark.parametrize(
    ("count", "start", "is_hurried"),
    [(1, None, False), (2, None, True), (2, 50, False), (14, 50, True)],
    ids=["no round", "a round of unknown length", "one short round", "many short rounds"],
)
def test_an_upgrade_leaves_a_budget_its_rounds(count, start, is_hurried):
    pods = [replicas.replica(f"web-{n}") for n in range(count)]
    pods = [replace(pod, annotations={OVERRIDE: "wait"}) for pod in pods]
    budget = replicas.budget(most=1, healthy=count, needed=count - 1, expected=count)

    new = replicas.replica("new", "other", created_at=NOW + 1, ready_since=NOW + 1 + (start or 0))

    plan = replicas.plan(
        gated(Evictor.EKS, *pods), *pods, *([new] if start else []), at=61, budgets=(budget,)
    )

    assert bool(plan.evict) == is_hurried


def test_a_pod_that_lastcall_would_leave_goes_last_once_its_evictor_waits_for_it():
    skipped, app = pod("skipped", annotations={OVERRIDE: "skip"}), pod()
    scene = gated(Evictor.EKS, skipped, app)

    assert names(scene.plan(skipped, app).evict) == ["app"]
    assert names(scene.plan(skipped, at=5).evict) == ["skipped"]


def test_a_pod_that_karpenter_waits_for_is_stopped_only_by_karpenters_own_deadline():
    scene, app = gated(Evictor.KARPENTER), pod(annotations={DO_NOT_DISRUPT: "true"})
    plan = scene.plan(app, at=7 * HOUR, node=KARPENTERS, claim=Claim(True, None))
    assert plan.evict == []
    assert plan.delete == []
    assert plan.notices == []
    assert scene.drain.outcome is None

    claim = Claim(is_deleted=True, kills_at=NOW + 24 * HOUR)

    assert not scene.plan(app, at=23 * HOUR, node=KARPENTERS, claim=claim).evict
    assert scene.plan(app, at=24 * HOUR - 35, node=KARPENTERS, claim=claim).evict == [app]


def test_one_eviction_does_not_hurry_a_node_whose_maintenance_is_hours_away():
    app = pod()
    scene = gated(Evictor.KUBECTL, app, pods=[SESSION], scene=by_maintenance(5 * HOUR))

    assert not scene.drain.departure.is_due(NOW + 60)


def test_an_eviction_under_our_own_cordon_does_not_outlive_the_cordons_cause():
    scene = gated(Evictor.KUBECTL, pod(), pods=[SESSION], scene=by_maintenance(5 * HOUR))
    scene.plan(SESSION, at=5)
    assert not scene.drain.called_off

    causes.end(scene.drain, "k", "it was cancelled", NOW + 10)

    assert scene.plan(SESSION, at=10).reopen


def test_a_look_that_lists_no_pods_does_not_take_them_for_gone():
    asked, other = pod("asked"), pod("other")
    scene = gated(Evictor.KUBECTL, asked, pods=[other])
    seen = Observation(CORDONED, is_for_closing=True)

    Planner(scene.drain, seen, scene.settings, NOW).run_through(Stage.LEAVE_BALANCERS)
    assert scene.drain.unvouched == []

    scene.plan(asked)
    assert scene.drain.unvouched == [other.title]


def test_a_later_cause_does_not_make_an_upgrade_overrule_a_budget():
    app = pod()
    scene = gated(Evictor.EKS, app)
    causes.add(scene.drain, "operator", causes.by_operator("me", HOUR, NOW), NOW)
    tracking.refused(scene.drain, app, "no", NOW, answered=True)

    assert scene.plan(app, at=800).delete == []


def test_a_pod_that_lastcall_cannot_evict_is_left_to_the_evictor():
    app = pod()
    scene = gated(Evictor.EKS, app)
    tracking.refused(scene.drain, app, "forbidden", NOW, answered=True)
    scene.plan(app, at=30)
    assert scene.drain.gate.let_through == []

    scene.plan(app, at=61)

    assert scene.drain.gate.let_through == [app.uid]


def test_retries_that_may_wait_in_a_full_queue_do_not_lapse():
    app = pod()
    scene = gated(Evictor.KUBECTL, app)
    scene.drain.gate.asks[app.key].lapses_at = NOW + 50

    scene.plan(app, at=60, is_behind=True)
    assert not scene.drain.called_off

    scene.plan(app, at=61)
    assert scene.drain.called_off == "nobody asks to evict shop/app any more"


def test_a_dead_nodes_pods_are_all_let_through():
    scene = gated(Evictor.KUBECTL, SESSION)

    scene.plan(SESSION, at=5, node=replace(CORDONED, silent_since=NOW - 150))

    assert scene.drain.gate.let_through == [SESSION.key]


def test_no_rule_names_an_evictor():
    """A command may choose an evictor. The function only reads its profile."""
    source = Path(lastcall.__file__).parent
    files = (
        file for name in ("drain", "gate", "reconcile") for file in (source / name).rglob("*.py")
    )

    naming = {file.name for file in files if re.search(r"\bEvictor\.", file.read_text())}

    assert naming == set()
