"""Stops the pods whose turn has come, and tells sessions when theirs will."""

from collections.abc import Sequence
from contextlib import suppress

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import Entry
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.drain.pods.waves import Move
from lastcall.errors import ApiError
from lastcall.kube import config_maps, events, pods
from lastcall_cli.teardown.context import TeardownContext, summary


def carry_out(context: TeardownContext, moves: Sequence[tuple[Pod, Move]], by: float) -> list[str]:
    """Stops the pods that are due, tells sessions their time, and returns what is waited for."""
    stop_pods(context, [pod for pod, move in moves if move.stop])
    waiting = [(pod, move.until or by) for pod, move in moves if move.kind is BlockerKind.SESSION]
    with suppress(ApiError):  # The next look tries again.
        context.each(lambda pair: _announce(context, *pair), waiting)
    for pod, move in moves:
        if move.forced:
            context.warn(f"Stopping {pod.title}, so that its grace period ends before the deadline")
    return [move.text for _, move in sorted(moves, key=lambda it: it[1].kind is BlockerKind.TURN)]


def stop_pods(context: TeardownContext, due: Sequence[Pod]) -> None:
    """Deletes the pods. They are not evicted: with no replacement, no budget could ever be met."""
    if due:
        context.check()
        lost = [f"Pod {pod.title}" for pod in due if pod.owner_kind is None]
        config_maps.add_to_log(context.kube, lost)
        context.tell(f"Stopping {summary([pod.title for pod in due])}")
        context.each(lambda pod: _stop(context, pod), due)


def _stop(context: TeardownContext, pod: Pod) -> None:
    pods.delete(context.kube, pod)
    if pod.owner_kind is None:
        context.deleted.append(f"Pod {pod.title}")


def _announce(context: TeardownContext, pod: Pod, at: float) -> None:
    stop_at = format_time(at)
    if pod.annotations.get(STOP_AT) != stop_at:
        text = f"The cluster is being deleted. This pod will be stopped at {stop_at}."
        entry = Entry(at=context.clock.now(), text=text, reason="StopScheduled", warning=True)
        events.tell_pod(context.kube, pod, entry)
        pods.set_stop_time(context.kube, pod, stop_at)
