"""Decides when the label that excludes a node from load balancers must wait.

The label would cause an outage if the node is a load balancer's last healthy target, or if the node
runs the only pods of a Service with externalTrafficPolicy: Local. "A way in" is any node, pod or
target through which a load balancer can still reach a Service.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import successor
from lastcall.drain.handover.step import Handover
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Node, Pod, Service, Source
from lastcall.drain.model.pacing import AT_THE_TICK
from lastcall.drain.model.plan import GivingUp, Wait
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.verdicts import judge
from lastcall.drain.stops import exposure


def replacement_wait_ends(context: Context) -> float:
    """Until when the exclusion label waits for a load balancer target on another node.

    Each sign that such a target is coming restarts the wait. The wait leaves half of the hold for
    the other stages, and each pod its grace period.
    """
    drain = context.drain
    if drain.orders.forcing or context.expects_no_successor:
        return drain.started_at
    began = max(drain.closing.label_due_at or 0.0, context.departure.due_from)
    signs = [
        drain.progress.launch_seen_at,
        *(membership.starting_seen_at for membership in drain.memberships),
        *(replacement.since for replacement in drain.progress.replacements.values()),
    ]
    latest = min(
        [(max(began, drain.held_from) + drain.deadline) / 2, *context.order.stop_times.values()]
    )
    return min(max([began, *filter(None, signs)]) + context.settings.replacement_wait, latest)


def expects_replacement(drain: Drain) -> bool:
    """Whether the group is launching an instance, or a load balancer has a new target starting."""
    return drain.instance.replacement_coming or any(
        membership.replacement_starting for membership in drain.memberships
    )


def waits_before_label(context: Context) -> list[Wait]:
    """What must happen before the node gets the label that excludes it from load balancers."""
    closing = context.drain.closing
    is_moot = context.is_dropped_by_evictor or context.drain.instance.dead or context.teardown
    kept = [] if is_moot else _wait_for_kept_pods(context)
    if closing.kept_open and not kept:
        closing.label_due_at = context.now
    closing.kept_open = bool(kept)
    if is_moot or kept:
        return kept
    if not context.is_due:
        return [
            Wait(BlockerKind.LATER, subject, text, context.departure.due_from)
            for subject, text in exposure.reasons_to_stay_in(context)
        ]
    if context.seen.no_node_stays:
        return []
    waits = _wait_for_other_ways_in(context)
    until = replacement_wait_ends(context)
    if waits and context.now < until:
        poll = context.poll(context.drain.started_at)
        return [replace(wait, until=until, look_at=poll) for wait in waits]
    if context.departure.only_prepares:
        return _wait_while_it_is_needed(context, until) or _wait_for_last_pods(context)
    return _wait_for_last_pods(context) or [
        replace(
            wait,
            until=until,
            on_expiry=GivingUp(
                f"Gave up waiting for {wait.text}. Requests may fail",
                "Start the new node before this one leaves, or raise ReplacementWait",
                "NoReplacement",
            ),
        )
        for wait in waits[:1]
    ]


def is_needed_in_balancers_again(context: Context, node: Node) -> bool:
    """Whether lastcall's label now cuts off a Local Service whose pod will stay for some time.

    That happens when the pods on other nodes fail after this node has left its load balancers.
    """
    if Mark.NO_LABEL in marks.marks_on(node) or context.drain.closing.excluded_at:
        return False
    if context.drain.instance.dead or context.expects_no_successor or node.is_deleted:
        return False
    return any(
        context.now < _kept_until(handover, service)
        or (successor.will_replace(handover) and context.now < replacement_wait_ends(context))
        for service in filter(context.seen.is_cut_off, context.seen.services)
        for handover in _pods_of(context, service)
        if handover.judged.is_workload and handover.pod.is_serving
    )


def _pods_of(context: Context, service: Service) -> list[Handover]:
    """The Service's pods on this node that the drain waits for."""
    return [
        Handover(context, judged)
        for judged in context.blocking_pods
        if service.includes(judged.pod)
    ]


def _wait_while_it_is_needed(context: Context, until: float) -> list[Wait]:
    """Waits while a node that may stay is the only target of a Service or load balancer.

    Such a node never gets the exclusion label. From `until`, its pods are stopped without the
    label.
    """
    kind = BlockerKind.DEPARTURE
    poll = pacing.AT_THE_TICK
    if context.now < until:
        kind = BlockerKind.KEPT
        poll = min(until, context.poll(context.departure.due_from))
    return [
        Wait(kind, subject, f"a load balancer target on another node, before {text}", look_at=poll)
        for subject, text in exposure.reasons_to_stay_in(context, only_last_ways=True)
    ]


def _wait_for_last_pods(context: Context) -> list[Wait]:
    """Has the label wait until each pod that a Local Service cannot spare has stopped.

    That keeps the outage shortest: the pod serves until it stops, and through its preStop hook.
    """
    drain = context.drain
    seen = context.seen
    waits = []
    if (
        drain.orders.forcing
        or (drain.scan.done and not drain.balancers)
        or context.settings.order == "strict"
    ):
        return []
    gate = context.departure.sole_evictor
    leaving_takes = memberships.time_to_leave(drain, context.settings)
    for judged in context.blocking_pods:
        pod = judged.pod
        until = context.order.stop_times[pod.uid] + pod.grace - leaving_takes
        if gate and gate.hook_follows:
            until = context.now + pacing.TICK  # The hook will hold the node for its balancers.
        is_needed = seen.has_cut_off_service(pod) or (
            pod.kill_at
            and any(
                not service.ready or service.stranded_on(seen.leaving)
                for service in seen.local_services(pod)
            )
        )
        if is_needed and judged.is_movable and pod.ready and context.now < until:
            text = f"{pod.title} to stop, as no pod of its Service is on a node that stays"
            waits.append(Wait(BlockerKind.POD, pod.title, text, until, look_at=context.poll()))
    return waits


def _wait_for_kept_pods(context: Context) -> list[Wait]:
    """Delays the exclusion label while balancers reach a pod that stays only through this node."""
    drain = context.drain
    seen = context.seen
    waits = []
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
        if not (pod.is_serving and judged.is_workload):
            continue
        ways_in: Sequence[Service | None] = seen.local_services(pod)
        if not ways_in and pod.on_host_network and memberships.may_reach_host_ports(drain):
            ways_in = [None]  # A port of the host.
        for service in ways_in:
            if context.now < (until := _kept_until(Handover(context, judged), service)):
                way_in = f"Service {service.title}" if service else "a load balancer"
                # A budget may give way at any time.
                poll = AT_THE_TICK if context.order.is_kept(judged) else context.poll()
                waits.append(
                    Wait(
                        BlockerKind.KEPT,
                        pod.title,
                        f"{pod.title}, which keeps running, "
                        f"and which {way_in} reaches through this node",
                        until,
                        look_at=poll,
                    )
                )
    return waits


def _kept_until(handover: Handover, service: Service | None) -> float:
    """Until when the node stays in its load balancers for a pod that stays, or 0 if it need not.

    That leaves the node time to get out of them before the pod is stopped.
    """
    context = handover.context
    until = handover.stop_at - memberships.time_to_leave(handover.drain, handover.settings)
    if handover.stays:
        return until
    is_last = service and service.stranded_on(context.seen.leaving)
    is_refused = (
        handover.state.refusal
        or handover.surroundings.has_spent_budget
        or handover.surroundings.has_blocking_budget
    )
    is_overruled = (
        handover.is_forced or handover.drain.orders.forcing_budgets or context.overrules_budgets
    )
    if not (is_last and is_refused) or is_overruled or successor.will_replace(handover):
        return 0.0
    if context.order.keeps_budgets:
        return context.now + pacing.TICK  # The pod serves for as long as its budget says.
    limit = handover.settings.budget_wait
    return until if limit is None else min(until, context.departure.due_from + limit)


def _wait_for_other_ways_in(context: Context) -> list[Wait]:
    """Waits for a pod or a healthy target on a node that stays, if one is needed and can come."""
    drain = context.drain
    seen = context.seen
    waits = []
    if seen.are_services_unread and (context.blocking_pods or seen.are_pods_unread):
        waits.append(context.answer(seen.unread[Source.SERVICES]))
    hopeless_ports: set[int] = set()
    relieved_ports: set[int] = set()
    for service in seen.services:
        if not service.ready:
            continue
        if not service.stranded_on(seen.leaving):
            # A pod on a node that stays makes that node's target healthy, but not at once.
            relieved_ports |= service.node_ports
        elif (for_pod := _wait_for_pod_elsewhere(context, service)) is not None:
            waits += for_pod
        else:
            hopeless_ports |= service.node_ports

    is_expected = (
        drain.closing.moving
        or expects_replacement(drain)
        or any(service.title in seen.moving for service in seen.services)
    )
    if not (is_expected or relieved_ports):
        return waits
    if not (drain.scan.done or drain.scan.likely_done):
        waits.append(Wait(BlockerKind.SCAN, "", "the search for its load balancers"))
    for membership in drain.memberships:
        ports = {target.get("Port") for target in membership.targets}  # None in a Classic balancer.
        may_get_one = is_expected or not ports.isdisjoint({None, *relieved_ports})
        if may_get_one and membership.is_last_target and ports.isdisjoint(hopeless_ports):
            waits.append(wait_for_target(membership))
    return waits


def wait_for_target(membership: Membership, until: float | None = None) -> Wait:
    """Returns the wait for a load balancer to have a healthy target on a node that stays."""
    return Wait(
        BlockerKind.REPLACEMENT,
        membership.name,
        f"a healthy target in {membership.name} on a node that stays",
        until,
    )


def _wait_for_pod_elsewhere(context: Context, service: Service) -> list[Wait] | None:
    """Waits for a Local Service to get a pod on a node that stays. Returns None if none can come.

    Where no replica can have a successor, one replica is evicted before the others.
    """
    moving = context.drain.closing.moving
    text = f"a ready pod of Service {service.title} on a node that stays"
    if not any(map(successor.will_replace, _pods_of(context, service))):
        here = {
            pod.uid: pod for pod in context.seen.pods if service.includes(pod) and not pod.kill_at
        }
        is_served_here = any(endpoint.node == context.drain.node for endpoint in service.ready)
        # Only a new node can help a DaemonSet, and the rule for last targets waits for that.
        is_daemons = here and all(pod.is_daemon for pod in here.values())
        if is_daemons or not (is_served_here or service.title in moving):
            return []
        is_under_way = service.title in context.seen.moving or service.title in moving
        if not (is_under_way or _send_ahead(context, service, here)):
            return None
        if (pod := here.get(moving.get(service.title, ""))) and (
            refusal := context.drain.state_of(pod).refusal
        ):
            text += f" ({pod.title} cannot be moved first: {refusal.cause})"
    return [Wait(BlockerKind.REPLACEMENT, service.title, text)]


def _send_ahead(context: Context, service: Service, here: Mapping[str, Pod]) -> bool:
    """Chooses the replica that moves before the others. Returns whether any replica can move."""
    drain = context.drain
    now = context.now
    if len(service.ready) == 1:
        drain.warn_once(
            now,
            service.title,
            f"Service {service.title} has externalTrafficPolicy: Local and one ready pod, "
            "so it is down until that pod runs elsewhere. See `lastcall check`",
            "SingleLocalEndpoint",
        )
        return False
    # Every drain picks the same node, and one that keeps a ready pod if there is such a node.
    counts = Counter(endpoint.node for endpoint in service.ready)
    if max(sorted(counts), key=counts.__getitem__) != drain.node:
        return True
    ready = {endpoint.pod_uid for endpoint in service.ready}
    for pod in sorted(here.values(), key=attrgetter("name")):
        if pod.uid in ready and pod.owner_kind and judge(pod, context.settings, now).evicts:
            drain.closing.moving[service.title] = pod.uid
            drain.note(now, f"Moving {pod.title} first, to keep Service {service.title} up")
            return True
    return False
