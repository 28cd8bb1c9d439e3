"""Checks what the gate promises, besides a true record and nobody being worse off."""

from itertools import pairwise

from tests.drawn.history import CATCHES_UP_WITHIN, NEVER, RETRY_WITHIN, Answer, Standing
from tests.drawn.judge.checks import Fault, claim_of, is_unrecorded_ask, workload_is_told
from tests.drawn.judge.traffic import quiet_at, works
from tests.drawn.scenarios import (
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
    if all(departure.is_withdrawn or departure.off_at < NEVER for departure in history.departures):
        yield from (Fault("mark left", "", text) for text in history.leftovers)


def hindrances(history, without):
    """Yields a fault for what the evictor achieves without the gate, and not with it."""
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
    return any(
        departure.off_at == NEVER or len(departure.attempts) >= _LOOP
        for departure in history.departures
    )


class _Promises:
    """The facts about one node that the groups of promises share."""

    def __init__(self, scenario, history, departure):
        self._scenario = scenario
        self._history = history
        self._departure = departure
        self._owners = {workload.name: workload.owner for workload in scenario.workloads}
        self._asks = [ask for ask in history.asks if ask.node == departure.node]
        self._held = [ask for ask in self._asks if ask.is_held]
        self._pods = [pod for pod in history.pods if pod.node == departure.node]

    def _standing(self, at):
        return self._history.standing(self._departure.node, at)

    def _has_mishap(self, kind):
        return any(isinstance(mishap, kind) for mishap in self._scenario.mishaps)

    def _earlier(self, ask):
        """Returns every user's earlier evictions of the same pod."""
        return [other for other in self._asks[: self._asks.index(ask)] if other.pod is ask.pod]

    def _is_work(self, pod):
        is_spared = any(pod.do_not_disrupt.values)
        return is_spared or self._owners[pod.workload] in ("Session", "Job")

    def _drainable(self, at):
        """Returns the pods that a drain of the whole node has yet to evict."""
        live = [pod for pod in self._pods if pod.is_live(at)]
        return [pod for pod in live if self._owners[pod.workload] != "DaemonSet"]

    def _is_owed(self, pod, at):
        """Whether the gate made the pod's eviction a dry run, so that lastcall must evict it."""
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
        if ask.took_pod and self._slipped_through_untold(ask):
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
        """Returns when the hold began: once per attempt on a leaving node, otherwise per pod."""
        if self._standing(ask.at) is not Standing.LEAVING:
            return next(
                other.at for other in self._held if other.pod is ask.pod and other.at >= ask.since
            )
        attempt = max((at for at in self._departure.attempts if at <= ask.at + _SLACK), default=0)
        return next(
            other.at
            for other in self._held
            if attempt <= other.at + _SLACK and self._standing(other.at) is Standing.LEAVING
        )

    def _is_long_after_passes(self, ask):
        outages = self._history.pass_outages
        return any(begin + _OPENS_WITHIN < ask.at < end for begin, end in outages)

    def _may_be_made_dry(self, ask):
        """Whether a dry run is right: for a stopping pod, or for work after 40 s of retries."""
        if ask.pod is None:
            return False
        if ask.pod.removed_at <= ask.at:
            return True
        has_finished = ask.pod.has_finished and ask.pod.stopped_at <= ask.at
        first_at = min(
            other.since for other in (ask, *self._earlier(ask)) if other.is_retry or other is ask
        )
        is_long = ask.is_retry and ask.at - first_at >= _DRY_RUN_AFTER - _SLACK
        return self._is_work(ask.pod) and (has_finished or is_long)

    def _is_due_to_pass(self, ask):
        """Whether an evictor that never retries must pass: on its second try, or third for work."""
        if ask.pod is None or ask.is_retry:
            return False
        earlier = self._earlier(ask)
        if any(other.is_retry or self._standing(other.at) not in _MAY_STAY for other in earlier):
            return False
        tries = 2 if self._is_work(ask.pod) else 1
        own = [other for other in earlier if other.user == ask.user][-tries:]
        refused = [
            other for other in own if other.is_held and not self._history.is_in_mishap(other)
        ]
        return len(refused) == tries and not self._history.lacks_passes(ask.at)

    def _must_be_held(self, ask):
        """Whether the gate must hold the eviction: any on a leaving node, otherwise the first."""
        if not ask.pod.is_live(ask.at - _SLACK):
            return False
        earlier = self._earlier(ask)
        if self._standing(ask.at) is not Standing.LEAVING:
            return self._standing(ask.at) is Standing.CORDONED and not earlier
        if earlier and self._owners[ask.pod.workload] == "StatefulSet":
            return False
        if ask.at < self._departure.began_at + _SLACK and self._has_mishap(SecondEvictor):
            return False  # Karpenter may have deleted the NodeClaim, and not yet marked the Node.
        was_asked_before_proof = any(self._standing(other.at) in _MAY_STAY for other in earlier)
        return self._is_in_time(ask) and not was_asked_before_proof

    def _slipped_through_untold(self, ask):
        """Whether an eviction got past the gate before the pod's turn, and no record says so."""
        history = self._history
        departure = self._departure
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
        """Counts how often retries ended on a node that might stay, and a drain began again."""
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
        own = (other for other in self._held if (other.user, other.pod) == (ask.user, ask.pod))
        return ask.is_retry and any(0 < ask.at - other.at <= RETRY_WITHIN for other in own)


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
        """Yields a fault for each mark left after an evictor gave up on a node with pods."""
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
            listed = [target for targets in series.values for target in targets] if series else []
            for at in sorted(
                {target.deregistered_at for target in listed if target.id == node} - {NEVER}
            ):
                standings = {self._standing(at), self._standing(at - _REACTION)}
                if standings - {Standing.OPEN} != {Standing.CORDONED}:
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
        staying = {target.id for target in targets if target.deregistered_at > at}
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
    """Returns when lastcall first had a reason to act on any of the nodes.

    That is a retry, an eviction that got past the gate, or proof that the node leaves.
    """
    asks = [ask for ask in history.asks if ask.node in nodes]
    times = [ask.at for ask in asks if ask.is_retry]
    times += [ask.at for ask in asks if ask.took_pod and history.is_in_mishap(ask)]
    for series in (history.standings[node] for node in nodes if node in history.standings):
        if Standing.LEAVING in series.values:
            times.append(series.times[series.values.index(Standing.LEAVING)])
    return min(times, default=NEVER)


def _early_writes(history):
    """Yields a fault if lastcall wrote a mark or an Event after only a first eviction."""
    reason_at = _first_reason(history, [departure.node for departure in history.departures])
    for at, text in history.writes[:1]:
        if at < reason_at - _SLACK:
            yield Fault("changed before a retry", "", f"{text} at {at:.1f}")


def _unasked_stops(scenario, history):
    """Yields a fault for each pod on a node that may stay which its evictor did not stop."""
    taken = {ask.pod for ask in history.asks if ask.took_pod}
    rolled = {mishap.workload for mishap in scenario.mishaps if isinstance(mishap, NewVersion)}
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
    others = [
        other for other in history.pods_of(workload) if other.created_at <= at < other.removed_at
    ]
    return pod.created_at > 0 and len(others) >= workload.replicas


def _was_wanted(pod, scenario, history):
    """Whether the pod's node was leaving, or the gate had said yes and the cordon was still there.

    A yes to cluster-autoscaler holds even after that has given up, or it would pick the node again
    and again.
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
    """Yields a fault for each `do-not-disrupt: "true"`. Only lastcall can have set it here."""
    for pod in history.pods:
        if "true" in pod.do_not_disrupt.values:
            yield Fault("do-not-disrupt never expires", pod.workload, pod.name)


def _overruled_protections(scenario, history):
    """A pod's own do-not-disrupt lasts until it expires, or the NodeClaim's deadline nears."""
    asked = {ask.pod for ask in history.asks}
    kills_at = {departure.node: departure.kills_at for departure in history.departures}
    for workload in scenario.workloads:
        if not workload.do_not_disrupt:
            continue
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
    began_at = {departure.node: departure.began_at for departure in history.departures}
    # After a rollout's deletion, kubectl's retry hits the new pod under a budget's refusal too.
    rolled = {mishap.workload for mishap in scenario.mishaps if isinstance(mishap, NewVersion)}
    for ask in (ask for ask in history.asks if ask.pod and ask.pod.workload not in rolled):
        is_stray = ask.took_pod and ask.node and ask.at < began_at.get(ask.node, NEVER)
        if is_stray and not history.is_in_mishap(ask):
            yield Fault("successor evicted", ask.pod.workload, f"{ask.name} at {ask.at:.1f}")
