"""A play writes down the facts about evictors that the judge of the gate goes by."""

from lastcall_sandbox.cluster.descheduler import DESCHEDULER_USER
from lastcall_sandbox.cluster.drainers import KUBECTL_USER
from tests.drawn.history import Standing
from tests.drawn.play import play
from tests.drawn.scenarios import (
    Descheduler,
    GateIsDown,
    Karpenter,
    Kubectl,
    Scenario,
    SecondEvictor,
    Upgrade,
    Workload,
)
from tests.drawn.stages.in_memory import InMemory

PINNED = Workload(budget=("maxUnavailable", 0))
NO_GATE = GateIsDown(at=-10, lasts=5000)
MARKS = {"metadata": {"annotations": {"lastcall/stray": "x", "karpenter.sh/do-not-disrupt": "9m"}}}


def played(workload, evictor, *mishaps, stage=None):
    scenario = Scenario((workload,), mishaps, evictor=evictor)
    return play(stage or InMemory(gate=True), scenario)


def standings(history):
    return history.standings["node-0"].values[1:]


def test_kubectl_stops_asking_at_ctrl_c_and_its_cordon_stays():
    history = played(PINNED, Kubectl(uncordons_after=100, interrupted_after=12), NO_GATE)

    assert [round(ask.at) for ask in history.asks] == [0, 5, 10]
    assert [ask.is_retry for ask in history.asks] == [False, True, True]
    assert history.standing("node-0", 99) is Standing.CORDONED
    assert history.standing("node-0", 101) is Standing.OPEN


def test_two_evictors_ask_as_two_users():
    second = SecondEvictor(Descheduler(every=60, rounds=2), at=2)

    history = played(PINNED, Kubectl(uncordons_after=100, timeout=3), second, NO_GATE)

    assert [ask.user for ask in history.asks] == [KUBECTL_USER, DESCHEDULER_USER, DESCHEDULER_USER]
    assert not any(ask.is_retry for ask in history.asks)


def test_the_grace_period_is_noted_as_asked_and_as_given():
    history = played(Workload(), Kubectl(grace_period=7), NO_GATE)

    (ask,) = history.asks
    assert ask.grace == 7
    assert ask.pod.grace == 7


def test_karpenters_taint_proves_nothing_until_the_claim_is_deleted():
    history = played(Workload(), Karpenter(waits=20), NO_GATE)

    assert standings(history) == [Standing.TAINTED, Standing.LEAVING]


def test_a_failed_upgrade_takes_its_proof_back():
    history = played(PINNED, Upgrade(), NO_GATE)

    assert standings(history) == [Standing.LEAVING, Standing.OPEN]


def test_lastcalls_writes_are_noted():
    history = played(Workload(), Karpenter())

    assert "PATCH /api/v1/nodes/node-0" in [text for _, text in history.writes]


def test_marks_are_found_under_the_cordon_and_after_it():
    stage = InMemory(gate=True)

    def leave_marks():
        (pod,) = stage.cluster.pods.all()
        stage.cluster.store.patch(pod, MARKS)
        stage.cluster.store.patch(
            stage.cluster.node("node-0"), {"metadata": {"labels": {"a": "b"}}}
        )

    stage.timers.after(100, leave_marks)

    history = played(PINNED, Kubectl(uncordons_after=100), NO_GATE, stage=stage)

    name = history.pods[0].name
    assert history.leftovers == [
        "node-0 has the label a",
        f"{name} has the annotation lastcall/stray",
        f"{name} has another do-not-disrupt",
    ]
    assert list(history.departures[0].marks_under_cordon) == history.leftovers
