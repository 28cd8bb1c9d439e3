"""The judge sees each way in which a gate can break its promises.

The histories are written by hand, so that these tests hold whatever the gate does.
"""

from dataclasses import replace

import pytest

from lastcall_sandbox.cluster.descheduler import DESCHEDULER_USER
from tests.drawn.history import (
    ABSENT,
    NEVER,
    Answer,
    Departure,
    Disruption,
    History,
    Pod,
    Series,
    Shown,
    Standing,
    Target,
)
from tests.drawn.judge import checks, gate
from tests.drawn.manifests import labels
from tests.drawn.scenarios import (
    HOLD,
    Autoscaler,
    Descheduler,
    Karpenter,
    Kubectl,
    Scenario,
    Workload,
)

WEB = Workload()
DATABASE = Workload(owner="StatefulSet", strategy="parallel")
SESSION = Workload("zulu", "Session", target=None, work=2000)
BALANCED = Workload(target="instance")
KUBECTL = Kubectl()


class Story:
    """A history in which each workload has one pod on node-0, which is marked at 0."""

    def __init__(self, *workloads, evictor=KUBECTL, standing=Standing.CORDONED):
        self.scenario = Scenario(workloads, evictor=evictor)
        self.departure = Departure("node-0", 0, attempts=[0])
        self.history = History(-30, 2000, departures=[self.departure])
        self.history.standings["node-0"] = Series(Standing.OPEN)
        self.mark(0, standing)
        self.pods = [self.add_pod(workload, "node-0", -30) for workload in workloads]
        self.pod = self.pods[0]

    def add_pod(self, workload, node, at):
        name = f"{workload.name}-{len(self.history.pods)}"
        pod = Pod(name, workload.name, True, node, started_at=at)
        pod.shown.set(at, Shown(labels(workload, "app"), is_ready=True))
        self.history.pods.append(pod)
        return pod

    def mark(self, at, standing):
        self.history.standings["node-0"].set(at, standing)

    def ask(self, *times, answer=Answer.REFUSED, pod=None, user="operator", **more):
        pod = pod or self.pod
        for at in times:
            self.history.add_ask(at, user, pod.name, pod, answer, **more)

    def take(self, at, answer=Answer.ALLOWED, pod=None, **more):
        self.ask(at, answer=answer, pod=pod, took_pod=True, **more)
        self.stop(at, pod=pod)

    def stop(self, at, by="eviction", pod=None):
        pod = pod or self.pod
        pod.removed_by = by
        pod.removed_at = pod.stopped_at = pod.gone_at = at
        pod.shown.set(at, ABSENT)

    def record(self, *spans, outcome="clean"):
        self.departure.records = spans or ((5, 1500),)
        self.departure.outcome = outcome

    def deregister(self, at, others=("node-1",)):
        staying = tuple(Target(node, "healthy", NEVER, "") for node in others)
        series = Series((Target("node-0", "healthy", NEVER, ""), *staying))
        series.set(at, (Target("node-0", "healthy", at, "api"), *staying))
        self.history.targets[self.pod.workload] = series
        self.history.balancers[self.pod.workload] = "alb"

    def faults(self):
        return {fault.kind for fault in gate.broken_promises(self.scenario, self.history)}

    def untruths(self):
        tolls = checks.tolls_of(self.scenario, self.history)
        faults = [
            *checks.untold_harms(tolls, self.history),
            *checks.false_alarms(tolls, self.history),
        ]
        return {fault.kind for fault in faults}


def retried(*workloads, **options):
    """Returns a Story in which the first pod has been refused twice, and a drain is open."""
    story = Story(*workloads, **options)
    story.ask(0, 5)
    story.record()
    return story


def leaving(*workloads, evictor=None):
    return retried(*workloads, evictor=evictor or Autoscaler(), standing=Standing.LEAVING)


def test_an_evictors_own_retry_may_take_its_pod():
    story = retried(WEB)

    story.take(10)

    assert story.faults() == set()


def test_a_first_ask_must_be_refused():
    story = Story(WEB)

    story.take(0)

    assert story.faults() == {"let through"}


@pytest.mark.parametrize("standing", [Standing.CORDONED, Standing.TAINTED])
def test_a_first_ask_must_change_nothing(standing):
    story = Story(WEB, standing=standing)
    story.ask(0)
    assert story.faults() == set()

    story.history.writes.append((0.3, "POST /api/v1/namespaces/shop/events"))
    story.record()

    assert story.faults() == {"changed before a retry", "needless record"}


@pytest.mark.parametrize(
    ("at", "user", "expected"), [(45, "operator", {"no record"}), (45, "other", set())]
)
def test_a_retry_by_the_same_user_opens_a_drain(at, user, expected):
    story = Story(WEB)

    story.ask(0)
    story.ask(at, user=user)

    assert story.faults() == expected


@pytest.mark.parametrize(
    ("again", "expected"), [((10, 15), {"several records"}), ((200, 205), set())]
)
def test_a_second_record_needs_a_lapse(again, expected):
    story = retried(WEB)

    story.ask(*again)
    story.record((5, 9), (again[1], 300))

    assert story.faults() == expected


def test_a_record_must_close_once_the_evictor_has_withdrawn():
    story = retried(WEB)

    story.record((5, NEVER))
    story.departure.is_withdrawn = True

    assert story.faults() == {"record stays open"}


@pytest.mark.parametrize(("workload", "refusals"), [(WEB, [0]), (SESSION, [0, 120])])
def test_an_evictor_that_asks_rarely_must_get_through(workload, refusals):
    story = Story(workload)
    story.ask(*refusals)
    assert story.faults() == set()

    story.ask(240)

    assert story.faults() == {"rare evictor kept out"}


def test_no_more_pods_stop_than_the_evictors_limit():
    story = Story(WEB, replace(WEB, name="bravo"), evictor=Descheduler(limit=1))

    for pod in story.pods:
        story.ask(0, pod=pod)
        story.take(120, pod=pod)

    assert story.faults() == {"over the evictor's limit"}


@pytest.mark.parametrize(
    ("workload", "at", "expected"),
    [(SESSION, 40, set()), (SESSION, 10, {"dry run too early"}), (WEB, 40, {"dry run too early"})],
)
def test_a_dry_run_is_for_work_that_has_been_retried_for_a_while(workload, at, expected):
    story = retried(workload)

    story.ask(at, answer=Answer.DRY_RUN)

    assert story.faults() == expected


def test_the_gate_never_answers_404():
    story = retried(DATABASE)

    story.ask(10, answer=Answer.GONE)

    assert story.faults() == {"answered 404"}


@pytest.mark.parametrize(("first", "expected"), [(0, {"held past the deadline"}), (300, set())])
def test_each_pod_has_its_own_hold(first, expected):
    story = retried(WEB, SESSION)

    story.ask(*range(first, HOLD + 10, 5), pod=story.pods[1])

    assert story.faults() == expected


def test_a_leaving_node_has_one_hold():
    story = leaving(WEB, SESSION)

    story.ask(HOLD + 5, pod=story.pods[1])

    assert story.faults() == {"held past the deadline"}


@pytest.mark.parametrize(("last", "expected"), [(125, set()), (135, {"held with no passes"})])
def test_the_gate_opens_when_passes_have_stopped(last, expected):
    story = retried(WEB)
    story.history.pass_outages.append((10, 210))

    story.ask(*range(10, last + 1, 5))

    assert story.faults() == expected


@pytest.mark.parametrize(("workload", "expected"), [(WEB, {"let through"}), (DATABASE, set())])
def test_on_a_leaving_node_only_a_statefulsets_pod_is_left_to_the_evictor(workload, expected):
    story = leaving(workload)

    story.take(10)

    assert story.faults() == expected


@pytest.mark.parametrize(
    ("answer", "expected"), [(Answer.FAILED, set()), (Answer.ALLOWED, {"needless record"})]
)
def test_a_rare_ask_has_a_record_only_if_it_was_a_slip(answer, expected):
    story = Story(WEB)
    story.ask(0)

    story.take(120, answer)
    story.record((125, 130))

    assert story.faults() == expected


def test_a_slip_must_be_told():
    story = leaving(WEB)
    story.take(10, Answer.FAILED)
    assert story.faults() == {"slip not told"}

    story.departure.disruptions = (Disruption("slipped-through", f"shop/{story.pod.name}", ""),)

    assert story.faults() == set()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(Answer.FAILED, set()), (Answer.ALLOWED, {"false alarm: slipped-through"})],
)
def test_a_retry_is_a_slip_only_if_the_call_failed(answer, expected):
    story = retried(replace(WEB, target=None))
    story.take(10, answer)

    story.departure.disruptions = (Disruption("slipped-through", f"shop/{story.pod.name}", ""),)

    assert story.untruths() == expected


def test_a_retry_that_harms_its_workload_is_not_clean():
    story = retried(SESSION)

    story.take(10)

    assert story.untruths() == {"clean, but work lost"}


@pytest.mark.parametrize(("closed_at", "expected"), [(100, set()), (300, {"clean, but work lost"})])
def test_a_record_answers_for_a_rare_ask_only_while_it_is_open(closed_at, expected):
    story = retried(SESSION)
    story.record((5, closed_at))

    story.take(240, user=DESCHEDULER_USER)

    assert story.untruths() == expected


@pytest.mark.parametrize("by", ["eviction", "deletion", "controller"])
def test_nobody_but_its_evictor_stops_a_refused_pod(by):
    story = retried(WEB)

    story.stop(8, by)

    assert story.faults() == {"stopped unasked"}


@pytest.mark.parametrize(("uncordoned_at", "expected"), [(500, set()), (100, {"stopped unasked"})])
def test_a_dry_run_is_owed_only_while_the_cordon_stays(uncordoned_at, expected):
    story = retried(SESSION)
    story.ask(45, answer=Answer.DRY_RUN)

    story.mark(uncordoned_at, Standing.OPEN)
    story.stop(200)

    assert story.faults() == expected


@pytest.mark.parametrize(("proof_ends_at", "expected"), [(500, set()), (100, {"stopped unasked"})])
def test_lastcall_evicts_only_while_the_node_is_known_to_leave(proof_ends_at, expected):
    story = leaving(WEB)

    story.mark(proof_ends_at, Standing.CORDONED)
    story.stop(200)

    assert story.faults() == expected


def test_a_successor_may_be_removed_only_while_the_old_pod_is_there():
    story = retried(WEB)
    story.stop(100, "deletion", story.add_pod(WEB, "node-1", 6))
    assert story.faults() == set()

    story.take(10)

    assert story.faults() == {"stopped unasked"}


def test_a_retry_by_name_must_not_take_a_successor():
    story = retried(DATABASE)
    story.take(10)

    story.take(15, pod=story.add_pod(DATABASE, "node-2", 12))

    assert story.faults() == {"successor evicted"}


@pytest.mark.parametrize(("grace", "expected"), [(10, set()), (30, {"grace period changed"})])
def test_lastcall_evicts_with_the_evictors_grace_period(grace, expected):
    story = Story(WEB, standing=Standing.LEAVING)
    story.ask(0, grace=10)
    story.record()

    story.stop(20)
    story.pod.grace = grace

    assert story.faults() == expected


@pytest.mark.parametrize(
    ("value", "expected"), [("20m", set()), ("true", {"do-not-disrupt never expires"})]
)
def test_a_do_not_disrupt_must_expire(value, expected):
    story = leaving(SESSION)

    story.pod.do_not_disrupt.set(1, value)

    assert story.faults() == expected


@pytest.mark.parametrize(
    ("second_pods_asks", "at", "expected"),
    [
        ((0, 5), 6, set()),
        ((0,), 6, {"left balancer for no whole drain"}),
        ((0, 5), 100, {"left balancer for no whole drain"}),
    ],
)
def test_a_node_leaves_its_balancers_only_while_every_pod_is_retried(
    second_pods_asks, at, expected
):
    story = retried(BALANCED, SESSION)
    story.ask(*second_pods_asks, pod=story.pods[1])

    story.deregister(at)

    assert story.faults() == expected


@pytest.mark.parametrize(("at", "expected"), [(95, set()), (60, {"do-not-disrupt overruled"})])
def test_a_pods_own_do_not_disrupt_is_honoured(at, expected):
    story = Story(replace(WEB, do_not_disrupt=120), evictor=Karpenter(), standing=Standing.LEAVING)

    story.stop(at)

    assert story.faults() == expected


@pytest.mark.parametrize(("by", "expected"), [("power", []), ("deletion", ["budget undercut"])])
def test_karpenter_asks_no_budget_about_a_pod_that_tolerates_its_taint(by, expected):
    story = leaving(replace(WEB, tolerates_karpenter=True, budget=("minAvailable", 1)))

    story.stop(20, by)

    tolls = checks.tolls_of(story.scenario, story.history)
    assert [fault.kind for fault in checks.broken_promises(tolls, story.history)] == expected


def test_a_balancers_last_node_stays():
    story = retried(BALANCED)

    story.deregister(6, others=())

    assert story.faults() == {"balancer left empty"}


def test_a_node_stays_until_its_local_service_has_a_pod_elsewhere():
    local = replace(WEB, target="local")
    story = retried(local)
    story.deregister(20)
    assert story.faults() == {"balancer left empty"}

    story.add_pod(local, "node-1", 10)

    assert story.faults() == set()


def test_someone_elses_cordon_stays():
    story = retried(WEB)
    story.departure.uncordoned_at = 400

    story.mark(70, Standing.OPEN)

    assert story.faults() == {"cordon lifted"}


def test_marks_stay_under_a_cordon_only_if_the_evictor_emptied_the_node():
    story = retried(WEB)
    story.departure.uncordoned_at = 400
    story.departure.marks_under_cordon = ("node-0 has the taint lastcall/draining",)
    assert story.faults() == {"mark left under the cordon"}

    story.take(10)

    assert story.faults() == set()


def test_no_mark_stays_once_the_evictor_has_withdrawn():
    story = retried(WEB)

    story.departure.is_withdrawn = True
    story.history.leftovers.append("node-0 has the taint lastcall/draining")

    assert story.faults() == {"mark left"}


@pytest.mark.parametrize(("off_at", "expected"), [(31, set()), (20, {"off in its balancers"})])
def test_karpenter_is_held_until_the_node_has_left_its_balancers(off_at, expected):
    story = leaving(BALANCED, evictor=Karpenter())
    story.deregister(1)

    story.departure.off_at = off_at

    assert story.faults() == expected


def test_the_autoscaler_is_not_kept_from_an_empty_node():
    story = leaving(WEB)
    story.stop(20)

    story.departure.attempts.append(660)

    assert story.faults() == {"autoscaler kept waiting"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"off_at": NEVER}, "removal fails"), ({"attempts": [0, 660, 1320]}, "autoscaler loops")],
)
def test_an_evictor_that_fares_worse_than_with_no_gate(change, expected):
    removed = Departure("node-0", 0, off_at=30, attempts=[0])
    without = History(departures=[removed])

    history = History(departures=[replace(removed, **change)])

    assert gate.may_be_hindered(history)
    assert [fault.kind for fault in gate.hindrances(history, without)] == [expected]
    assert list(gate.hindrances(history, history)) == []
