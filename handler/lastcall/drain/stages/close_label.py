"""When the exclusion label must wait, as it would take away a Service's or a pod's last way in."""

from collections import Counter
from dataclasses import replace

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import successor_wait
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import LocalService, Pod, Source
from lastcall.drain.model.plan import GivingUp, Wait
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import BlockerKind, MembershipState
from lastcall.drain.pods import successors
from lastcall.drain.pods.verdicts import Action, Judged, judge
from lastcall.drain.pods.waves import is_cut_off
from lastcall.drain.stops import later


def replacement_wait_ends(context: Context) -> float:
    """When the wait for another way in ends. Each sign of one starts the wait anew.

    It leaves half of the hold for the other stages, and each pod its grace period.
    """
    drain, hold = context.drain, context.hold
    if drain.orders.forcing or context.expects_no_successor:
        return drain.started_at
    began = max(drain.closing.label_due_at or 0.0, context.departure.due_from)
    signs = [
        drain.progress.launch_seen_at,
        *(membership.starting_seen_at for membership in drain.balancers.values()),
        *(replacement.since for replacement in drain.progress.replacements.values()),
    ]
    latest = min(
        [(max(began, hold.started_at) + hold.deadline) / 2, *context.order.stop_times.values()]
    )
    return min(max([began, *filter(None, signs)]) + context.settings.replacement_wait, latest)


def expects_replacement(drain: Drain) -> bool:
    return drain.instance.replacement_coming or any(
        membership.replacement_starting for membership in drain.balancers.values()
    )


def waits_before_label(context: Context) -> list[Wait]:
    """The reasons not to set the label yet."""
    closing, now = context.drain.closing, context.now
    is_moot = context.is_dropped_by_evictor or context.drain.instance.dead or context.teardown
    kept = [] if is_moot else _wait_for_kept_pods(context)
    if closing.kept_open and not kept:
        closing.label_due_at = now
    closing.kept_open = bool(kept)
    if is_moot or kept:
        return kept
    if not context.is_due:
        due_from, harms = context.departure.due_from, later.reasons_to_stay_in(context)
        return [Wait(BlockerKind.LATER, subject, text, due_from) for subject, text in harms]
    if context.seen.no_node_stays:
        return []
    waits, until = _wait_for_other_ways_in(context), replacement_wait_ends(context)
    if waits and now < until:
        poll = context.poll(context.drain.started_at)
        return [replace(wait, until=until, look_at=poll) for wait in waits]
    if context.departure.only_prepares:
        return _wait_while_it_is_needed(context, until) or _wait_for_last_pods(context)
    return _wait_for_last_pods(context) or [_expired(wait, until) for wait in waits[:1]]


def _expired(wait: Wait, until: float) -> Wait:
    text = f"Gave up waiting for {wait.text}. Requests may fail"
    remedy = "Start the new node before this one leaves, or raise ReplacementWait"
    return replace(wait, until=until, on_expiry=GivingUp(text, remedy, "NoReplacement"))


def is_needed_in_balancers_again(context: Context) -> bool:
    """Whether lastcall's label now cuts off a Local Service whose pod will stay for some time.

    That happens when the pods on other nodes fail after the node has left its balancers.
    """
    drain, seen, now = context.drain, context.seen, context.now
    if seen.node is None or Mark.NO_LABEL in marks.marks_on(seen.node) or drain.closing.excluded_at:
        return False
    if drain.instance.dead or context.teardown or seen.no_node_stays or seen.node.is_deleted:
        return False
    return any(
        now < _kept_until(context, judged, service)
        or (successor_wait.will_replace(context, judged) and now < replacement_wait_ends(context))
        for service in seen.services
        if is_cut_off(service, seen)
        for judged in context.blocking_pods
        if judged.is_workload and judged.pod.is_serving and service.selects(judged.pod)
    )


def _wait_while_it_is_needed(context: Context, until: float) -> list[Wait]:
    """Waits for each last way in that the label would take from a node that may stay.

    The label never comes while there is one. From `until`, the pods go without the label.
    """
    kind, poll = BlockerKind.DEPARTURE, pacing.AT_THE_TICK
    if context.now < until:
        kind, poll = BlockerKind.KEPT, min(until, context.poll(context.departure.due_from))
    return [
        Wait(kind, subject, f"a way in on another node, before {text}", look_at=poll)
        for subject, text in later.reasons_to_stay_in(context, only_last_ways=True)
    ]


def _wait_for_last_pods(context: Context) -> list[Wait]:
    """Waits for each pod that a Local Service cannot spare.

    The gap is shortest if such a pod stops first: it serves until then, and through its preStop.
    """
    drain, seen, waits = context.drain, context.seen, []
    if drain.orders.forcing or (drain.scan.done and not drain.balancers):
        return []
    needy = [
        service
        for service in seen.services
        if not service.ready or service.stranded_on(seen.leaving)
    ]
    leaving_takes = memberships.time_to_leave(drain, context.settings)
    for judged in context.blocking_pods if context.settings.order != "strict" else ():
        pod = judged.pod
        until = context.order.stop_times[pod.uid] + pod.grace - leaving_takes
        if (gate := context.departure.sole_evictor) and gate.hook_follows:
            until = context.now + pacing.TICK  # The hook will hold the node for its balancers.
        is_needed = any(
            service.selects(pod) and (pod.kill_at or is_cut_off(service, seen)) for service in needy
        )
        is_moved = judged.is_workload and judged.verdict.action is Action.EVICT
        if is_needed and is_moved and pod.ready and context.now < until:
            text = f"{pod.title} to stop, as no pod of its Service is on a node that stays"
            waits.append(Wait(BlockerKind.POD, pod.title, text, until, look_at=context.poll()))
    return waits


def _wait_for_kept_pods(context: Context) -> list[Wait]:
    """Waits for each kept pod that balancers reach through this node."""
    drain, seen, waits = context.drain, context.seen, []
    cause = seen.unread.get(Source.PODS) or seen.unread.get(Source.SERVICES)
    if (
        drain.closing.kept_open
        and cause
        and not drain.orders.forcing
        and context.now < drain.deadline
    ):
        return [context.answer(cause)]
    for judged in context.blocking_pods:
        pod = judged.pod
        for service in _ways_in(context, pod) if pod.is_serving and judged.is_workload else ():
            if context.now < (until := _kept_until(context, judged, service)):
                way_in = f"Service {service.title}" if service else "a load balancer"
                text = f"{pod.title}, which {way_in} must reach while it is kept"
                # A budget may give way at any time.
                poll = pacing.AT_THE_TICK if context.order.is_kept(judged) else context.poll()
                waits.append(Wait(BlockerKind.KEPT, pod.title, text, until, look_at=poll))
    return waits


def _ways_in(context: Context, pod: Pod) -> list[LocalService | None]:
    """How balancers reach the pod through this very node. None stands for a port of the host."""
    found: list[LocalService | None] = [
        service for service in context.seen.services if service.selects(pod)
    ]
    return found or [None] * (
        pod.on_host_network and memberships.may_reach_host_ports(context.drain)
    )


def _kept_until(context: Context, judged: Judged, service: LocalService | None) -> float:
    """Early enough for the node to leave its balancers before the pod is stopped."""
    drain, settings, pod = context.drain, context.settings, judged.pod
    until = context.order.stop_times[pod.uid] - memberships.time_to_leave(drain, settings)
    if context.order.is_kept(judged):
        return until
    around = context.seen.around(pod)
    is_refused = drain.state_of(pod).refusal is not None or any(
        budget.allowed < 1 for budget in around.budgets
    )
    if (
        service is not None
        and service.stranded_on(context.seen.leaving)
        and (is_refused or successors.blocking_budget(around))
        and not (
            drain.is_forcing(pod.title) or drain.orders.forcing_budgets or context.overrules_budgets
        )
        and not successor_wait.will_replace(context, judged)
    ):
        if context.order.keeps_budgets:
            return context.now + pacing.TICK  # It serves for as long as its budget says.
        limit = settings.budget_wait
        return until if limit is None else min(until, context.departure.due_from + limit)
    return 0.0


def _wait_for_other_ways_in(context: Context) -> list[Wait]:
    drain, seen, waits = context.drain, context.seen, []
    if Source.SERVICES in seen.unread and (context.blocking_pods or Source.PODS in seen.unread):
        waits.append(context.answer(seen.unread[Source.SERVICES]))
    hopeless_ports: set[int] = set()
    relieved_ports: set[int] = set()
    for service in seen.services:
        if not service.stranded_on(seen.leaving):
            # A pod on a node that stays makes that node's target healthy, but not at once.
            relieved_ports |= service.node_ports if service.ready else set()
        elif (for_pod := _wait_for_pod_elsewhere(context, service)) is not None:
            waits += for_pod
        else:
            hopeless_ports |= service.node_ports

    moving = any(service.title in seen.moving for service in seen.services) or bool(
        drain.closing.moving
    )
    is_expected = moving or expects_replacement(drain)
    if is_expected or relieved_ports:
        if not (drain.scan.done or drain.scan.likely_done):
            waits.append(Wait(BlockerKind.SCAN, "", "the search for its load balancers"))
        for membership in drain.balancers.values():
            # A Classic balancer's targets have no port.
            ports = {target.get("Port") for target in membership.targets}
            may_get_one = is_expected or not ports.isdisjoint({None, *relieved_ports})
            if may_get_one and _would_empty(membership, hopeless_ports):
                text = f"a healthy target in {membership.name} on a node that stays"
                waits.append(Wait(BlockerKind.REPLACEMENT, membership.name, text))
    return waits


def _would_empty(membership: Membership, hopeless_ports: set[int]) -> bool:
    return (
        membership.state == MembershipState.REGISTERED
        and membership.last_healthy
        and not any(target.get("Port") in hopeless_ports for target in membership.targets)
    )


def _wait_for_pod_elsewhere(context: Context, service: LocalService) -> list[Wait] | None:
    """Waits for a Service that only leaving nodes serve. None if that cannot help."""
    if any(
        service.selects(judged.pod) and successor_wait.will_replace(context, judged)
        for judged in context.blocking_pods
    ):
        text = f"a ready pod of Service {service.title} on a node that stays"
        return [Wait(BlockerKind.REPLACEMENT, service.title, text)]
    is_served_here = any(endpoint.node == context.drain.node for endpoint in service.ready)
    if is_served_here or service.title in context.drain.closing.moving:
        return _send_ahead(context, service)
    return []


def _send_ahead(context: Context, service: LocalService) -> list[Wait] | None:
    """Has one replica go first, where none can have a successor. None: waiting cannot help."""
    drain, seen, now = context.drain, context.seen, context.now
    here = {pod.uid: pod for pod in seen.pods if service.selects(pod) and pod.kill_at is None}
    if here and all(pod.is_daemon for pod in here.values()):
        return []  # Only a new node can help, and the rule for last targets waits for that.
    if service.title not in seen.moving and service.title not in drain.closing.moving:
        if len(service.ready) == 1:
            text = (
                f"Service {service.title} has externalTrafficPolicy: Local and one ready pod, "
                "so it is down until that pod runs elsewhere. See `lastcall check`"
            )
            drain.warn_once(now, service.title, text, "SingleLocalEndpoint")
            return None
        # Every drain picks the same node, and one that keeps a ready pod if there is such a node.
        counts = Counter(endpoint.node for endpoint in service.ready)
        if max(sorted(counts), key=counts.__getitem__) == drain.node:
            ready = {endpoint.pod_uid for endpoint in service.ready}
            movable = [
                pod for pod in here.values() if pod.uid in ready and _is_movable(pod, context)
            ]
            if not movable:
                return None
            chosen = min(movable, key=lambda pod: pod.name)
            drain.closing.moving[service.title] = chosen.uid
            drain.note(now, f"Moving {chosen.title} first, to keep Service {service.title} up")

    text = f"a ready pod of Service {service.title} on a node that stays"
    if (pod := here.get(drain.closing.moving.get(service.title, ""))) and (
        refusal := drain.state_of(pod).refusal
    ):
        text += f" ({pod.title} cannot go ahead: {refusal.cause})"
    return [Wait(BlockerKind.REPLACEMENT, service.title, text)]


def _is_movable(pod: Pod, context: Context) -> bool:
    verdict = judge(pod, context.settings, context.now)
    return pod.owner_kind is not None and verdict.action is Action.EVICT
