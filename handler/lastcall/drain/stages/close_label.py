"""When the exclusion label must wait, as it would take away a Service's or a pod's last way in."""

from collections import Counter

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import later, successor_wait
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import LocalService, Pod, Source
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import BlockerKind, MembershipState, Stage
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods import successors
from lastcall.drain.pods.verdicts import Action, Judged, judge
from lastcall.drain.pods.waves import is_cut_off


def replacement_wait_ends(context: Context) -> float:
    """When the wait for another way in ends. Each sign of one starts the wait anew.

    It leaves half of the hold for the other stages, and each pod its grace period.
    """
    drain, hold = context.drain, context.hold
    if drain.forcing or context.expects_no_successor:
        return drain.started_at
    began = max(drain.label_due_at or 0.0, context.departure.due_from)
    signs = [
        drain.launch_seen_at,
        *(membership.starting_seen_at for membership in drain.balancers.values()),
        *(replacement.since for replacement in drain.replacements.values()),
    ]
    latest = min(
        [(max(began, hold.started_at) + hold.deadline) / 2, *context.order.stop_times.values()]
    )
    return min(max([began, *filter(None, signs)]) + context.settings.replacement_wait, latest)


def expects_replacement(drain: Drain) -> bool:
    return drain.replacement_coming or any(
        membership.replacement_starting for membership in drain.balancers.values()
    )


def wait_before_label(context: Context) -> bool:
    """Adds a blocker for each reason not to set the label yet, and says if there is one."""
    drain, plan, now = context.drain, context.plan, context.now
    is_moot = bool(context.is_dropped_by_evictor or drain.dead or context.teardown)
    kept_open = not is_moot and _wait_for_kept_pods(context)
    successor_wait.record_kept_open(drain, now, kept_open=kept_open)
    if is_moot or kept_open:
        return kept_open
    if not context.is_due:
        return _wait_until_harmless(context)
    if context.seen.no_node_stays:
        return False
    reasons, until = _plan_waits(context), replacement_wait_ends(context)
    if context.departure.only_prepares and (now >= until or not reasons.blockers):
        return _wait_while_it_is_needed(context, until) or _wait_for_last_pods(context)
    if not reasons.blockers:
        return _wait_for_last_pods(context)
    if now >= until:
        if _wait_for_last_pods(context):
            return True
        text = f"Gave up waiting for {reasons.blockers[0].text}. Requests may fail"
        remedy = "Start the new node before this one leaves, or raise ReplacementWait"
        subject = reasons.blockers[0].subject or drain.instance_id
        disruptions.record_given_up(drain, subject, text, remedy, now, "NoReplacement")
        return False
    for blocker in reasons.blockers:
        if blocker.kind is BlockerKind.ERROR:
            plan.wait_for_answer(Stage.CLOSE, blocker.cause, until)
        else:
            plan.wait(Stage.CLOSE, blocker.kind, blocker.subject, blocker.text, until)
    plan.look_by(min(until, pacing.poll(now, drain.started_at)))
    return True


def is_needed_in_balancers_again(context: Context) -> bool:
    """Whether lastcall's label now cuts off a Local Service whose pod will stay for some time.

    That happens when the pods on other nodes fail after the node has left its balancers.
    """
    drain, seen, now = context.drain, context.seen, context.now
    if seen.node is None or Mark.NO_LABEL in marks.marks_on(seen.node) or drain.excluded_at:
        return False
    if drain.dead or context.teardown or seen.no_node_stays or seen.node.is_deleted:
        return False
    return any(
        now < _kept_until(context, judged, service)
        or (successor_wait.will_replace(context, judged) and now < replacement_wait_ends(context))
        for service in seen.services
        if is_cut_off(service, seen)
        for judged in context.blocking_pods
        if judged.is_workload and judged.pod.is_serving and service.selects(judged.pod)
    )


def _wait_while_it_is_needed(context: Context, until: float) -> bool:
    """Adds a blocker for each last way in that the label would take from a node that may stay.

    The label never comes while there is one. From `until`, the pods go without it.
    """
    plan, now = context.plan, context.now
    kind = BlockerKind.KEPT if now < until else BlockerKind.DEPARTURE
    reasons = list(later.reasons_to_stay_in(context, only_last_ways=True))
    for subject, text in reasons:
        plan.wait(Stage.CLOSE, kind, subject, f"a way in on another node, before {text}")
        if now < until:
            plan.look_by(min(until, pacing.poll(now, context.departure.due_from)))
    return bool(reasons)


def _wait_for_last_pods(context: Context) -> bool:
    """Adds a blocker for each pod that a Local Service cannot spare, and says if there is one.

    The gap is shortest if such a pod stops first: it serves until then, and through its preStop.
    """
    drain, seen, plan = context.drain, context.seen, context.plan
    if drain.forcing or (drain.scan.done and not drain.balancers):
        return False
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
            plan.wait(Stage.CLOSE, BlockerKind.POD, pod.title, text, until)
            plan.look_by(min(until, pacing.poll(context.now, drain.progress_at)))
    return plan.waits_in(Stage.CLOSE, BlockerKind.POD)


def _wait_until_harmless(context: Context) -> bool:
    """Adds a blocker for each harm that the label could do, and says if there is one."""
    plan, due_from = context.plan, context.departure.due_from
    for subject, text in later.reasons_to_stay_in(context):
        plan.wait(Stage.CLOSE, BlockerKind.LATER, subject, text, due_from)
    return plan.waits_in(Stage.CLOSE, BlockerKind.LATER)


def _wait_for_kept_pods(context: Context) -> bool:
    """Adds a blocker for each kept pod that balancers reach here, and says if there is one."""
    drain, seen, plan = context.drain, context.seen, context.plan
    cause = seen.unread.get(Source.PODS) or seen.unread.get(Source.SERVICES)
    if drain.kept_open and cause and not drain.forcing and context.now < drain.deadline:
        context.wait_for_answer(Stage.CLOSE, cause)
        return True
    for judged in context.blocking_pods:
        pod = judged.pod
        for service in _ways_in(context, pod) if pod.is_serving and judged.is_workload else ():
            if context.now < (until := _kept_until(context, judged, service)):
                way_in = f"Service {service.title}" if service else "a load balancer"
                text = f"{pod.title}, which {way_in} must reach while it is kept"
                plan.wait(Stage.CLOSE, BlockerKind.KEPT, pod.title, text, until)
                plan.look_by(until)
                if not context.order.is_kept(judged):  # Its budget may give way at any time.
                    plan.look_by(pacing.poll(context.now, drain.progress_at))
    return plan.waits_in(Stage.CLOSE, BlockerKind.KEPT)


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
    is_refused = pod.uid in drain.refusals or any(budget.allowed < 1 for budget in around.budgets)
    if (
        service is not None
        and service.stranded_on(context.seen.leaving)
        and (is_refused or successors.blocking_budget(around))
        and not (drain.is_forcing(pod.title) or drain.forcing_budgets or context.overrules_budgets)
        and not successor_wait.will_replace(context, judged)
    ):
        if context.order.keeps_budgets:
            return context.now + pacing.TICK  # It serves for as long as its budget says.
        limit = settings.budget_wait
        return until if limit is None else min(until, context.departure.due_from + limit)
    return 0.0


def _plan_waits(context: Context) -> Plan:
    """The waits for another way in, in a plan of their own, as their time may be over."""
    drain, seen, reasons = context.drain, context.seen, Plan()
    if Source.SERVICES in seen.unread and (context.blocking_pods or Source.PODS in seen.unread):
        reasons.wait_for_answer(Stage.CLOSE, seen.unread[Source.SERVICES])
    hopeless_ports: set[int] = set()
    relieved_ports: set[int] = set()
    for service in seen.services:
        if not service.stranded_on(seen.leaving):
            # A pod on a node that stays makes that node's target healthy, but not at once.
            relieved_ports |= service.node_ports if service.ready else set()
        elif not _wait_for_pod_elsewhere(context, service, reasons):
            hopeless_ports |= service.node_ports

    moving = any(service.title in seen.moving for service in seen.services) or bool(drain.moving)
    is_expected = moving or expects_replacement(drain)
    if is_expected or relieved_ports:
        if not (drain.scan.done or drain.scan.likely_done):
            reasons.wait(Stage.CLOSE, BlockerKind.SCAN, "", "the search for its load balancers")
        for membership in drain.balancers.values():
            # A Classic balancer's targets have no port.
            ports = {target.get("Port") for target in membership.targets}
            may_get_one = is_expected or not ports.isdisjoint({None, *relieved_ports})
            if may_get_one and _would_empty(membership, hopeless_ports):
                text = f"a healthy target in {membership.name} on a node that stays"
                reasons.wait(Stage.CLOSE, BlockerKind.REPLACEMENT, membership.name, text)
    return reasons


def _would_empty(membership: Membership, hopeless_ports: set[int]) -> bool:
    return (
        membership.state == MembershipState.REGISTERED
        and membership.last_healthy
        and not any(target.get("Port") in hopeless_ports for target in membership.targets)
    )


def _wait_for_pod_elsewhere(context: Context, service: LocalService, plan: Plan) -> bool:
    """Waits for a Service that only leaving nodes serve. Returns False if that cannot help."""
    if any(
        service.selects(judged.pod) and successor_wait.will_replace(context, judged)
        for judged in context.blocking_pods
    ):
        text = f"a ready pod of Service {service.title} on a node that stays"
        plan.wait(Stage.CLOSE, BlockerKind.REPLACEMENT, service.title, text)
        return True
    is_served_here = any(endpoint.node == context.drain.node for endpoint in service.ready)
    if is_served_here or service.title in context.drain.moving:
        return _send_ahead(context, service, plan)
    return True


def _send_ahead(context: Context, service: LocalService, plan: Plan) -> bool:
    """Has one replica go first, where none can have a successor. False: waiting cannot help."""
    drain, seen, now = context.drain, context.seen, context.now
    here = {pod.uid: pod for pod in seen.pods if service.selects(pod) and pod.kill_at is None}
    if here and all(pod.is_daemon for pod in here.values()):
        return True  # Only a new node can help, and the rule for last targets waits for that.
    if service.title not in seen.moving and service.title not in drain.moving:
        if len(service.ready) == 1:
            text = (
                f"Service {service.title} has externalTrafficPolicy: Local and one ready pod, "
                "so it is down until that pod runs elsewhere. Give it two replicas"
            )
            drain.warn_once(now, service.title, text, "SingleLocalEndpoint")
            return False
        # Every drain picks the same node, and one that keeps a ready pod if there is such a node.
        counts = Counter(endpoint.node for endpoint in service.ready)
        if max(sorted(counts), key=counts.__getitem__) == drain.node:
            ready = {endpoint.pod_uid for endpoint in service.ready}
            movable = [
                pod for pod in here.values() if pod.uid in ready and _is_movable(pod, context)
            ]
            if not movable:
                return False
            chosen = min(movable, key=lambda pod: pod.name)
            drain.moving[service.title] = chosen.uid
            drain.note(now, f"Moving {chosen.title} first, to keep Service {service.title} up")

    text = f"a ready pod of Service {service.title} on a node that stays"
    if (pod := here.get(drain.moving.get(service.title, ""))) and (
        refusal := drain.refusals.get(pod.uid)
    ):
        text += f" ({pod.title} cannot go ahead: {refusal})"
    plan.wait(Stage.CLOSE, BlockerKind.REPLACEMENT, service.title, text)
    return True


def _is_movable(pod: Pod, context: Context) -> bool:
    verdict = judge(pod, context.settings, context.now)
    return pod.owner_kind is not None and verdict.action is Action.EVICT
