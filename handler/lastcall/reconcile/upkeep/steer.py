"""Taints the nodes that an instance refresh will replace, so that each pod moves only once."""

from collections.abc import Set
from functools import partial

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.groups import fleet
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group
from lastcall.drain.model.reminders import Steering
from lastcall.durations import FAR_AWAY
from lastcall.errors import ApiError, OutOfTimeError
from lastcall.events import Batch, RefreshEvent
from lastcall.reconcile.read.nodes import NodeSearch
from lastcall.reconcile.runtime.invocation import GROUPS_NOT_LISTED, Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import patch_node


def steer(run: Invocation, records: Records, batch: Batch) -> None:
    """Updates the taints on the old nodes of each instance refresh.

    A refresh is known from its own events, from the journal, or from a new termination hook.
    """
    announced = [event.group for event in batch.of(RefreshEvent)]
    known = {steering.key: steering for steering in records.reminders.of(Steering)}
    hooked = {
        drain.group
        for drain in records.all()
        if drain.hook
        and drain.closing.residents is None
        and drain.hook.heartbeat_at >= run.started_at
    }
    names = {
        *announced,
        *(key for key, steering in known.items() if batch.is_tick or steering.unfinished),
    }
    if not (names or hooked):
        return
    try:
        groups = run.groups
    except ApiError as error:
        run.report(GROUPS_NOT_LISTED, error)
        return
    # The event may have been lost.
    names |= {
        key
        for key in hooked & groups.keys()
        if key in known or fleet.may_be_refreshing(groups[key])
    }

    def follow(name: str) -> None:
        steering = known.get(name) or Steering(key=name, expires_at=run.now + FAR_AWAY)
        _follow(run, records, groups.get(name), steering)

    run.each(Work.REFRESHES, follow, sorted(names))
    if any(steering.unfinished for steering in records.reminders.of(Steering)):
        run.come_back_by(run.now + 1)


def _follow(run: Invocation, records: Records, group: Group | None, steering: Steering) -> None:
    """Taints the Nodes that one group's instance refresh will replace, and removes stale taints."""
    steering.unfinished = False
    search = NodeSearch(run)
    next_to_go = _next_to_go(run, records, group, steering) if group else None
    wanted = next_to_go or set()
    if missing := wanted - steering.nodes.keys():
        members = search.members(run.started_at)
        steering.nodes |= {
            member.instance_id: member.name for member in members if member.instance_id in missing
        }
    if steering.nodes:
        records.reminders.keep(steering)  # Before the taints.

    def put(key: str) -> None:
        is_wanted = key in wanted
        if node := search.by_name(key, steering.nodes[key]):
            patch_node(run, node, partial(marks.steering_patch, steered=is_wanted))
        done = "Keeping pods off" if is_wanted else "No longer keeping pods off"
        run.log.info("Node steered", instance=key, detail=f"{done} {steering.nodes[key]}")
        if is_wanted:
            steering.tainted.append(key)
        else:
            del steering.nodes[key]

    steering.tainted = [key for key in steering.tainted if key in wanted]
    todo = sorted(steering.nodes.keys() - set(steering.tainted))
    failures = run.each(Work.STEERING, put, todo)
    steering.unfinished = any(isinstance(error, OutOfTimeError) for _, error in failures)
    if steering.nodes or next_to_go is not None:
        records.reminders.keep(steering)
    else:
        records.reminders.drop(steering)


def _next_to_go(
    run: Invocation, records: Records, group: Group, steering: Steering
) -> Set[str] | None:
    """The instances that the group's refresh has yet to replace.

    None if no refresh is being followed.
    """
    if not run.settings.steer_refresh or not run.policy(group).enforces:
        return None
    refresh = run.autoscaling.refresh_under_way(group.name)
    if refresh is None:
        return None
    if refresh.id != steering.refresh:
        steering.refresh = refresh.id
        steering.renewed = []
    if refresh.keeps_instances:
        passing = {key for key, state in group.states.items() if "RootVolume" in state}
        steering.renewed = sorted({*steering.renewed, *passing})
    renewed = set(steering.renewed) - records.drains.keys()
    return fleet.going_next(
        group, refresh, describe_instances(run.aws, list(group.states)), renewed
    )
