"""What is waited for, for how long, and what is not."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastcall.drain.balancers import memberships
from lastcall.drain.departure.deadline import is_near_deadline
from lastcall.drain.model import marks
from lastcall.drain.model.marks import NO_SCALE_DOWN, Mark
from lastcall.drain.model.observed import DAEMON_POD, Endpoint, Service
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, SAFE_TO_EVICT, Wave, judge
from lastcall.errors import ApiError
from lastcall.kube.pods import refuser_of
from tests.support.replicas import budget, detached, plan, replica, steps
from tests.support.rules import NOW, OPEN_NODE, Scene, names, pod, reading, settings

SP = "openanalytics.eu/"
APP, SESSION = pod("app"), pod("session", None)
JOB = pod("job", "Job", runs_to_completion=True, has_retries=True)
MARK = {"annotations": {SAFE_TO_EVICT: "false"}, "template_marks": frozenset({SAFE_TO_EVICT})}
MARKED = pod("marked", **MARK)
SERVER = pod("server", labels={"run": "shinyproxy"})
SHARED = pod("shared", None, labels={SP + "sp-delegate-proxy": "true"})
HUB = pod("hub", labels={"app": "jupyterhub", "component": "hub"})
AGENT = pod("agent", "Agent", annotations={DAEMON_POD: "true"})
CORDONED = marks.with_marks(OPEN_NODE, set(Mark) - {Mark.LABEL, Mark.TAINT})
BY_BUDGET = "The disruption budget web needs 1 healthy pods and has 0 currently"


@pytest.mark.parametrize(
    ("one", "values", "action", "wave"),
    [
        (JOB, {}, "wait", Wave.SESSIONS),
        (JOB, {"job_wait": "0s"}, "evict", Wave.ORDINARY),
        (replace(JOB, annotations={SAFE_TO_EVICT: "true"}), {}, "wait", Wave.SESSIONS),
        (replace(JOB, owner_kind="Workflow"), {}, "wait", Wave.SESSIONS),
        (
            replace(JOB, never_started=True, cannot_start=True, created_at=NOW),
            {},
            "evict",
            Wave.ORDINARY,
        ),
        (replace(JOB, never_started=True, created_at=NOW - 60), {}, "wait", Wave.SESSIONS),
        (replace(SESSION, never_started=True, created_at=NOW - 121), {}, "evict", Wave.ORDINARY),
        (MARKED, {}, "evict", Wave.SERVERS),
        (replace(MARKED, template_marks=frozenset()), {}, "wait", Wave.SESSIONS),
        (
            replace(MARKED, annotations={SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true"}),
            {},
            "wait",
            Wave.SESSIONS,
        ),
        (
            replace(MARKED, annotations={SAFE_TO_EVICT: "false", "lastcall/drain": "wait"}),
            {},
            "wait",
            Wave.SESSIONS,
        ),
        (AGENT, {}, "evict", Wave.DAEMONS),
        (pod(owner_kind="ExtendedDaemonSetReplicaSet"), {}, "evict", Wave.DAEMONS),
        (SERVER, {}, "evict", Wave.SERVERS),
        (pod(programs=("shinyproxy",)), {}, "evict", Wave.SERVERS),
        (pod(programs=("shinyproxy-operator",)), {}, "evict", Wave.ORDINARY),
        (replace(SERVER, annotations={SAFE_TO_EVICT: "false"}), {}, "evict", Wave.SERVERS),
        (
            pod(owner_kind="StatefulSet", labels={"notebook-name": "mine"}),
            {},
            "wait",
            Wave.SESSIONS,
        ),
        (replace(SHARED, annotations={SAFE_TO_EVICT: "true"}), {}, "wait", Wave.SESSIONS),
        (HUB, {}, "evict", Wave.SERVERS),
        (pod(labels={"component": "proxy"}), {}, "evict", Wave.ORDINARY),
    ],
)
def test_each_kind_of_pod_gets_its_rule(one, values, action, wave):
    verdict = judge(one, settings(**values), NOW)
    assert verdict.action == action
    assert verdict.wave == wave


@pytest.mark.parametrize("one", [JOB, pod(owner_kind="Workflow")])
def test_no_owner_is_said_to_start_a_pod_again_unless_it_will(one):
    assert "starts it again" not in judge(one, settings(job_wait="0s"), NOW).reason


def test_work_gets_its_time_without_paging_anyone_and_is_then_evicted():
    scene = Scene()
    waiting = scene.plan(JOB, at=899)
    assert waiting.evict == []
    assert waiting.notices[0].stop_at == "2027-01-15T08:15:00Z"
    assert not is_near_deadline(scene.drain, NOW + 899)
    assert scene.plan(JOB, at=900).evict == [JOB]


@pytest.mark.parametrize(
    ("present", "evicted"),
    [
        ([MARKED, APP], ["app"]),
        ([MARKED, SESSION], []),
        ([MARKED, SERVER], ["server"]),
        ([MARKED, AGENT], ["marked"]),
        ([HUB, SESSION], []),
        ([HUB, MARKED], ["hub"]),
    ],
)
def test_marked_pods_move_last_and_jupyterhub_after_the_sessions(present, evicted):
    assert names(Scene().plan(*present).evict) == evicted


def test_a_server_does_not_wait_for_containers_that_wait_for_it():
    assert Scene().plan(SERVER, shinyproxy_apps=(SHARED,)).evict == [SERVER]


EDGE = pod("edge", labels={"app": "edge"})
ENDING = [APP, MARKED, SERVER, HUB, AGENT, EDGE, pod("dns", critical=True)]
ENDING += [replace(MARKED, name="gate", uid="gate", labels=EDGE.labels)]


@given(st.sets(st.sampled_from(range(len(ENDING)))), st.sampled_from(["overlap", "strict"]))
def test_no_two_pods_wait_for_each_other(chosen, order):
    pods, scene = [ENDING[place] for place in chosen], Scene(order=order)
    service = Service("shop", "edge", EDGE.labels, ready=(Endpoint("far", "staying"),))
    while pods:
        evicted = scene.plan(*pods, services=(service,), shinyproxy_apps=(SHARED,)).evict
        assert evicted
        pods = [pod for pod in pods if pod not in evicted]


def stop_after_refusal(one, cause, at, **values):
    scene = Scene(**values)
    by = refuser_of(ApiError("evicting", cause), "shop")
    tracking.refused(scene.drain, one, cause, NOW, by=by, answered=True)
    return steps(scene.plan(one, at=at))[0].split()[0], [
        each.pod for each in scene.drain.pods.values() if each.is_to_be_forced
    ]


@pytest.mark.parametrize(
    ("since", "cause", "at", "stop"),
    [
        (-301, BY_BUDGET, 1, "delete"),
        (-10, BY_BUDGET, 289, "evict"),
        (None, BY_BUDGET, 300, "delete"),
        (-3600, "the operator will move it", 600, "evict"),
    ],
)
def test_a_pod_that_has_been_failing_for_minutes_does_not_hide_behind_its_budget(
    since, cause, at, stop
):
    failing = pod(ready=False, unready_since=since and NOW + since)
    assert stop_after_refusal(failing, cause, at) == (stop, [])


def test_budgets_have_a_limit_of_their_own():
    assert stop_after_refusal(APP, BY_BUDGET, 5 * 3600) == ("evict", [])
    assert stop_after_refusal(APP, BY_BUDGET, 599, budget_wait="10m") == ("evict", [])
    assert stop_after_refusal(APP, BY_BUDGET, 600, budget_wait="10m") == ("delete", ["shop/app"])


def local(*pods, ports=()):
    ready = tuple(Endpoint(pod.uid, pod.node) for pod in pods)
    service = Service("shop", "web", {"app": "web"}, node_ports=frozenset(ports), ready=ready)
    return {"services": (service,), "node": CORDONED}


def behind_a_balancer(other="healthy"):
    scene = Scene()
    memberships.take_reading(
        scene.drain, reading(i_1="healthy", i_2=other), {"i-1"}, scene.settings
    )
    return scene


def test_the_label_waits_for_a_single_replicas_successor_and_then_for_its_target():
    scene, old, new = behind_a_balancer("unhealthy"), replica(), replica("new", "staying")
    first = plan(scene, old, seen=local(old))
    assert steps(first) == ["detach old"]
    assert first.marks == set()

    both = detached(old), new
    assert plan(scene, *both, seen=local(*both, ports=[30080])).marks == set()

    memberships.take_reading(
        scene.drain, reading(i_1="healthy", i_2="healthy"), {"i-1"}, scene.settings
    )
    last = plan(scene, *both, seen=local(*both, ports=[30080]))
    assert steps(last) == []
    assert last.marks == {Mark.LABEL}


def test_a_labelled_nodes_pod_outlasts_its_balancer_while_another_leaving_node_serves():
    mine, theirs = (replica(name, name, owner_kind="StatefulSet") for name in ("node", "other"))
    seen = {"leaving": frozenset({"node", "other"}), "still_open": frozenset({"other"})}
    assert (
        behind_a_balancer().plan(mine, services=local(mine, theirs)["services"], **seen).evict == []
    )


@pytest.mark.parametrize(
    ("one", "fields"),
    [
        (replica(annotations={"lastcall/drain": "wait"}), {}),
        (replica(), {"budgets": (budget(most=0, allowed=0),)}),
        (replica(owner_kind="StatefulSet"), {"budgets": (budget(1, allowed=0),)}),
    ],
    ids=["marked", "forbidden by its budget", "held by its budget"],
)
def test_a_kept_pod_stays_reachable_until_just_before_it_is_stopped(one, fields):
    scene, stop_at = behind_a_balancer(), 6 * 3600 - 40
    kept, due = (
        plan(scene, one, at=at, seen=local(one), **fields) for at in (stop_at - 301, stop_at - 300)
    )
    assert kept.marks == set()
    assert steps(kept) == []
    assert due.marks == (set() if fields else {Mark.LABEL})
    assert steps(due) == (["evict old"] if fields else [])


def test_a_local_services_last_pod_stops_before_the_label_cuts_it_off():
    scene, db = behind_a_balancer(), replica(owner_kind="StatefulSet")
    stopping = replace(db, kill_at=NOW + 30)
    no_pod = {**local(db), "services": (replace(local(db)["services"][0], ready=()),)}

    found = [plan(scene, db, seen=local(db)), plan(scene, stopping, at=1, seen=no_pod)]

    assert [(planned.marks, steps(planned)) for planned in found] == [
        (set(), ["evict old"]),
        (set(), []),
    ]
    assert scene.plan(at=5, node=CORDONED).marks == {Mark.LABEL}


def test_other_pods_go_while_the_label_waits_for_a_kept_one():
    kept = replica(annotations={"lastcall/drain": "wait"})
    assert behind_a_balancer().plan(kept, APP, **local(kept)).evict == [APP]


def test_a_marked_pod_is_replaced_in_good_order_after_hours_behind_a_session():
    scene, gate = behind_a_balancer(), replica(**MARK)
    session = replace(SESSION, node="node")
    assert plan(scene, gate, session, replicas=1, seen=local(gate)).changes == []

    after = plan(scene, gate, at=4 * 3600, seen=local(gate))

    assert steps(after) == ["detach old"]
    assert after.marks == set()


def test_the_wait_for_a_last_targets_replacement_goes_on_while_that_is_initial():
    scene = behind_a_balancer("initial")
    memberships.take_reading(
        scene.drain, reading(290, i_1="healthy", i_2="initial"), {"i-1"}, scene.settings
    )
    assert [scene.plan(at=at, node=CORDONED).marks for at in (589, 590)] == [set(), {Mark.LABEL}]


@pytest.mark.parametrize("before", [{}, {NO_SCALE_DOWN: "false"}, {NO_SCALE_DOWN: "true"}])
def test_the_autoscaler_is_kept_off_the_node_until_that_is_reopened(before):
    node = replace(OPEN_NODE, annotations=before)
    closed = marks.with_marks(node, Scene().plan(node=node).marks)

    undone = closed.annotations | marks.reopen_patch(closed)["metadata"]["annotations"]

    assert closed.annotations[NO_SCALE_DOWN] == "true"
    assert {key: value for key, value in undone.items() if value} == before


@pytest.mark.parametrize(
    "text",
    [
        "[" * 200_000,
        '{"a":' * 600,
        "1" * 5000,
        '{"label": {"was": "not a value"}}',
        '{"label": {"was": []}}',
    ],
    ids=lambda text: text[:20],
)
def test_marks_that_we_cannot_have_written_stop_neither_closing_nor_reopening(text):
    node = replace(OPEN_NODE, annotations={marks.MARKS_ANNOTATION: text})

    closed = marks.with_marks(node, set(Mark) - {Mark.NO_LABEL})

    assert marks.marks_on(closed) == set(Mark) - {Mark.EVICTORS_CORDON, Mark.NO_LABEL}
    assert marks.reopen_patch(closed)["metadata"]["labels"] == {marks.EXCLUDE_LABEL: None}


@pytest.mark.parametrize(
    "work",
    [
        replace(JOB, has_retries=False),
        pod("runner", "EphemeralRunner", runs_to_completion=True),
        replace(JOB, annotations={"karpenter.sh/do-not-evict": "true"}),
    ],
    ids=["no retries", "CI runner", "do-not-evict"],
)
def test_work_that_gets_no_second_try_has_until_the_deadline_and_pages_before_it(work):
    scene, late = Scene(job_wait="0s"), 6 * 3600 - 60
    assert scene.plan(work, at=late).evict == []
    assert is_near_deadline(scene.drain, NOW + late)
    assert scene.plan(work, at=late + 20).evict == [work]


def test_a_pod_where_only_sidecars_run_is_evicted_and_no_work_is_lost():
    scene, done = Scene(), pod("task", None, runs_to_completion=True, only_sidecars_run=True)
    assert scene.plan(done).evict == [done]
    assert scene.drain.state_of(done).exposure is None


@pytest.mark.parametrize(
    ("priority", "program", "holds"),
    [(-1, "pause", False), (0, "pause", True), (-1, "worker", True)],
)
def test_only_a_placeholder_holds_nothing(priority, program, holds):
    assert Scene().plan(pod(priority=priority, programs=(program,))).release != holds


@pytest.mark.parametrize(
    ("fields", "is_evicted"),
    [
        ({}, True),
        ({"names_its_node": True}, False),
        ({"tolerations": ({"operator": "Exists"},)}, False),
        ({"created_at": NOW + 100}, False),
    ],
    ids=["bound late", "pinned", "tolerant", "too late for any scheduler"],
)
def test_a_late_pod_is_evicted_unless_it_would_come_back(fields, is_evicted):
    scene, first = Scene(), pod("first", owner_name="web")
    late = pod("late", owner_name="web", **{"created_at": NOW + 1} | fields)
    scene.plan(SESSION, first)
    endings.stopped(scene.drain, first, "Evicted", NOW)

    assert bool(scene.plan(SESSION, late, at=101).evict) == is_evicted


def test_a_new_workloads_pod_that_lands_on_a_closed_node_is_evicted():
    scene, late = Scene(), pod("late", created_at=NOW + 100, tolerations=({"operator": "Exists"},))
    scene.plan(SESSION)

    assert scene.plan(SESSION, late, at=101).evict == [late]
