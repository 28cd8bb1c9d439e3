"""The close stage: cordons, taints and labels the Node.

The label waits, within a bound, while it would itself cause an outage.
"""

from collections import Counter

from lastcall.drain import balancers, failures, marks, pacing, residents, search
from lastcall.drain.context import Context
from lastcall.drain.marks import Mark
from lastcall.drain.observed import LocalService, Node, Pod, Source
from lastcall.drain.plan import Plan
from lastcall.drain.record import BlockerKind, Drain, Membership, MembershipState, Stage
from lastcall.drain.verdicts import Action, judge


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    if Source.NODE in seen.unread and drain.labelled_at is None:
        context.wait_for_answer(Stage.CLOSE, seen.unread[Source.NODE])
    if seen.node is not None:
        cordon(context, seen.node)
        if drain.labelled_at is None and not wait_before_label(context):
            context.ask_for_mark(Stage.CLOSE, Mark.LABEL)


def cordon(context: Context, node: Node) -> None:
    """Asks for the marks that keep new pods away. These can do no harm, and never wait."""
    drain = context.drain
    notice_changes(drain, node, context.now)
    record_marks(drain, node, context.now)
    # With the hard taint, an updated DaemonSet's pod could not come back for hours.
    hard = context.settings.taint_effect == "noschedule" or Mark.CORDON in drain.failures
    for mark in {Mark.CORDON, Mark.TAINT if hard else Mark.SOFT_TAINT} - marks.marks_on(node):
        context.ask_for_mark(
            Stage.CLOSE, mark, wait=mark is Mark.CORDON and drain.cordoned_at is None
        )


def notice_changes(drain: Drain, node: Node, now: float) -> None:
    """Records what others have done to the Node's marks."""
    present = marks.marks_on(node)
    if drain.labelled_at is not None and Mark.LABEL not in present:
        drain.labelled_at = drain.excluded_at = None
        balancers.read_all_again(drain, now)
    if drain.labelled_at is None and drain.excluded_at is None:
        drain.excluded_at = marks.excluded_at(node, now)
    if Mark.TAINT not in present:
        drain.tainted_at = None
    if drain.cordoned_at is not None and not present & {Mark.CORDON, Mark.TAINT}:
        drain.cordoned_at = None
        residents.forget_residents(drain)
        text = "The node was reopened, which cannot cancel its termination. Closing it again"
        drain.note(now, text, "Reopened", warning=True)


def record_marks(drain: Drain, node: Node, now: float) -> None:
    """Records the marks that are in effect."""
    present, news = marks.marks_on(node), []
    for mark in present:
        failures.record_result(drain, mark, None, now)
    if drain.tainted_at is None and Mark.TAINT in present:
        drain.tainted_at = now
    if drain.cordoned_at is None and present & {Mark.CORDON, Mark.TAINT}:
        drain.cordoned_at = now
        news.append("cordoned")
    if drain.labelled_at is None and Mark.LABEL in present:
        drain.labelled_at = now
        news.append("excluded from load balancers")
        if now - (drain.scan.listed_at or now) > balancers.FRESH_FOR:
            search.restart(drain, now)
    if news:
        # One Event is enough for both, so it comes with the label.
        drain.note(now, f"Node {' and '.join(news)}", "Closed" if drain.labelled_at else "")


def replacement_wait_ends(context: Context) -> float:
    """The wait leaves half of the hold for the other stages, and each pod its grace period."""
    drain, hold = context.drain, context.hold
    if drain.forcing or context.teardown:  # In a teardown, no replacement comes.
        return drain.started_at
    stop_times = hold.stop_times(context.blocking_pods).values()
    return min(drain.started_at + context.settings.replacement_wait, hold.half_time, *stop_times)


def expects_replacement(drain: Drain) -> bool:
    return drain.replacement_coming or any(
        membership.replacement_starting for membership in drain.balancers.values()
    )


def wait_before_label(context: Context) -> bool:
    """Adds a blocker for each reason not to set the label yet, and says if there is one."""
    drain, plan, now = context.drain, context.plan, context.now
    if drain.dead or context.teardown:
        return False
    reasons, until = _reasons_to_wait(context), replacement_wait_ends(context)
    if not reasons.blockers:
        return False
    if now >= until:
        text = f"Gave up waiting for {reasons.blockers[0].text}. Requests may fail"
        drain.warn_once(now, "replacement", text, "NoReplacement")
        return False
    for blocker in reasons.blockers:
        plan.wait(Stage.CLOSE, blocker.kind, blocker.subject, blocker.text, until)
    plan.evict += reasons.evict
    plan.look_by(min(until, pacing.poll(now, drain.started_at)))
    return True


def _reasons_to_wait(context: Context) -> Plan:
    drain, seen, reasons = context.drain, context.seen, Plan()
    if Source.SERVICES in seen.unread and (context.blocking_pods or Source.PODS in seen.unread):
        text = f"an answer: {seen.unread[Source.SERVICES]}"
        reasons.wait(Stage.CLOSE, BlockerKind.ERROR, "", text)
    hopeless_ports: set[int] = set()
    for service in seen.services:
        if service.stranded_on(seen.leaving) and not _send_ahead(context, service, reasons):
            hopeless_ports |= service.node_ports

    moving = any(service.title in seen.moving for service in seen.services) or bool(drain.moving)
    if moving or expects_replacement(drain):
        if not (drain.scan.done or drain.scan.likely_done):
            reasons.wait(Stage.CLOSE, BlockerKind.SCAN, "", "the search for its load balancers")
        for membership in drain.balancers.values():
            if _would_empty(membership, hopeless_ports):
                text = f"a healthy target in {membership.name} on a node that stays"
                reasons.wait(Stage.CLOSE, BlockerKind.REPLACEMENT, membership.name, text)
    return reasons


def _would_empty(membership: Membership, hopeless_ports: set[int]) -> bool:
    return (
        membership.state == MembershipState.REGISTERED
        and membership.last_healthy
        and not any(target.get("Port") in hopeless_ports for target in membership.targets)
    )


def _send_ahead(context: Context, service: LocalService, plan: Plan) -> bool:
    """Sends one replica ahead to a node that stays. Returns False if waiting cannot help."""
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
    if pod := here.get(drain.moving.get(service.title, "")):
        plan.evict.append(pod)
        if refusal := drain.refusals.get(pod.uid):
            text += f" ({pod.title} cannot go ahead: {refusal})"
    plan.wait(Stage.CLOSE, BlockerKind.REPLACEMENT, service.title, text)
    return True


def _is_movable(pod: Pod, context: Context) -> bool:
    verdict = judge(pod, context.settings, context.now)
    return pod.owner_kind is not None and verdict.action is Action.EVICT
