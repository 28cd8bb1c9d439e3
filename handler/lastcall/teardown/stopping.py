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
from lastcall.teardown.context import TeardownContext, summary


def carry_out(site: TeardownContext, moves: Sequence[tuple[Pod, Move]], by: float) -> list[str]:
    """Returns what is waited for."""
    stop_pods(site, [pod for pod, move in moves if move.stop])
    waiting = [(pod, move.until or by) for pod, move in moves if move.kind is BlockerKind.SESSION]
    with suppress(ApiError):  # The next look tries again.
        site.each(lambda pair: _announce(site, *pair), waiting)
    for pod, move in moves:
        if move.forced:
            site.warn(f"Stopping {pod.title}, so that its grace period ends before the deadline")
    return [move.text for _, move in sorted(moves, key=lambda it: it[1].kind is BlockerKind.TURN)]


def stop_pods(site: TeardownContext, due: Sequence[Pod]) -> None:
    """Not evictions: with no replacement, no budget could ever be met."""
    if due:
        site.check()
        lost = [f"Pod {pod.title}" for pod in due if pod.owner_kind is None]
        config_maps.add_to_log(site.kube, lost)
        site.tell(f"Stopping {summary([pod.title for pod in due])}")
        site.each(lambda pod: _stop(site, pod), due)


def _stop(site: TeardownContext, pod: Pod) -> None:
    pods.delete(site.kube, pod)
    if pod.owner_kind is None:
        site.deleted.append(f"Pod {pod.title}")


def _announce(site: TeardownContext, pod: Pod, at: float) -> None:
    stop_at = format_time(at)
    if pod.annotations.get(STOP_AT) != stop_at:
        text = f"The cluster is being deleted. This pod will be stopped at {stop_at}."
        entry = Entry(at=site.clock.now(), text=text, reason="StopScheduled", warning=True)
        events.tell_pod(site.kube, pod, entry)
        pods.annotate(site.kube, pod, STOP_AT, stop_at)
