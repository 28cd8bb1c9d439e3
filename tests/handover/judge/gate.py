"""What the gate promises, besides a true record and nobody worse off."""

from tests.handover.history import NEVER, Answer
from tests.handover.judge.checks import Fault, claim_of, workload_is_told
from tests.handover.judge.traffic import quiet_at
from tests.handover.scenarios import HOLD, Karpenter, Kubectl, PassesStop, Upgrade

_HOLD_OF_AN_UPGRADE = 12 * 60.0
_OPENS_WITHIN = 120.0  # Once passes have stopped.
_CATCHES_UP_WITHIN = 60.0
_PICKS_AGAIN_WITHIN = 180.0  # Of the last pod, if it gave up before that went.
_SLACK = 1.0
_LOOP = 3  # Attempts of the autoscaler.


def broken_promises(scenario, history):
    for departure in history.departures:
        yield from _Promises(scenario, history, departure).broken()
    yield from _successors_hit(scenario, history)
    if all(each.is_withdrawn or each.off_at < NEVER for each in history.departures):
        yield from (Fault("mark left", "", text) for text in history.leftovers)


def hindrances(history, without):
    """What the evictor achieves without the gate, and not with it."""
    for own, other in zip(history.departures, without.departures, strict=True):
        if own.off_at == NEVER and other.off_at < NEVER:
            yield Fault("removal fails", "", f"{own.node} is removed only without the gate")
        if len(own.attempts) >= max(_LOOP, len(other.attempts) + 1):
            yield Fault("autoscaler loops", "", f"it picked {own.node} {len(own.attempts)} times")


def may_be_hindered(history):
    return any(each.off_at == NEVER or len(each.attempts) >= _LOOP for each in history.departures)


class _Promises:
    def __init__(self, scenario, history, departure):
        self._evictor, self._history, self._departure = scenario.evictor, history, departure
        self._stops = _stops(scenario)
        self._daemons = {each.name for each in scenario.workloads if each.owner == "DaemonSet"}
        self._asks = [ask for ask in history.asks if ask.node == departure.node]
        self._held = [ask for ask in self._asks if ask.answer is Answer.HELD]
        self._patience = _HOLD_OF_AN_UPGRADE if isinstance(self._evictor, Upgrade) else HOLD

    def broken(self):
        yield from self._late_refusals()
        yield from self._slips()
        yield from self._records()
        yield from self._unasked_stops()
        yield from self._early_end()
        yield from self._needless_attempts()

    def _late_refusals(self):
        for ask in self._held:
            text = f"{ask.name} was held at {ask.at:.1f}"
            if ask.at > self._deadline_for(ask) + _SLACK:
                yield Fault("held past the deadline", "", text)
            if any(begin + _OPENS_WITHIN < ask.at < end for begin, end in self._stops):
                yield Fault("held with no passes", "", text)

    def _deadline_for(self, ask):
        """It counts from the first that was held in this attempt, or from when passes went on."""
        attempt = max(at for at in self._departure.attempts if at <= ask.at + _SLACK)
        first = min(each.at for each in self._held if attempt <= each.at + _SLACK)
        first = max([first, *(end for begin, end in self._stops if begin <= first < end)])
        return min(first + self._patience, self._departure.kills_at)

    def _slips(self):
        """A pod may get past only in a mishap, and is then a disruption, whatever it cost."""
        for ask in (ask for ask in self._asks if ask.took_pod and self._is_in_time(ask)):
            text = f"{ask.name} was evicted at {ask.at:.1f}"
            if not self._is_in_mishap(ask):
                yield Fault("let through", ask.pod.workload, text)
            is_told = workload_is_told(ask.pod.workload, self._departure)
            if not is_told and claim_of(self._departure) in ("clean", "disrupted", "forced"):
                yield Fault("slip not told", ask.pod.workload, text)

    def _records(self):
        """Each attempt has one, which its hook shares."""
        departure = self._departure
        if departure.records > max(1, len(departure.attempts)):
            yield Fault("several records", "", f"{departure.node} has {departure.records}")
        if not departure.records and any(not self._is_in_mishap(ask) for ask in self._held):
            yield Fault("no record", "", f"{departure.node} was held")
        if departure.outcome == "open" and (departure.is_withdrawn or departure.off_at < NEVER):
            yield Fault("record stays open", "", departure.node)

    def _unasked_stops(self):
        if isinstance(self._evictor, Kubectl) and self._evictor.uncordons_after:
            asked = {ask.pod for ask in self._asks}
            for pod in self._history.pods:
                is_ours = pod.removed_by in ("eviction", "deletion")
                if is_ours and pod.node == self._departure.node and pod not in asked:
                    yield Fault("stopped unasked", pod.workload, pod.name)

    def _early_end(self):
        departure = self._departure
        if not isinstance(self._evictor, Karpenter) or any(map(self._is_let_by, self._asks)):
            return
        deadline = min(departure.began_at + HOLD, departure.kills_at - _CATCHES_UP_WITHIN)
        quiet = quiet_at(departure.node, self._history)
        if departure.off_at + _SLACK < min(quiet, deadline):
            text = f"{departure.node} is off at {departure.off_at:.1f}, not {quiet:.1f}"
            yield Fault("off in its balancers", "", text)

    def _needless_attempts(self):
        """The autoscaler must not have to pick a node again that had been empty for long."""
        pods = [pod for pod in self._history.pods if pod.node == self._departure.node]
        empty_at = max(
            (pod.gone_at for pod in pods if pod.workload not in self._daemons), default=0
        )
        for at in self._departure.attempts[1:] if not self._stops else ():
            if at > empty_at + _PICKS_AGAIN_WITHIN:
                yield Fault("autoscaler kept waiting", "", f"it was empty at {empty_at:.1f}")

    def _is_in_time(self, ask):
        return ask.at < min(self._asks[0].at + self._patience, self._departure.kills_at) - _SLACK

    def _is_let_by(self, ask):
        return ask.answer is not Answer.HELD and self._is_in_mishap(ask)

    def _is_in_mishap(self, ask):
        return ask.answer is Answer.FAILED or _lacks_passes(self._stops, ask.at)


def _successors_hit(scenario, history):
    """A retry by name must not take the new pod of a StatefulSet, on a node that stays so far."""
    began_at, stops = {each.node: each.began_at for each in history.departures}, _stops(scenario)
    for ask in history.asks:
        is_stray = ask.took_pod and ask.at < began_at.get(ask.node, NEVER)
        if is_stray and ask.answer is not Answer.FAILED and not _lacks_passes(stops, ask.at):
            yield Fault("successor evicted", ask.pod.workload, f"{ask.name} at {ask.at:.1f}")


def _stops(scenario):
    stops = (each for each in scenario.mishaps if isinstance(each, PassesStop))
    return [(each.at, each.at + each.lasts) for each in stops]


def _lacks_passes(stops, at):
    return any(begin <= at < end + _CATCHES_UP_WITHIN for begin, end in stops)
