"""Holds new instances on lastcall's launch hook until their Nodes work.

If lastcall cannot tell whether a Node works, the instance goes into service.
"""

from collections.abc import Sequence
from functools import partial

from lastcall.aws.autoscaling import hook_named
from lastcall.aws.ec2 import describe_instances
from lastcall.drain.groups import fleet
from lastcall.drain.groups.fleet import RETURNING_TO_POOL, LaunchResult, Rollout
from lastcall.drain.model import pacing
from lastcall.drain.model.marks import is_steered
from lastcall.drain.model.reminders import Launch
from lastcall.durations import DAY
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.events import Batch, LaunchEvent
from lastcall.kube.pods import pods_on
from lastcall.reconcile.read.nodes import NodeSearch
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records

_POLL = 3.0
_HEARTBEAT_EVERY = 20.0
_LIST_IS_FRESH_FOR = 20.0
_NODES_COMPARED = 3
_KEPT_FOR = 3 * DAY


def take_in_launches(run: Invocation, records: Records, batch: Batch) -> None:
    """Begins to hold the new instances that wait on the launch hook.

    A tick also finds the instances whose events were lost, or could not be taken in.
    """
    events = batch.of(LaunchEvent)
    if not (events or batch.is_tick):
        return
    groups = run.groups
    # By instance: its group, and whether it goes into a warm pool.
    waiting = {
        key: (group.name, False)
        for group in groups.values()
        for key, state in group.states.items()
        if state == fleet.LAUNCH_WAITING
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
        name, to_pool = waiting[key]
        now = run.now
        hook = run.settings.launch_hook_name
        if not hook_named(run.once(run.autoscaling.hooks, name), hook, on_termination=False):
            return
        if to_pool or not run.policy(groups[name]).enforces:
            run.autoscaling.complete(name, hook, key)
        elif run.autoscaling.heartbeat(name, hook, key):
            expires_at = now + _KEPT_FOR
            records.reminders.keep(
                Launch(key=key, expires_at=expires_at, group=name, started_at=now, heartbeat_at=now)
            )

    new = [key for key in waiting if records.reminders.get(Launch, key) is None]
    run.each(Work.NEW_LAUNCHES, take_in, new)


def follow_launches(run: Invocation, records: Records) -> None:
    """Checks the new instances that the launch hook holds, and completes each decided hook."""
    due = [launch for launch in records.reminders.of(Launch) if run.now >= _next_look(launch)]
    due.sort(key=lambda launch: launch.looked_at or 0.0)
    _learn_addresses(run, [launch for launch in due if launch.dns_name is None])
    run.each(Work.LAUNCHES, partial(_follow, run, records), due)
    soonest = min(map(_next_look, records.reminders.of(Launch)), default=pacing.AT_THE_TICK)
    run.come_back_by(max(soonest, run.now + _POLL))


def _next_look(launch: Launch) -> float:
    return 0.0 if launch.looked_at is None else pacing.poll(launch.looked_at, launch.started_at)


def _learn_addresses(run: Invocation, held: Sequence[Launch]) -> None:
    """Asks EC2 for the instances' DNS names. Without one, a Node is still found by providerID."""
    with run.reporting(Work.INSTANCES.failure):
        instances = describe_instances(run.aws, [launch.key for launch in held])
        for launch in held:
            if instance := instances.get(launch.key):
                launch.dns_name = instance.dns_name


def _follow(run: Invocation, records: Records, launch: Launch) -> None:
    hook = run.settings.launch_hook_name
    if run.now >= launch.heartbeat_at + _HEARTBEAT_EVERY:
        if not run.autoscaling.heartbeat(launch.group, hook, launch.key):
            run.log.info("Launch ended elsewhere", instance=launch.key)
            records.reminders.drop(launch)
            return
        launch.heartbeat_at = run.now
    ending = _judge(run, launch)
    if ending is None:
        records.reminders.keep(launch)
        return
    run.autoscaling.complete(launch.group, hook, launch.key, ending.result)
    log = run.log.warning if ending.warning else run.log.info
    log("Launch finished", instance=launch.key, result=ending.result, reason=ending.reason)
    if ending.warning:
        abandoned = ending.result == "ABANDON"
        run.log.count("LaunchesAbandoned" if abandoned else "LaunchesUnproven")
        done = "Abandoned the launch of" if abandoned else "Let into service"
        text = f"{done} {launch.key} in group {launch.group}: {ending.reason}"
        records.reminders.warn(f"launch {launch.group}", text)
    records.reminders.drop(launch)


def _judge(run: Invocation, launch: Launch) -> LaunchResult | None:
    now = run.now
    since = max(launch.started_at, now - _LIST_IS_FRESH_FOR)
    try:
        node = NodeSearch(run).find(launch.key, launch.dns_name, since)
        pods = pods_on(run.kube, node.name) if node and node.ready else ()
        is_late = node is not None and fleet.is_launch_overdue(launch, run.settings, now)
        rollout = _read_rollout(run, launch.group, since) if is_late else None
    except LastcallError as error:
        if not isinstance(error, OutOfTimeError):
            run.report(Work.LAUNCHES.failure, error, launch)
        return fleet.judge_failed_look(launch, str(error), run.now)
    return fleet.judge_launch(launch, node, pods, run.settings, now, rollout)


def _read_rollout(run: Invocation, name: str, since: float) -> Rollout | None:
    """Reads a few old nodes of a group that replaces its instances, to compare a new node with.

    None if the group is not replacing its instances.
    """

    def read() -> Rollout | None:
        group = run.groups.get(name)
        if group is None or not (
            fleet.rolls_out_without_refresh(group) or run.autoscaling.refresh_under_way(name)
        ):
            return None
        in_service = [
            member
            for member in NodeSearch(run).members(since)
            if group.states.get(member.instance_id or "") == fleet.IN_SERVICE
        ]
        in_service.sort(key=lambda member: (not member.takes_pods, not is_steered(member)))
        ready = [node for node in in_service[:_NODES_COMPARED] if node.ready]
        pods = (pod for node in ready for pod in pods_on(run.kube, node.name))
        daemons = frozenset(pod.owner_uid for pod in pods if pod.is_daemon and pod.ready)
        return Rollout(fleet.lacks_capacity(group), bool(ready), daemons)

    return run.memo.get(("rollout", name), read)
