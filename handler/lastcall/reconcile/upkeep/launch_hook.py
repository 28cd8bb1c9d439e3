"""Holds new instances on our launch hook until their Nodes work. If this fails, they go on."""

from collections.abc import Sequence
from functools import partial

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.groups import fleet, launches
from lastcall.drain.groups.fleet import RETURNING_TO_POOL
from lastcall.drain.groups.launches import Ending, Rollout
from lastcall.drain.model import pacing
from lastcall.drain.model.reminders import Launch
from lastcall.errors import ApiError, LastcallError, OutOfTimeError
from lastcall.events import LaunchEvent
from lastcall.kube.nodes import get_node
from lastcall.kube.pods import pods_on
from lastcall.reconcile.read.node_search import NodeSearch
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_WORK_FOR = 4.0
_POLL = 3.0
_HEARTBEAT_EVERY = 20.0
_LIST_IS_FRESH_FOR = 20.0
_NODES_COMPARED = 3
_KEPT_FOR = 3 * 24 * 3600.0


def take_in_launches(run: Invocation, records: Records, batch: Batch) -> None:
    """Begins to hold new instances. The tick finds those whose events were lost, or failed here."""
    events = batch.of(LaunchEvent)
    if not (events or batch.is_tick):
        return
    try:
        groups = run.groups
    except ApiError as error:
        if not batch.is_tick:  # Whose sweep has reported it.
            run.report("The cluster's groups could not be listed", error)
        return
    # By instance: its group, and whether it goes into a warm pool.
    waiting = {
        key: (group.name, False)
        for group in groups.values()
        for key, state in group.states.items()
        if state == launches.WAITING
    }
    waiting |= {
        key: (name, True)
        for key, (name, state) in run.pooled.items()
        if state == RETURNING_TO_POOL and key not in records.drains
    }
    for event in events:
        if event.group in groups:
            waiting[event.instance_id] = event.group, event.destination == "WarmPool"
        else:
            reason = f"group {event.group!r} is not one of cluster {run.settings.cluster_name}"
            run.log.ignored(reason, event.instance_id)

    def take_in(key: str) -> None:
        (name, to_pool), now = waiting[key], run.clock.now()
        hook = run.settings.launch_hook_name
        if not _has_hook(run, name):
            return
        if to_pool or not run.policy(groups[name]).enforces:
            run.runtime.autoscaling.complete(name, hook, key, "CONTINUE")
        elif run.runtime.autoscaling.heartbeat(name, hook, key):
            expires_at = now + _KEPT_FOR
            records.reminders.keep(
                Launch(key=key, expires_at=expires_at, group=name, started_at=now, heartbeat_at=now)
            )

    new = [key for key in waiting if records.reminders.get(Launch, key) is None]
    for key, failure in run.writing.at_most(_WORK_FOR).each(take_in, new):
        run.report("Launch not taken in", failure, instance=key)


def follow_launches(run: Invocation, records: Records) -> None:
    """Looks at the held instances that are due, and ends the holds that are over."""
    now, held = run.clock.now(), records.reminders.of(Launch)
    due = [launch for launch in held if now >= _next_look(launch)]
    due.sort(key=lambda launch: launch.looked_at or 0.0)
    _learn_addresses(run, [launch for launch in due if launch.dns_name is None])
    for launch, error in run.reading.at_most(_WORK_FOR).each(partial(_follow, run, records), due):
        run.report("Launch not followed", error, instance=launch.key)
    soonest = min(map(_next_look, records.reminders.of(Launch)), default=pacing.AT_THE_TICK)
    run.come_back_by(max(soonest, run.clock.now() + _POLL))


def _next_look(launch: Launch) -> float:
    return 0.0 if launch.looked_at is None else pacing.poll(launch.looked_at, launch.started_at)


def _learn_addresses(run: Invocation, held: Sequence[Launch]) -> None:
    """Asks EC2 for their DNS names. Without one, a Node is still found by its providerID."""
    try:
        found = describe_instances(run.runtime.aws, [launch.key for launch in held]) if held else {}
    except ApiError as error:
        run.report("Instances not described", error)
        return
    for launch in held:
        launch.dns_name = found[launch.key].dns_name if launch.key in found else None


def _follow(run: Invocation, records: Records, launch: Launch) -> None:
    hook = run.settings.launch_hook_name
    if run.clock.now() >= launch.heartbeat_at + _HEARTBEAT_EVERY:
        if not run.runtime.autoscaling.heartbeat(launch.group, hook, launch.key):
            run.log.info("Launch ended elsewhere", instance=launch.key)
            records.reminders.drop(launch)
            return
        launch.heartbeat_at = run.clock.now()
    ending = _judge(run, launch)
    if ending is None:
        records.reminders.keep(launch)
        return
    run.runtime.autoscaling.complete(launch.group, hook, launch.key, ending.result)
    log = run.log.warning if ending.warning else run.log.info
    log("Launch finished", instance=launch.key, result=ending.result, reason=ending.reason)
    if ending.warning:
        abandoned = ending.result == "ABANDON"
        run.log.count("LaunchesAbandoned" if abandoned else "LaunchesUnproven")
        done = "Abandoned the launch of" if abandoned else "Let into service"
        text = f"{done} {launch.key} in group {launch.group}: {ending.reason}"
        records.reminders.warn(f"launch {launch.group}", text)
    records.reminders.drop(launch)


def _judge(run: Invocation, launch: Launch) -> Ending | None:
    now = run.clock.now()
    since = max(launch.started_at, now - _LIST_IS_FRESH_FOR)
    try:
        node = NodeSearch(run).find(launch.key, launch.dns_name, since)
        pods = pods_on(run.kube, node.name) if node and node.ready else ()
        is_late = node is not None and launches.is_overdue(launch, run.settings, now)
        rollout = _read_rollout(run, launch.group, since) if is_late else None
    except LastcallError as error:
        if not isinstance(error, OutOfTimeError):
            run.report("Launch not followed", error, instance=launch.key)
        return launches.judge_failure(launch, str(error), run.clock.now())
    return launches.judge(launch, node, pods, run.settings, now, rollout)


def _read_rollout(run: Invocation, name: str, since: float) -> Rollout | None:
    """Reads a few of the nodes that the group would replace. None if it is replacing none."""

    def read() -> Rollout | None:
        group, search = run.groups.get(name), NodeSearch(run)
        if group is None or not (
            launches.rolls_out_without_refresh(group)
            or run.runtime.autoscaling.refresh_under_way(name)
        ):
            return None
        in_service = [
            member
            for member in search.members(since)
            if group.states.get(member.instance_id or "") == fleet.IN_SERVICE
        ]
        in_service.sort(key=lambda member: (not member.takes_pods, not member.steered))
        nodes = (get_node(run.kube, member.name) for member in in_service[:_NODES_COMPARED])
        ready = [node for node in nodes if node and node.ready]
        pods = (pod for node in ready for pod in pods_on(run.kube, node.name))
        daemons = frozenset(pod.owner_uid for pod in pods if pod.is_daemon and pod.ready)
        return Rollout(launches.lacks_capacity(group), bool(ready), daemons)

    return run.memo.get(("rollout", name), read)


def _has_hook(run: Invocation, group: str) -> bool:
    return (
        run.memo.get(
            ("launch hook", group),
            lambda: run.runtime.autoscaling.launch_hook(group, run.settings.launch_hook_name),
        )
        is not None
    )
