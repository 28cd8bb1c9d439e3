"""The close stage: when the exclusion label would itself cause an outage, it waits."""

from collections import Counter

from lastcall.drain import marks, pacing
from lastcall.drain.observed import LocalService, Node, Observation, Pod
from lastcall.drain.plan import Plan
from lastcall.drain.record import Drain, Membership, Scan, Stage
from lastcall.drain.verdicts import Action, judge
from lastcall.settings import Settings


def meet(drain: Drain, node: Node, now: float) -> None:
    """Takes in the Node as it was found, before this pass writes to it."""
    if drain.node != node.name:
        drain.node, drain.node_absent = node.name, False
        drain.note(now, f"Found node {node.name}")
    if drain.labelled_at is None and drain.excluded_at is None:
        drain.excluded_at = marks.excluded_at(node, now)
    if drain.cordoned_at is not None and not marks.is_closed(node):
        # Pods may have been scheduled meanwhile. They are residents, not pods that came back.
        drain.cordoned_at = drain.residents = None
        text = "The node was reopened, which cannot cancel its termination. Closing it again"
        drain.note(now, text, "Reopened", warning=True)
    if drain.labelled_at is not None and not marks.is_excluded(node):
        # A controller may have registered the node again, anywhere.
        drain.labelled_at, drain.scan = now, Scan()
        for membership in drain.balancers.values():
            membership.recheck = True


def closed(drain: Drain, now: float, *, labelled: bool) -> None:
    """Records that the patch is in."""
    done = []
    if drain.cordoned_at is None:
        drain.cordoned_at = now
        done.append("cordoned")
    if labelled and drain.labelled_at is None:
        drain.labelled_at = now
        done.append("excluded from load balancers")
    if done:
        drain.note(now, f"Node {' and '.join(done)}", "Closed")


def hold_label(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    """The label may be set if the plan has no blocker."""
    plan = Plan()
    if drain.labelled_at is not None or drain.dead or seen.node is None:
        return plan
    if marks.is_excluded(seen.node) or seen.teardown:  # In a teardown, no replacement comes.
        return plan
    # Half of a short hold is kept for leaving the balancers and stopping the pods.
    until = drain.started_at + min(
        settings.replacement_wait, (drain.deadline - drain.started_at) / 2
    )
    hopeless_ports: set[int] = set()
    for service in seen.services:
        if service.stranded_on(seen.leaving) and not _move(
            drain, service, seen, settings, plan, now
        ):
            hopeless_ports |= service.node_ports

    moving = any(service.title in seen.moving for service in seen.services) or bool(drain.moving)
    if drain.replacement_coming or moving:
        if not drain.scan.done:
            plan.wait(Stage.CLOSE, "scan", "", "the search for its load balancers")
        for membership in drain.balancers.values():
            if _would_empty(membership, hopeless_ports):
                text = f"a healthy target in {membership.name} on a node that stays"
                plan.wait(Stage.CLOSE, "replacement", membership.name, text)

    if plan.blockers and now >= until:
        text = f"Gave up waiting for {plan.blockers[0].text}. Requests may fail until it is there"
        drain.warn_once(now, "replacement", text, "NoReplacement")
        return Plan()
    for blocker in plan.blockers:
        blocker.until = until
    plan.look_by(min(until, pacing.poll(now, drain.started_at)))
    return plan


def _would_empty(membership: Membership, hopeless_ports: set[int]) -> bool:
    return (
        membership.state == "registered"
        and membership.last_healthy
        and not any(target.get("Port") in hopeless_ports for target in membership.targets)
    )


def _move(
    drain: Drain,
    service: LocalService,
    seen: Observation,
    settings: Settings,
    plan: Plan,
    now: float,
) -> bool:
    """Sends one replica ahead to a node that stays. Returns False if waiting cannot help."""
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
                pod for pod in here.values() if pod.uid in ready and _movable(pod, settings, now)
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
    plan.wait(Stage.CLOSE, "replacement", service.title, text)
    return True


def _movable(pod: Pod, settings: Settings, now: float) -> bool:
    return pod.owner_kind is not None and judge(pod, settings, now).action is Action.EVICT
