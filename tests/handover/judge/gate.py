"""What the gate promises, besides a true record and nobody worse off."""

from itertools import pairwise

from tests.handover.history import CATCHES_UP_WITHIN, NEVER, RETRY_WITHIN, Answer, Standing
from tests.handover.judge.checks import Fault, claim_of, is_unrecorded_ask, workload_is_told
from tests.handover.judge.traffic import quiet_at, works
from tests.handover.scenarios import (
    HOLD,
    Autoscaler,
    Descheduler,
    GateIsDown,
    Karpenter,
    NewVersion,
    PassIsKilled,
    SecondEvictor,
    Upgrade,
)

_HOLD_OF_AN_UPGRADE = 12 * 60.0  # After that, the gate may let EKS through to save the upgrade.
_OPENS_WITHIN = 120.0  # Once passes have stopped.
_LAPSES_WITHIN = 75.0  # Of the last retry.
_UNDONE_WITHIN = 300.0  # Of the last ask.
_DRY_RUN_AFTER = 40.0  # Of retries, for a session or a Job.
_PICKS_AGAIN_WITHIN = 180.0  # Of the last pod, if it gave up before that went.
_REACTION = 3.0  # Of a pass that is under way, or of the balancer controller.
_SLACK = 1.0
_LOOP = 3  # Attempts of the autoscaler.
_MAY_STAY = (Standing.CORDONED, Standing.TAINTED)


def broken_promises(scenario, history):
    for departure in history.departures:
        for promises in (_Answers, _Records, _Node):
            yield from promises(scenario, history, departure).broken()
    yield from _early_writes(history)
    yield from _unasked_stops(scenario, history)
    yield from _changed_grace_periods(scenario, history)
    yield from _endless_protections(history)
    yield from _overruled_protections(scenario, history)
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


def removes_more(history, without):
    """Whether a node is removed that its evictor alone is stuck on for ever."""
    pairs = zip(history.departures, without.departures, strict=True)
    return any(own.off_at < other.off_at == NEVER for own, other in pairs)


def may_be_hindered(history):
    return any(each.off_at == NEVER or len(each.attempts) >= _LOOP for each in history.departures)


class _Promises:
    """The facts about one node that the groups of promises share."""

    def __init__(self, scenario, history, departure):
        self._scenario = scenario
        self._history = history
        self._departure = departure
        self._owners = {each.name: each.owner for each in scenario.workloads}
        self._asks = [ask for ask in history.asks if ask.node == departure.node]
        self._held = [ask for ask in self._asks if ask.is_held]
        self._pods = [pod for pod in history.pods if pod.node == departure.node]

    def _standing(self, at):
        return self._history.standing(self._departure.node, at)

    def _has_mishap(self, kind):
        return any(isinstance(each, kind) for each in self._scenario.mishaps)

    def _earlier(self, ask):
        """Anyone's earlier asks for the same pod."""
        return [each for each in self._asks[: self._asks.index(ask)] if each.pod is ask.pod]

    def _is_work(self, pod):
        is_spared = any(pod.do_not_disrupt.values)
        return is_spared or self._owners[pod.workload] in ("Session", "Job")

    def _drainable(self, at):
        """The pods that a whole drain has yet to take."""
        live = [pod for pod in self._pods if pod.is_live(at)]
        return [pod for pod in live if self._owners[pod.workload] != "DaemonSet"]

    def _is_owed(self, pod, at):
        return any(
            ask.pod is pod and ask.answer is Answer.DRY_RUN and ask.at <= at for ask in self._asks
        )


class _Answers(_Promises):
    """What the gate answers, and when."""

    def broken(self):
        for ask in self._asks:
            workload = ask.pod.workload if ask.pod else ""
            for kind in self._faults_of(ask):
                yield Fault(kind, workload, f"{ask.name} at {ask.at:.1f}: {ask.answer}")

    def _faults_of(self, ask):
        may_stay = self._standing(ask.at) in _MAY_STAY
        if ask.answer is Answer.GONE:
            yield "answered 404"
        if ask.is_held and self._is_late(ask):
            yield "held past the deadline"
        if ask.is_held and self._is_long_after_passes(ask):
            yield "held with no passes"
        if ask.answer is Answer.DRY_RUN and may_stay and not self._may_be_made_dry(ask):
            yield "dry run too early"
        if ask.is_held and may_stay and self._is_due_to_pass(ask):
            yield "rare evictor kept out"
        if ask.took_pod and not self._history.is_in_mishap(ask) and self._must_be_held(ask):
            yield "let through"
        if ask.took_pod and self._is_untold_slip(ask):
            yield "slip not told"

    def _is_late(self, ask):
        has_ended = ask.pod and min(ask.pod.removed_at, ask.pod.stopped_at) <= ask.at
        if has_ended and ask.answer is Answer.DRY_RUN:
            return False
        first = self._hold_began_at(ask)
        outages = self._history.pass_outages
        first = max([first, *(end for begin, end in outages if begin <= first < end)])
        return ask.at > min(first + HOLD, self._departure.kills_at) + _SLACK

    def _hold_began_at(self, ask):
        """A leaving node has one clock for each attempt. Otherwise each pod has its own."""
        if self._standing(ask.at) is not Standing.LEAVING:
            return next(
                each.at for each in self._held if each.pod is ask.pod and each.at >= ask.since
            )
        attempt = max((at for at in self._departure.attempts if at <= ask.at + _SLACK), default=0)
        return next(
            each.at
            for each in self._held
            if attempt <= each.at + _SLACK and self._standing(each.at) is Standing.LEAVING
        )

    def _is_long_after_passes(self, ask):
        outages = self._history.pass_outages
        return any(begin + _OPENS_WITHIN < ask.at < end for begin, end in outages)

    def _may_be_made_dry(self, ask):
        """A pod that is stopping needs no eviction. Work needs a user who retries, and 40 s."""
        if ask.pod is None:
            return False
        if ask.pod.removed_at <= ask.at:
            return True
        has_finished = ask.pod.has_finished and ask.pod.stopped_at <= ask.at
        first_at = min(
            each.since for each in (ask, *self._earlier(ask)) if each.is_retry or each is ask
        )
        is_long = ask.is_retry and ask.at - first_at >= _DRY_RUN_AFTER - _SLACK
        return self._is_work(ask.pod) and (has_finished or is_long)

    def _is_due_to_pass(self, ask):
        """An evictor that never retries passes at its second try, or for work at its third."""
        if ask.pod is None or ask.is_retry:
            return False
        earlier = self._earlier(ask)
        if any(each.is_retry or self._standing(each.at) not in _MAY_STAY for each in earlier):
            return False
        tries = 2 if self._is_work(ask.pod) else 1
        own = [each for each in earlier if each.user == ask.user][-tries:]
        refused = [each for each in own if each.is_held and not self._history.is_in_mishap(each)]
        return len(refused) == tries and not self._history.lacks_passes(ask.at)

    def _must_be_held(self, ask):
        """On a leaving node lastcall evicts by itself. Otherwise only a first ask must wait."""
        if not ask.pod.is_live(ask.at - _SLACK):
            return False
        earlier = self._earlier(ask)
        if self._standing(ask.at) is not Standing.LEAVING:
            return self._standing(ask.at) is Standing.CORDONED and not earlier
        if earlier and self._owners[ask.pod.workload] == "StatefulSet":
            return False
        if ask.at < self._departure.began_at + _SLACK and self._has_mishap(SecondEvictor):
            return False  # Karpenter may have deleted the NodeClaim, and not yet marked the Node.
        was_asked_before_proof = any(self._standing(each.at) in _MAY_STAY for each in earlier)
        return self._is_in_time(ask) and not was_asked_before_proof

    def _is_untold_slip(self, ask):
        """A slip is a disruption, whatever it cost, unless the pod's turn may have come anyway."""
        history, departure = self._history, self._departure
        if not history.is_in_mishap(ask) or not self._is_in_time(ask):
            return False
        if ask.pod.started_at > ask.at:
            return False  # Its kubelet had nothing to stop, and so left no trace.
        is_left_to_evictor = (
            self._standing(ask.at) is not Standing.LEAVING
            or self._owners[ask.pod.workload] == "StatefulSet"
        )
        if (is_left_to_evictor and self._earlier(ask)) or is_unrecorded_ask(ask, history):
            return False
        claims_all = claim_of(departure) in ("clean", "disrupted", "forced")
        return claims_all and not workload_is_told(ask.pod.workload, departure)

    def _is_in_time(self, ask):
        patience = _HOLD_OF_AN_UPGRADE if isinstance(self._scenario.evictor, Upgrade) else HOLD
        return ask.at < min(self._asks[0].at + patience, self._departure.kills_at) - _SLACK


class _Records(_Promises):
    """Which drains are opened, and that they are closed."""

    def broken(self):
        departure = self._departure
        count = len(departure.records)
        if count > max(1, len(departure.attempts)) + self._lapses():
            yield Fault("several records", "", f"{departure.node} has {count}")
        if not count and any(map(self._opens_a_drain, self._held)):
            yield Fault("no record", "", f"{departure.node} was held")
        opened_at = min((begin for begin, _ in departure.records), default=NEVER)
        # A record may be dated from the first ask, which its retry follows.
        if opened_at < _first_reason(self._history, [departure.node]) - RETRY_WITHIN - _SLACK:
            yield Fault("needless record", "", f"{departure.node} has one from {opened_at:.1f}")
        is_over = departure.is_withdrawn or departure.off_at < NEVER
        if is_over and any(end == NEVER for _, end in departure.records):
            yield Fault("record stays open", "", departure.node)

    def _lapses(self):
        """How often retries ended on a node that might stay, and a retry or a proof came later."""
        series = self._history.standings.get(self._departure.node)
        changes = zip(series.times, series.values, strict=True) if series else ()
        proofs = [at for at, standing in changes if standing is Standing.LEAVING]
        held = [ask.at for ask in self._held if ask.is_retry]
        # While the gate is down, no pass hears of the retries.
        return self._has_mishap(GateIsDown) + sum(
            later - earlier > RETRY_WITHIN and self._standing(earlier) in _MAY_STAY
            for earlier, later in pairwise(sorted(held + proofs))
        )

    def _opens_a_drain(self, ask):
        history = self._history
        if history.lacks_passes(ask.at) or history.lacks_passes(ask.since):
            return False
        if self._standing(ask.at) is Standing.LEAVING:
            # While a killed pass blocks the queue, the node can be gone before any look.
            return not (
                self._has_mishap(PassIsKilled)
                and self._departure.off_at < ask.at + CATCHES_UP_WITHIN
            )
        # After a killed pass, the queue keeps the asks back until they may have lapsed.
        if self._has_mishap(PassIsKilled) and ask.at - ask.since < _LAPSES_WITHIN:
            return False
        own = (each for each in self._held if (each.user, each.pod) == (ask.user, ask.pod))
        return ask.is_retry and any(0 < ask.at - each.at <= RETRY_WITHIN for each in own)


class _Node(_Promises):
    """What becomes of the node, its cordon and its place in the balancers."""

    def broken(self):
        yield from self._lifted_cordon()
        yield from self._marks_under_cordon()
        yield from self._early_exits()
        yield from self._exceeded_limit()
        yield from self._early_end()
        yield from self._needless_attempts()

    def _lifted_cordon(self):
        departure = self._departure
        series = self._history.standings.get(departure.node)
        if series is None or departure.uncordoned_at == NEVER:
            return
        for at, standing in zip(series.times, series.values, strict=True):
            is_relied_on = departure.began_at + _SLACK / 10 < at < departure.uncordoned_at
            if is_relied_on and standing is Standing.OPEN:
                yield Fault("cordon lifted", "", f"{departure.node} at {at:.1f}")

    def _marks_under_cordon(self):
        """An evictor that gave up is owed nothing. A node that it emptied may stay as it is."""
        at = self._departure.uncordoned_at
        quiet_since = at - _UNDONE_WITHIN
        if at == NEVER or any(ask.at > quiet_since for ask in self._asks):
            return
        if any(begin < at and end > quiet_since for begin, end in self._history.pass_outages):
            return
        owed = [pod for pod in self._drainable(quiet_since) if self._is_owed(pod, at)]
        if self._drainable(at) and not owed:
            for text in self._departure.marks_under_cordon:
                yield Fault("mark left under the cordon", "", text)

    def _early_exits(self):
        """A node that may stay leaves a balancer only for a whole drain that cuts nothing off."""
        node = self._departure.node
        for workload in self._scenario.workloads:
            series = self._history.targets.get(workload.name)
            listed = [each for targets in series.values for each in targets] if series else []
            for at in sorted(
                {each.deregistered_at for each in listed if each.id == node} - {NEVER}
            ):
                if {self._standing(at), self._standing(at - _REACTION)} - {Standing.OPEN} != {
                    Standing.CORDONED
                }:
                    continue
                text = f"{node} left the balancer of {workload.name} at {at:.1f}"
                if not self._is_whole_drain(at):
                    yield Fault("left balancer for no whole drain", workload.name, text)
                if self._leaves_empty(workload, series.at(at + _SLACK), at):
                    yield Fault("balancer left empty", workload.name, text)

    def _is_whole_drain(self, at):
        retries = [ask for ask in self._asks if ask.is_retry and ask.at <= at]
        retried = {ask.pod for ask in retries if ask.at > at - _LAPSES_WITHIN}
        pods = self._drainable(at)
        return bool(retries) and all(pod in retried or self._is_owed(pod, at) for pod in pods)

    def _leaves_empty(self, workload, targets, at):
        staying = {each.id for each in targets if each.deregistered_at > at}
        serving = {
            pod.node
            for pod in self._history.pods_of(workload)
            if works(pod, at) and at < pod.removed_at
        }
        if workload.target == "local" and self._departure.node in serving:
            return not staying & serving
        return not staying

    def _exceeded_limit(self):
        evictor = self._scenario.evictor
        if not isinstance(evictor, Descheduler) or not evictor.limit:
            return
        originals = [pod for pod in self._pods if pod.created_at < 0]
        stopped = [pod for pod in originals if pod.removed_by in ("eviction", "deletion")]
        if len(stopped) > evictor.limit * evictor.rounds and not self._has_mishap(SecondEvictor):
            yield Fault("over the evictor's limit", "", f"{len(stopped)} pods were stopped")

    def _early_end(self):
        departure = self._departure
        is_let_by = any(not ask.is_held and self._history.is_in_mishap(ask) for ask in self._asks)
        if not isinstance(self._scenario.evictor, Karpenter) or is_let_by:
            return
        deadline = min(departure.began_at + HOLD, departure.kills_at - CATCHES_UP_WITHIN)
        quiet = quiet_at(departure.node, self._history)
        if departure.off_at + _SLACK < min(quiet, deadline):
            text = f"{departure.node} is off at {departure.off_at:.1f}, not {quiet:.1f}"
            yield Fault("off in its balancers", "", text)

    def _needless_attempts(self):
        """The autoscaler must not have to pick a node again that had been empty for long."""
        if self._history.pass_outages:
            return
        pods = [pod for pod in self._pods if self._owners[pod.workload] != "DaemonSet"]
        empty_at = max((pod.gone_at for pod in pods), default=0)
        for at in self._departure.attempts[1:]:
            if at > empty_at + _PICKS_AGAIN_WITHIN:
                yield Fault("autoscaler kept waiting", "", f"it was empty at {empty_at:.1f}")


def _first_reason(history, nodes):
    """When lastcall first had a reason to act on one of the nodes: a retry, a slip or a proof."""
    asks = [ask for ask in history.asks if ask.node in nodes]
    times = [ask.at for ask in asks if ask.is_retry]
    times += [ask.at for ask in asks if ask.took_pod and history.is_in_mishap(ask)]
    for series in (history.standings[node] for node in nodes if node in history.standings):
        if Standing.LEAVING in series.values:
            times.append(series.times[series.values.index(Standing.LEAVING)])
    return min(times, default=NEVER)


def _early_writes(history):
    """A first ask changes nothing: no mark, and no Event."""
    reason_at = _first_reason(history, [each.node for each in history.departures])
    for at, text in history.writes[:1]:
        if at < reason_at - _SLACK:
            yield Fault("changed before a retry", "", f"{text} at {at:.1f}")


def _unasked_stops(scenario, history):
    """Unless its node is leaving, only its evictor's own request stops a pod."""
    taken = {ask.pod for ask in history.asks if ask.took_pod}
    rolled = {each.workload for each in scenario.mishaps if isinstance(each, NewVersion)}
    for workload in scenario.workloads:
        for pod in history.pods_of(workload):
            was_running = pod.started_at < pod.removed_at < NEVER
            if pod in taken or not was_running or _is_spare_successor(pod, workload, history):
                continue
            if pod.removed_by == "controller":
                # Its owner scales down when a detached pod is given back, and must not pick that.
                was_refused = any(ask.pod is pod for ask in history.asks)
                if not was_refused or workload.name in rolled:
                    continue
            if not _was_wanted(pod, scenario, history):
                yield Fault("stopped unasked", pod.workload, f"{pod.name} at {pod.removed_at:.1f}")


def _is_spare_successor(pod, workload, history):
    at = pod.removed_at
    others = [each for each in history.pods_of(workload) if each.created_at <= at < each.removed_at]
    return pod.created_at > 0 and len(others) >= workload.replicas


def _was_wanted(pod, scenario, history):
    """Whether its node was leaving, or the gate had said yes and the cordon was still there.

    A yes to the autoscaler outlasts its patience, or it would pick the node again and again.
    """
    at = pod.removed_at
    standings = {history.standing(pod.node, moment) for moment in (at - _REACTION, at)}
    if Standing.LEAVING in standings:
        return True
    asks = [ask for ask in history.asks if ask.pod is pod and ask.at <= at]
    if pod.has_finished:
        return bool(asks)
    still_holds = standings != {Standing.OPEN} or isinstance(scenario.evictor, Autoscaler)
    return still_holds and any(ask.answer is Answer.DRY_RUN for ask in asks)


def _changed_grace_periods(scenario, history):
    """An eviction has its evictor's grace period. Only a leaving node's deadline may shorten it."""
    for workload in scenario.workloads:
        for pod in history.pods_of(workload):
            asked = {
                workload.grace if ask.grace is None else ask.grace
                for ask in history.asks
                if ask.pod is pod and ask.at <= pod.removed_at
            }
            if pod.removed_by != "eviction" or not pod.grace or not asked or pod.grace in asked:
                continue
            is_leaving = history.standing(pod.node, pod.removed_at) is Standing.LEAVING
            if not is_leaving or pod.grace > max(asked):
                text = f"{pod.name} got {pod.grace}s, not {max(asked)}s"
                yield Fault("grace period changed", pod.workload, text)


def _endless_protections(history):
    """No workload here says "true" by itself, and lastcall's do-not-disrupt must expire."""
    for pod in history.pods:
        if "true" in pod.do_not_disrupt.values:
            yield Fault("do-not-disrupt never expires", pod.workload, pod.name)


def _overruled_protections(scenario, history):
    """A pod's own do-not-disrupt lasts until it expires, or the NodeClaim's deadline nears."""
    asked = {ask.pod for ask in history.asks}
    kills_at = {each.node: each.kills_at for each in history.departures}
    for workload in (each for each in scenario.workloads if each.do_not_disrupt):
        for pod in history.pods_of(workload):
            due_at = kills_at.get(pod.node, NEVER) - workload.grace - CATCHES_UP_WITHIN
            is_early = pod.removed_at < min(
                pod.started_at + workload.do_not_disrupt - _SLACK, due_at
            )
            is_ours = pod.removed_by in ("eviction", "deletion") and pod not in asked
            if is_early and is_ours and pod.created_at < 0:
                text = f"{pod.name} at {pod.removed_at:.1f}"
                yield Fault("do-not-disrupt overruled", pod.workload, text)


def _successors_hit(scenario, history):
    """A retry by name must not take the new pod of a StatefulSet, on a node that stays so far.

    One that has no node yet loses nothing, as its StatefulSet makes it again at once.
    """
    began_at = {each.node: each.began_at for each in history.departures}
    # After a rollout's deletion, kubectl's retry hits the new pod under a budget's refusal too.
    rolled = {each.workload for each in scenario.mishaps if isinstance(each, NewVersion)}
    for ask in (ask for ask in history.asks if ask.pod and ask.pod.workload not in rolled):
        is_stray = ask.took_pod and ask.node and ask.at < began_at.get(ask.node, NEVER)
        if is_stray and not history.is_in_mishap(ask):
            yield Fault("successor evicted", ask.pod.workload, f"{ask.name} at {ask.at:.1f}")
