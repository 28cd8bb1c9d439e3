"""Where a drain's time went, and when it counts as blocked."""

from lastcall.aws.journal import serialise
from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import progress
from lastcall.errors import ApiError
from lastcall.kube.pods import refuser_of

BUDGET = "The disruption budget cart needs 2 healthy pods and has 2 currently (HTTP 429)"


def new_drain():
    return Drain(instance_id="i-1", group="g", started_at=0, deadline=9e9, ceiling=9e9)


def blocker(kind, subject, text=""):
    return Blocker(stage=Stage.EVICT, kind=kind, subject=subject, text=f"{subject}: {text}")


def refused(pod, cause=BUDGET):
    refuser = refuser_of(ApiError("evicting", cause), pod.partition("/")[0]).title
    why = {"cause": cause, "refuser": refuser}
    return blocker(BlockerKind.REFUSAL, pod, cause).model_copy(update=why)


def spent(drain):
    return {(wait.kind, wait.subject): wait.seconds for wait in drain.waits}


def test_a_wait_counts_without_its_breaks_and_a_budget_once_for_all_its_pods():
    drain, session = new_drain(), blocker(BlockerKind.SESSION, "a/notebook")
    for now, blockers in (
        (0, [refused("a/cart-1"), refused("a/cart-2"), blocker(BlockerKind.TURN, "a/logs")]),
        (10, [refused("a/cart-2"), session]),
        (30, [session]),
        (100, [refused("a/cart-3")]),
        (105, []),
    ):
        progress.record_waits(drain, blockers, now)

    assert spent(drain) == {
        (None, ""): 105,
        ("refusal", "budget a/cart"): 35,
        ("session", "a/notebook"): 90,
    }
    assert progress.longest_wait(drain).subject == "a/notebook"


def test_a_wait_that_goes_on_costs_no_write_and_many_stay_few():
    drain, sessions = new_drain(), [blocker(BlockerKind.SESSION, f"a/s{n}") for n in range(200)]
    progress.record_waits(drain, sessions, 0)
    body = serialise(drain)
    progress.record_waits(drain, sessions[::-1], 60)
    assert serialise(drain) == body

    progress.record_waits(drain, sessions[-1:], 120)
    progress.record_waits(drain, [], 900)
    assert len(drain.waits) < 10
    assert progress.longest_wait(drain).seconds == 900


def test_refusals_are_grouped_by_who_refuses():
    denied = 'admission webhook "db.example.com" denied the request: '
    blockers = [
        *(refused(f"a/cart-{n}") for n in range(5)),
        refused("b/cart-1"),
        *(refused(f"a/db-{n}", f"{denied}db-{n} is the primary") for n in range(2)),
    ]
    assert [blocker.text.partition(":")[0] for blocker in progress.grouped(blockers)] == [
        "5 pods (a/cart-0, a/cart-1 and 3 more)",
        "b/cart-1",
        "2 pods (a/db-0, a/db-1)",
    ]


def test_only_a_refusal_or_an_error_of_fifteen_minutes_blocks():
    drain = new_drain()
    drain.blockers = [blocker(BlockerKind.SESSION, "a/notebook")]
    assert progress.blocked_since(drain, 9000) is None

    drain.blockers.append(blocker(BlockerKind.ERROR, ""))
    drain.timing.failing_since = 9000
    assert [progress.blocked_since(drain, now) for now in (9899, 9900)] == [None, 9000]
