"""Keeps pods off the nodes that an instance refresh will replace, so that they move only once."""

from collections.abc import Set
from functools import partial

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.groups import fleet
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group
from lastcall.drain.model.reminders import Steering
from lastcall.errors import ApiError, OutOfTimeError
from lastcall.events import RefreshEvent
from lastcall.reconcile.read.node_search import NodeSearch
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import patch_node

_STEER_FOR = 3.0
_KEPT_FOR = 400 * 24 * 3600.0  # Its taints must never be forgotten.


def steer(run: Invocation, records: Records, batch: Batch) -> None:
    """Follows each refresh that has sent an event, is known already, or shows in a new hook."""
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
        run.report("The cluster's groups could not be listed", error)
        return
    # The event may have been lost.
    names |= {
        key
        for key in hooked & groups.keys()
        if key in known or fleet.may_be_refreshing(groups[key])
    }

    def follow(name: str) -> None:
        steering = known.get(name) or Steering(key=name, expires_at=run.clock.now() + _KEPT_FOR)
        _follow(run, records, groups.get(name), steering)

    for name, failure in run.reading.at_most(_STEER_FOR).each(follow, sorted(names)):
        run.report("Refresh not followed", failure, group=name)
    if any(steering.unfinished for steering in records.reminders.of(Steering)):
        run.come_back_by(run.clock.now() + 1)


def _follow(run: Invocation, records: Records, group: Group | None, steering: Steering) -> None:
    steering.unfinished, search = False, NodeSearch(run)
    wanted = _wanted(run, records, group, steering) if group else None
    if missing := (wanted or set()) - steering.nodes.keys():
        members = search.members(run.started_at)
        steering.nodes |= {
            member.instance_id: member.name for member in members if member.instance_id in missing
        }
    if steering.nodes:
        records.reminders.keep(steering)  # Before the taints.

    def put(key: str) -> None:
        is_wanted = key in (wanted or ())
        if node := search.by_name(key, steering.nodes[key]):
            patch_node(run, node, partial(marks.steering_patch, steered=is_wanted))
        done = "Keeping pods off" if is_wanted else "No longer keeping pods off"
        run.log.info("Node steered", instance=key, detail=f"{done} {steering.nodes[key]}")
        if is_wanted:
            steering.tainted.append(key)
        else:
            del steering.nodes[key]

    steering.tainted = [key for key in steering.tainted if key in (wanted or ())]
    todo = sorted(steering.nodes.keys() - set(steering.tainted))
    for key, error in run.reading.at_most(_STEER_FOR).each(put, todo):
        steering.unfinished |= isinstance(error, OutOfTimeError)
        run.report("Node not steered", error, instance=key)
    if steering.nodes or wanted is not None:
        records.reminders.keep(steering)
    else:
        records.reminders.drop(steering)


def _wanted(run: Invocation, records: Records, group: Group, steering: Steering) -> Set[str] | None:
    """The instances to keep pods from. None if no refresh is followed."""
    if not run.settings.steer_refresh or not run.policy(group).enforces:
        return None
    refresh = run.runtime.autoscaling.refresh_under_way(group.name)
    if refresh is None:
        return None
    if refresh.id != steering.refresh:
        steering.refresh, steering.renewed = refresh.id, []
    if refresh.keeps_instances:
        passing = {key for key, state in group.states.items() if "RootVolume" in state}
        steering.renewed = sorted({*steering.renewed, *passing})
    renewed = set(steering.renewed) - records.drains.keys()
    return fleet.going_next(
        group, refresh, describe_instances(run.runtime.aws, list(group.states)), renewed
    )
