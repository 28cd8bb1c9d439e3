"""Compares the harms with lastcall's record, and with what a plain drain would have cost."""

from typing import NamedTuple

from lastcall_sandbox.cluster.descheduler import DESCHEDULER_USER
from lastcall_sandbox.cluster.drainers import SCRIPT_USER
from tests.drawn.history import NEVER, Answer, Standing
from tests.drawn.judge.harms import Kind, Toll
from tests.drawn.judge.traffic import quiet_at
from tests.drawn.scenarios import HOLD

# The harms that confirm each kind of disruption. Any harm confirms a kind that is not listed.
_CONFIRMED_BY = {
    "last-replica": {Kind.GAP},
    "uncovered-lag": {Kind.LATE_REQUESTS, Kind.DIED_SERVING},
    "died-serving": {Kind.DIED_SERVING},
    "work-cut-short": {Kind.WORK_LOST},
    "slipped-through": set(),  # Only an eviction that got past the gate confirms it.
}
_SEEN_WHOLE = ("clean", "disrupted", "forced")  # These outcomes claim to list every harm.
_SLACK = 3.0  # Seconds of loss, as two plays never keep quite the same time.
_LASTING = 200.0  # A longer loss may end only because the play does.


class Fault(NamedTuple):
    """A way in which lastcall did wrong."""

    kind: str
    workload: str
    text: str


def tolls_of(scenario, history):
    """Returns what the departure cost each workload."""
    return [Toll(workload, scenario, history) for workload in scenario.workloads]


def claim_of(departure):
    """Returns the outcome, or for a called-off or open drain, what its record amounts to."""
    if departure.outcome not in ("called-off", "open"):
        return departure.outcome
    if departure.disruptions:
        return "disrupted"
    return "unverified" if departure.unseen else "clean"


def workload_is_told(name, departure):
    """Whether the record names the workload, in a disruption or as something it did not see."""
    texts = (*departure.unseen, *(told.subject + told.text for told in departure.disruptions))
    return any(name in text for text in texts)


def untold_harms(tolls, history):
    """Yields a fault for each harm that no record admits for that very workload."""
    for toll in tolls:
        for harm in toll.harms:
            if _is_outside_every_drain(harm, toll, history):
                continue
            own = [departure for departure in history.departures if departure.node == harm.node]
            if all(claim_of(departure) == "clean" for departure in own or history.departures):
                yield Fault(f"clean, but {harm.kind}", harm.workload, str(harm))
            elif not _was_stopped_first(toll) and not _is_told(harm, tolls, history):
                yield Fault(f"not told: {harm.kind}", harm.workload, str(harm))


def false_alarms(tolls, history):
    """Yields a fault for each recorded disruption that no harm confirms."""
    for departure in history.departures:
        for disruption in departure.disruptions:
            is_early = departure.off_at < quiet_at(departure.node, history)
            if disruption.kind == "died-in-balancer" and is_early:
                continue  # Its connections were cut, which no count of new requests shows.
            if disruption.kind == "slipped-through" and any(
                ask.name in disruption.subject and not ask.is_held and history.lacks_passes(ask.at)
                for ask in history.asks
            ):
                continue  # It got past the gate, and no pass saw that a budget then refused it.
            named = _named(disruption, tolls)
            kinds = _CONFIRMED_BY.get(disruption.kind, set(Kind))
            if not any(
                kinds & {harm.kind for harm in toll.harms}
                or _cannot_be_ruled_out(disruption, toll, departure)
                for toll in named
            ):
                name = named[0].workload.name if len(named) == 1 else ""
                yield Fault(f"false alarm: {disruption.kind}", name, disruption.text)


def broken_promises(tolls, history):
    """Yields a fault for each pod that left its policy, or was stopped early despite its budget.

    A PodDisruptionBudget may give way for the deadline, which takes half of the hold at most.
    Karpenter itself deletes a pod one grace period before the NodeClaim's deadline. It asks no
    budget about a pod that tolerates its taint, which dies with the instance.
    """
    for toll in tolls:
        due_at = {
            departure.node: min(
                departure.began_at + HOLD / 2, departure.kills_at - toll.workload.grace - 1
            )
            for departure in history.departures
        }
        for harm in toll.harms:
            is_early = harm.at < due_at.get(harm.node, NEVER) and not _died_unevicted(harm, toll)
            if harm.kind == Kind.LEFT_POLICY or (harm.kind == Kind.BUDGET_UNDERCUT and is_early):
                yield Fault(str(harm.kind), harm.workload, str(harm))


def worse_off(tolls, plain_tolls):
    """Yields a fault for each workload that lost more than it would in a plain drain."""
    for toll, plain in zip(tolls, plain_tolls, strict=True):
        name = toll.workload.name
        loss = toll.loss
        plain_loss = plain.loss_with_mishaps
        slack = _SLACK if plain_loss else 0
        if toll.harms and min(loss, _LASTING) > plain_loss + slack:
            text = f"{name} lost {loss:.1f}s of requests, and {plain_loss:.1f}s in a plain drain"
            yield Fault("worse off: requests", name, text)
        new = {harm.kind for harm in toll.harms} - {harm.kind for harm in plain.harms}
        for kind in sorted(new & {Kind.WORK_LOST, Kind.BUDGET_UNDERCUT}):
            yield Fault(f"worse off: {kind}", name, f"a plain drain spared {name} that")


def needless_nodes(history, plain):
    """Yields a fault if more nodes were added than in a plain drain, and more stayed idle."""
    more = len(history.bought) - len(plain.bought)
    if more > 0 and len(history.idle_nodes) > len(plain.idle_nodes):
        yield Fault("worse off: nodes", "", f"{more} more were bought: {history.idle_nodes} idle")


def _cannot_be_ruled_out(disruption, toll, departure):
    """Whether lastcall was right to record a disruption, although the judge finds no harm."""
    taken = [pod for pod in toll.pods if pod.node == departure.node and toll.was_taken(pod)]
    if any(pod.removed_at < 0 for pod in taken):
        return True  # Someone else stopped it before the hook, so lastcall did not see how.
    if any(pod.slipped_through and pod.name in disruption.subject for pod in taken):
        return True  # Getting past the gate is a disruption, whatever it cost.
    if disruption.kind == "session-lost" and toll.workload.do_not_disrupt:
        # Its owner had said that it has something to lose, which no count of requests shows.
        return any(pod.removed_at < pod.started_at + toll.workload.do_not_disrupt for pod in taken)
    is_about_a_gap = disruption.kind in ("last-replica", "wait-given-up")
    if is_about_a_gap and toll.was_cut_off():
        return True  # Its requests arrived only as the balancer lagged, which nobody can count on.
    if disruption.kind == "last-replica":
        # Its successor happened to be ready before its preStop hook had ended.
        return bool(toll.workload.target) and any(map(toll.was_last_endpoint, taken))
    if disruption.kind == "wait-given-up":
        # Its budget never agreed, and may have had reasons that no count of pods shows.
        return bool(toll.workload.budget) and any(pod.removed_by == "deletion" for pod in taken)
    return False


def is_unrecorded_ask(ask, history):
    """Whether an evictor that does not retry took the pod while its node had no drain.

    The gate lets such an evictor through unprepared, and opens no record for it. Nor can it for
    a call that failed.
    """
    asks_rarely = ask.user in (DESCHEDULER_USER, SCRIPT_USER) and not ask.is_retry
    is_unheard = asks_rarely or ask.answer is Answer.FAILED
    may_stay = history.standing(ask.node, ask.at) is not Standing.LEAVING
    return ask.took_pod and is_unheard and may_stay and not _has_record(history, ask.at, ask.node)


def _has_record(history, at, node):
    own = (departure for departure in history.departures if departure.node == node)
    return any(begin <= at <= end for departure in own for begin, end in departure.records)


def _is_outside_every_drain(harm, toll, history):
    """Whether only unrecorded evictions can have caused the harm, so no record can admit it."""
    unrecorded = {ask.pod for ask in history.asks if is_unrecorded_ask(ask, history)}
    until = max(harm.at, harm.until) + _SLACK
    taken = [pod for pod in toll.pods if toll.was_taken(pod) and pod.removed_at <= until]
    others = [pod for pod in taken if pod not in unrecorded and pod.started_at < pod.removed_at]
    causes = [pod.removed_at for pod in taken if pod in unrecorded]
    last_cause = max((at for at in causes if at <= harm.at + _SLACK), default=None)
    return last_cause is not None and all(pod.gone_at < last_cause for pod in others)


def _died_unevicted(harm, toll):
    died = (pod for pod in toll.pods if pod.removed_by == "power" and pod.removed_at == harm.at)
    return toll.workload.tolerates_karpenter and any(died)


def _was_stopped_first(toll):
    return any(pod.removed_at < 0 and toll.was_taken(pod) for pod in toll.pods)


def _is_told(harm, tolls, history):
    return any(
        claim_of(departure) not in _SEEN_WHOLE
        or any(harm.workload in what for what in departure.unseen)
        or any(
            toll.workload.name == harm.workload
            for disruption in departure.disruptions
            for toll in _named(disruption, tolls)
        )
        for departure in history.departures
    )


def _named(disruption, tolls):
    """Returns the tolls of the workloads that a disruption names, or all tolls if it names none."""
    for text in (disruption.subject, disruption.text):
        if named := [toll for toll in tolls if toll.workload.name in text]:
            return named
    return tolls
