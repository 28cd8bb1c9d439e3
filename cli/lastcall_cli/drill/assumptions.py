"""Judges what a drill saw. What it could not measure is "not checked", never "ok"."""

import math
from dataclasses import dataclass, field
from typing import Literal

from lastcall.aws.autoscaling import says_closed
from lastcall.drain.model.record import Drain
from lastcall.durations import format_duration
from lastcall.settings import Settings
from lastcall.text import counted
from lastcall_cli.drill.canary import DELAY, INSTANCE, IP, WITNESS
from lastcall_cli.drill.measures import UNLISTED, Measures

Status = Literal["ok", "failed", "not checked"]

_EVENT_WITHIN = 30.0  # Any later, and the tick would do as well.
_WAKE_UP_WITHIN = 15.0
_LEAVING = ("draining", "unhealthy.draining")
_KNOWN = ("initial", "healthy", "unhealthy", *_LEAVING, "unused", UNLISTED)


@dataclass(frozen=True)
class Assumption:
    name: str
    status: Status
    text: str
    values: dict[str, object] = field(default_factory=dict)


def judge(seen: Measures, settings: Settings) -> list[Assumption]:
    if seen.evictions is not None:
        return [
            gate_holds(seen),
            one_record(seen),
            wake_up(seen),
            nlb_lag(seen, settings),
            target_states(seen),
        ]
    return [
        event(seen),
        wake_up(seen),
        nlb_lag(seen, settings),
        target_states(seen),
        closed_heartbeat(seen),
        hooks_side_by_side(seen),
    ]


def floor(drain: Drain, settings: Settings) -> float:
    """The shortest safe hold: the longest delay of its balancers, or an NLB's lag."""
    delays = [membership.delay or 0.0 for membership in drain.balancers.values()]
    return max(DELAY, settings.nlb_min_drain, *delays)


def event(seen: Measures) -> Assumption:
    name, hook = "event", seen.drain and seen.drain.hook
    if seen.held_at is None and seen.recorded_at is None:
        return Assumption(name, "not checked", "The instance was never seen to wait on a hook.")
    if seen.recorded_at is None or not hook:
        return Assumption(name, "failed", "The function never took it up. Run `lastcall doctor`.")
    took = seen.recorded_at - seen.unheld_at
    values: dict[str, object] = {"seconds": round(took, 1)}
    if took > _EVENT_WITHIN:
        text = f"The drain began only after {took:.0f}s. Run `lastcall doctor`."
        return Assumption(name, "failed", text, values)
    if hook.heard_by != "event":
        cause = "A sweep found the instance first" if hook.heard_by else "The function does not say"
        return Assumption(name, "not checked", f"{cause}, so the event was not timed.")
    return Assumption(name, "ok", f"The drain began within {took:.1f}s of the hook.", values)


def gate_holds(seen: Measures) -> Assumption:
    name, first = "gate-holds", seen.evictions
    if not first:
        return Assumption(name, "not checked", "No pod was evicted.")
    slipped = sorted(pod for pod, eviction in first.items() if not eviction.was_held)
    slowest = max(eviction.seconds for eviction in first.values())
    values: dict[str, object] = {
        "asked": len(first),
        "held": len(first) - len(slipped),
        "seconds": round(slowest, 1),
    }
    if slipped:
        text = f"The gate did not hold {len(slipped)} of {counted(len(first), 'eviction')}, such as"
        text += f" that of {slipped[0]}. See the gate's log, and run `lastcall doctor`."
        return Assumption(name, "failed", text, values)
    text = f"The gate held {counted(len(first), 'eviction')}, each within {slowest:.1f}s."
    return Assumption(name, "ok", text, values)


def one_record(seen: Measures) -> Assumption:
    name, drain = "one-record", seen.drain
    if seen.records is None or drain is None:
        return Assumption(name, "not checked", "The node was not emptied and then terminated.")
    values: dict[str, object] = {"records": seen.records}
    if seen.records != 1 or drain.gate is None or drain.hook is None:
        text = "The evictions and the hook were not one drain. See `lastcall history`."
        return Assumption(name, "failed", text, values)
    return Assumption(name, "ok", "The hook joined the drain that the evictions began.", values)


def wake_up(seen: Measures) -> Assumption:
    if not seen.wake_ups:
        return Assumption(
            "wake-up", "not checked", "No message was answered while the node was held."
        )
    slowest = max(seen.wake_ups)
    text = (
        f"A message on the queue was answered within {slowest:.1f}s, of {len(seen.wake_ups)} sent."
    )
    status: Status = "ok" if slowest <= _WAKE_UP_WITHIN else "failed"
    return Assumption("wake-up", status, text, {"seconds": round(slowest, 1)})


def nlb_lag(seen: Measures, settings: Settings) -> Assumption:
    """Judges for how long the NLB opened flows to the node after it was deregistered.

    Only the witness on that node answers for it, so its last answer is the last new flow. The drain
    stops the witness once NlbMinDrain is over, so of a longer lag only the start is seen.
    """
    name, states = "nlb-lag", seen.targets.get(WITNESS.name, [])
    flows = [
        answer.sent_at
        for answer in seen.answers.get(WITNESS.name, [])
        if answer.body == seen.witness
    ]
    place = next((at for at, state_span in enumerate(states) if state_span.state in _LEAVING), 0)
    if not (place and flows):
        return Assumption(name, "not checked", "The node was not seen to serve, and then to drain.")
    failed = [answer.sent_at for answer in seen.failures(WITNESS.name)]
    # It was deregistered between two looks.
    least = max(flows) - states[place].first_at
    most = max(0.0, max(flows + failed) - states[place - 1].last_at)
    advice = format_duration(10 * math.ceil((1.5 * most + 5) / 10))
    values: dict[str, object] = {"seconds": round(most, 1), "nlb_min_drain": advice}
    has = format_duration(settings.nlb_min_drain)
    # If the setting lies between the two bounds, a request that failed decides.
    is_harmed = any(seen.failures(workload.name) for workload in (INSTANCE, IP, WITNESS))
    if (most if is_harmed else least) > settings.nlb_min_drain:
        sign = "Its requests failed" if failed else "The NLB opened flows to the node"
        text = f"{sign} until {most:.0f}s after it was deregistered, so the lag may be"
        text += f" that long or longer. Raise NlbMinDrain from {has} to {advice}, and drill again."
        return Assumption(name, "failed", text, values)
    if failed:
        return Assumption(name, "not checked", "Requests failed, and hide which node they went to.")
    text = f"The NLB opened flows to the node for up to {most:.0f}s after it was deregistered."
    text += f" NlbMinDrain is {has}. With a margin, this one drill suggests {advice}."
    return Assumption(name, "ok", text, values)


def target_states(seen: Measures) -> Assumption:
    name = "target-states"
    paths = {
        key: [state_span.state for state_span in states] for key, states in seen.targets.items()
    }
    values: dict[str, object] = {"states": paths}
    text = "; ".join(f"{key}: {' > '.join(path)}" for key, path in paths.items()) + "."
    if any(map(_is_odd, paths.values())):
        return Assumption(name, "failed", f"lastcall does not expect these. {text}", values)
    if not paths or not all(map(_has_drained, paths.values())):
        return Assumption(
            name, "not checked", f"Not each was seen to drain and leave. {text}", values
        )
    return Assumption(name, "ok", text, values)


def closed_heartbeat(seen: Measures) -> Assumption:
    name = "closed-heartbeat"
    if seen.closed_heartbeat is None:
        return Assumption(name, "not checked", _why_no_second_action(seen))
    code, text = seen.closed_heartbeat
    values: dict[str, object] = {"code": code, "message": text}
    if says_closed(code, text):
        return Assumption(name, "ok", f"AWS answers {text.rstrip('.')}.", values)
    said = f"AWS answers {text.rstrip('.')}" if code else "AWS accepts it"
    return Assumption(name, "failed", f"{said}, which lastcall does not read as closed.", values)


def hooks_side_by_side(seen: Measures) -> Assumption:
    name = "hooks-side-by-side"
    if seen.side_by_side is False:
        return Assumption(name, "failed", "A second hook had no action while lastcall's was open.")
    if seen.still_held is False:
        return Assumption(name, "failed", "Completing a second hook ended lastcall's hold too.")
    if seen.side_by_side is None or seen.still_held is None:
        return Assumption(name, "not checked", _why_no_second_action(seen))
    return Assumption(name, "ok", "Two were open at once, and completing one left the other open.")


def _why_no_second_action(seen: Measures) -> str:
    if seen.hook_trouble:
        return f"The second hook could not be tried: {seen.hook_trouble.rstrip('.')}."
    return "The second hook's action was not seen open beside lastcall's."


def _is_odd(path: list[str]) -> bool:
    left_at = next((at for at, state in enumerate(path) if state in _LEAVING), len(path))
    comes_back = {"initial", "healthy"} & {*path[left_at:]}
    return bool(comes_back or {*path} - {*_KNOWN})


def _has_drained(path: list[str]) -> bool:
    return bool({*path} & {*_LEAVING}) and path[-1] in ("unused", UNLISTED)
