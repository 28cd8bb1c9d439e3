"""Judges what a drill has measured, and builds its report.

lastcall rests on assumptions about AWS that only a real account can confirm, such as how long an
NLB goes on sending to a deregistered target. Each has a function here. An assumption that the drill
could not measure is "not checked", and never "ok".
"""

import math
import re
from collections import Counter

from lastcall.aws.autoscaling import says_closed
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.settling import in_full
from lastcall.durations import format_duration
from lastcall.settings import Settings
from lastcall.text import counted, each_text
from lastcall.type_aliases import Json
from lastcall.version import VERSION
from lastcall_cli.drill.canary import DELAY, INSTANCE, IP, LOCAL
from lastcall_cli.drill.measures import UNLISTED, Measures

OK = "ok"
FAILED = "failed"
NOT_CHECKED = "not checked"

_EVENT_WITHIN = 30.0  # Any later, and the tick of each minute would do as well.
_WAKE_UP_WITHIN = 15.0
_SERVING = {"initial", "healthy"}
_DRAINING = {"draining", "unhealthy.draining"}
_LEFT = {"unused", UNLISTED}
_DRAIN_KEYS = ("instance", "node", "group", "outcome", "disruptions", "waits")
_CALLER = re.compile(r"arn:[a-z-]+:(iam|sts)::\S+")
_ACCOUNT = re.compile(r"(?<![0-9a-z])[0-9]{12}(?![0-9a-z])")


class Assumption:
    """What a drill found out about one assumption: a status, a sentence, and measured values."""

    def __init__(self, status: str, text: str, **values: object) -> None:
        self.status = status
        self.text = text
        self.values = values


def build_report(measures: Measures, settings: Settings, refusal: str = "") -> Json:
    """A drill's result as plain data. `refusal` says why the drill was not run, if it was not.

    Account IDs and the caller's ARN are removed, so that the report can be attached to a bug.
    """
    problems = [refusal] if refusal else _problems(measures)
    judged = judge(measures, settings)
    drain = measures.drain
    summary = in_full(drain) if drain else {}
    report = {
        "format": 1,
        "version": VERSION,
        "cluster": settings.cluster_name,
        "gate": measures.evictions is not None,
        "passed": not problems and all(result.status != FAILED for result in judged.values()),
        "problems": problems,
        "workloads": [_count_requests(measures, name) for name in measures.answers],
        "hold_seconds": summary.get("held_seconds"),
        "floor_seconds": drain and _floor(drain, settings),
        "assumptions": [{"name": name, **vars(result)} for name, result in judged.items()],
        "drain": drain and {key: summary[key] for key in _DRAIN_KEYS},
    }
    return dict(
        each_text(lambda text: _ACCOUNT.sub("ACCOUNT", _CALLER.sub("CALLER", text)), report)
    )


def judge(measures: Measures, settings: Settings) -> dict[str, Assumption]:
    """Judges the assumptions that this kind of drill can test, and returns them by name."""
    in_any_drill = {
        "wake-up": wake_up(measures),
        "nlb-lag": nlb_lag(measures, settings),
        "target-states": target_states(measures),
    }
    if measures.evictions is not None:
        return {
            "gate-holds": gate_holds(measures),
            "one-record": one_record(measures),
            **in_any_drill,
        }
    return {
        "event": event(measures),
        **in_any_drill,
        "closed-heartbeat": closed_heartbeat(measures),
        "hooks-side-by-side": hooks_side_by_side(measures),
    }


def event(measures: Measures) -> Assumption:
    """Judges whether the lifecycle hook's event started the drain within 30 seconds."""
    hook = measures.drain and measures.drain.hook
    if measures.waiting_at is None and measures.recorded_at is None:
        return Assumption(NOT_CHECKED, "The instance was never seen to wait on a lifecycle hook.")
    if measures.recorded_at is None or not hook:
        return Assumption(
            FAILED, "lastcall never began a drain for the lifecycle hook. Run `lastcall doctor`."
        )
    took = round(measures.recorded_at - measures.not_waiting_at, 1)
    if took > _EVENT_WITHIN:
        text = f"The drain began only {took:.0f}s after the lifecycle hook. Run `lastcall doctor`."
        return Assumption(FAILED, text, seconds=took)
    if hook.heard_by != "event":
        text = "lastcall noticed the hook before its event came, so the event was not timed."
        return Assumption(NOT_CHECKED, text)
    return Assumption(OK, f"The drain began within {took}s of the lifecycle hook.", seconds=took)


def gate_holds(measures: Measures) -> Assumption:
    """Judges whether the gate refused the first request to evict each pod."""
    evictions = measures.evictions
    if not evictions:
        return Assumption(NOT_CHECKED, "No pod was evicted, so the gate was not tested.")
    missed = [pod for pod, eviction in evictions.items() if not eviction.was_held]
    slowest = round(max(eviction.seconds for eviction in evictions.values()), 1)
    asked = counted(len(evictions), "eviction")
    text = f"The gate held {asked}, and answered each within {slowest}s."
    if missed:
        text = (
            f"The gate did not hold {len(missed)} of {asked}, such as that of pod {min(missed)}. "
            "Read the gate's log, and run `lastcall doctor`."
        )
    return Assumption(
        FAILED if missed else OK,
        text,
        asked=len(evictions),
        held=len(evictions) - len(missed),
        seconds=slowest,
    )


def one_record(measures: Measures) -> Assumption:
    """Judges whether the evictions and the later lifecycle hook were recorded as one drain."""
    drain = measures.drain
    records = measures.records
    if records is None or drain is None:
        return Assumption(NOT_CHECKED, "The drill did not get as far as terminating the node.")
    if records == 1 and drain.gate and drain.hook:
        text = "The lifecycle hook joined the drain that the evictions began."
        return Assumption(OK, text, records=records)
    text = (
        "The evictions and the lifecycle hook were not recorded as one drain. "
        "See `lastcall history`."
    )
    return Assumption(FAILED, text, records=records)


def wake_up(measures: Measures) -> Assumption:
    """Judges whether the Lambda function handled each message on its queue within 15 seconds."""
    if not measures.wake_ups:
        return Assumption(
            NOT_CHECKED, "lastcall handled none of the drill's queue messages during the drain."
        )
    slowest = round(max(measures.wake_ups), 1)
    handled = counted(len(measures.wake_ups), "queue message")
    text = f"lastcall handled {handled} from the drill. The slowest took {slowest}s."
    return Assumption(OK if slowest <= _WAKE_UP_WITHIN else FAILED, text, seconds=slowest)


def nlb_lag(measures: Measures, settings: Settings) -> Assumption:
    """Judges whether the NLB stopped opening connections to the node within NlbMinDrain.

    Only the canary's DaemonSet pod on that node answers for it, so its last answer marks the last
    new connection. The drain stops that pod once NlbMinDrain is over, so the drill sees only the
    start of a longer lag.
    """
    spans = measures.targets.get(LOCAL, [])
    answers = measures.answers.get(LOCAL, [])
    served = [answer.sent_at for answer in answers if answer.body == measures.local_pod]
    drains_from = _first_draining([span.state for span in spans])
    if not (served and 0 < drains_from < len(spans)):
        return Assumption(
            NOT_CHECKED, "The node was not seen to serve requests and then to drain from its NLB."
        )
    failed = [answer.sent_at for answer in measures.failures(LOCAL)]
    # The node was deregistered at some time between two polls, so the lag has two bounds.
    least = max(served) - spans[drains_from].first_at
    most = max(0.0, max(served + failed) - spans[drains_from - 1].last_at)
    advice = format_duration(10 * math.ceil((1.5 * most + 5) / 10))
    values = {"seconds": round(most, 1), "nlb_min_drain": advice}
    setting = format_duration(settings.nlb_min_drain)
    # If the setting lies between the two bounds, a request that failed decides.
    is_harmed = any(measures.failures(workload) for workload in (INSTANCE, IP, LOCAL))
    if (most if is_harmed else least) > settings.nlb_min_drain:
        sign = "Requests failed" if failed else "The NLB opened connections to the node"
        text = (
            f"{sign} until {most:.0f}s after the node was deregistered, so the NLB's lag may be "
            f"that long or longer. Raise NlbMinDrain from {setting} to {advice}, and drill again."
        )
        return Assumption(FAILED, text, **values)
    if failed:
        return Assumption(
            NOT_CHECKED,
            "Some requests failed, and it is not known which node the NLB sent them to.",
        )
    text = (
        f"The NLB opened connections to the node for up to {most:.0f}s after it was deregistered. "
        f"NlbMinDrain is {setting}. With a margin, this one drill suggests {advice}."
    )
    return Assumption(OK, text, **values)


def target_states(measures: Measures) -> Assumption:
    """Judges whether each NLB target drained and left, by health states that lastcall knows."""
    paths = {name: [span.state for span in spans] for name, spans in measures.targets.items()}
    text = "; ".join(f"{name}: {' > '.join(path)}" for name, path in paths.items()) + "."
    if any(map(_is_unexpected, paths.values())):
        text = f"A target went through health states that lastcall does not expect. {text}"
        return Assumption(FAILED, text, states=paths)
    if paths and all(_DRAINING.intersection(path) and path[-1] in _LEFT for path in paths.values()):
        return Assumption(OK, text, states=paths)
    text = f"Not every target was seen to drain and then leave its target group. {text}"
    return Assumption(NOT_CHECKED, text, states=paths)


def closed_heartbeat(measures: Measures) -> Assumption:
    """Judges whether AWS refuses a heartbeat on a completed lifecycle action in the usual words."""
    if measures.closed_heartbeat is None:
        return _second_hook_not_tested(measures)
    code, message = measures.closed_heartbeat
    answer = f"answers {message.rstrip('.')}" if code else "raises no error"
    text = f"For a heartbeat on a completed lifecycle action, AWS {answer}."
    if says_closed(code, message):
        return Assumption(OK, text, code=code, message=message)
    text += " lastcall cannot tell from this that the action has ended."
    return Assumption(FAILED, text, code=code, message=message)


def hooks_side_by_side(measures: Measures) -> Assumption:
    """Judges whether two lifecycle hooks hold an instance at once, each independently."""
    if measures.side_by_side is False:
        return Assumption(
            FAILED, "A second lifecycle hook did not hold the instance while lastcall's hook did."
        )
    if measures.still_held is False:
        return Assumption(FAILED, "Completing a second lifecycle hook ended lastcall's hold too.")
    if measures.side_by_side and measures.still_held:
        return Assumption(
            OK, "Two lifecycle hooks held the instance at once, and completing one left the other."
        )
    return _second_hook_not_tested(measures)


def _second_hook_not_tested(measures: Measures) -> Assumption:
    cause = (
        measures.hook_error.rstrip(".")
        or "it was not seen to hold the instance while lastcall's hook did"
    )
    return Assumption(NOT_CHECKED, f"The drill's second lifecycle hook was not tested: {cause}.")


def _first_draining(path: list[str]) -> int:
    """The position of a target's first draining state, or the path's length if it has none."""
    return next((at for at, state in enumerate(path) if state in _DRAINING), len(path))


def _is_unexpected(path: list[str]) -> bool:
    """Whether a target served again after it began to drain, or had an unknown health state."""
    comes_back = _SERVING.intersection(path[_first_draining(path) :])
    return bool(comes_back or set(path).difference(_SERVING, _DRAINING, _LEFT, ["unhealthy"]))


def _problems(measures: Measures) -> list[str]:
    """The harm that the drill saw: failed requests, and a drain that did not end cleanly."""
    problems = [
        f"{len(failures)} of the requests to {name} failed."
        for name in measures.answers
        if (failures := measures.failures(name))
    ]
    drain = measures.drain
    if drain is None:
        problems.append("lastcall did not drain the node.")
    elif not drain.released_at:
        problems.append(f"The drain has not ended. See `lastcall status {drain.instance_id}`.")
    elif drain.outcome is not Outcome.CLEAN:
        problems.append(f"The drain ended as {drain.outcome}: {drain.reason}.")
    return problems


def _floor(drain: Drain, settings: Settings) -> float:
    """The shortest safe hold of the node: its longest deregistration delay, or NlbMinDrain."""
    delays = [membership.delay or 0.0 for membership in drain.balancers.values()]
    return max(DELAY, settings.nlb_min_drain, *delays)


def _count_requests(measures: Measures, name: str) -> Json:
    answers = measures.answers[name]
    errors = Counter(answer.error for answer in measures.failures(name))
    return {
        "name": name,
        "requests": sum(answer.sent_at >= measures.started_at for answer in answers),
        "failed": errors.total(),
        "failed_before": sum(bool(answer.error) for answer in answers) - errors.total(),
        "errors": errors,
    }
