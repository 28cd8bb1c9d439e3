"""The work that comes after the pass, because no held instance is waiting for that work.

This module has the checks of the installation: does the gate work, and has each group its hook?
"""

import math

from lastcall.drain.model import pacing
from lastcall.drain.model.reminders import BadInput, GateLease, Launch
from lastcall.drain.model.words import BlockerKind
from lastcall.durations import FAR_AWAY
from lastcall.errors import ApiError, DeniedError, LastcallError, suppress_codes
from lastcall.events import Batch
from lastcall.kube import gate
from lastcall.reconcile.runtime.invocation import GROUPS_NOT_LISTED, Invocation, Work
from lastcall.reconcile.runtime.records import Records, Reminders
from lastcall.reconcile.upkeep.after_release import (
    follow_outages,
    reattach_leftovers,
    reopen_returned_nodes,
)
from lastcall.reconcile.upkeep.launch_hook import follow_launches

_GATE_TOPIC = "gate"
_HOOK_TOPIC = "no hook "
_CHECK_HOOKS_EVERY = 300.0


def keep_up(run: Invocation, records: Records, batch: Batch) -> None:
    """Checks on returning nodes and new instances and, once a minute, on the installation."""
    blockers = (blocker.kind for drain in records.all() for blocker in drain.blockers)
    if batch.is_tick or records.reminders.of(Launch) or BlockerKind.NEW_NODE in blockers:
        with run.reporting(GROUPS_NOT_LISTED):
            reopen_returned_nodes(run, records)
    follow_launches(run, records)
    if batch.is_tick:
        _watch_gate(run, records)
        reattach_leftovers(run, records)
        follow_outages(run, records)
        with run.reporting(GROUPS_NOT_LISTED):
            _watch_hooks(run, records)


def _watch_gate(run: Invocation, records: Records) -> None:
    """Proves that the API server reaches the gate, and renews the gate's lease.

    A function that cannot reach the cluster can drain nothing, so it lets the lease run out.
    """
    reminders = records.reminders
    lease = reminders.get(GateLease, GateLease.KEY)
    try:
        if run.settings.gate or _has_webhook(run):
            _probe(run, reminders)
            reminders.keep(_new_lease(run))
        else:
            reminders.drop(lease)
            reminders.drop_warning(_GATE_TOPIC)
    except LastcallError as error:
        if run.settings.gate or lease:
            run.report("Gate not checked", error)


def _has_webhook(run: Invocation) -> bool:
    with suppress_codes(403):  # The RBAC is older than any gate.
        return gate.is_configured(run.kube)
    return False


def _probe(run: Invocation, reminders: Reminders) -> None:
    try:
        problem = gate.probe(run.kube)
    except ApiError as error:
        if not error.status or isinstance(error, DeniedError):
            raise
        problem = f"the gate could not be tried: {error.cause}"  # As when another webhook refuses.
    if not problem:
        reminders.drop_warning(_GATE_TOPIC)
        return
    run.log.count("GateNotReached")
    text = f"Evictions are not held, because {problem}. Run `lastcall doctor`"
    if reminders.warn(_GATE_TOPIC, text):
        run.log.warning("Gate not reached", reason=problem)


def _new_lease(run: Invocation) -> GateLease:
    address = run.runtime.address
    return GateLease(
        key=GateLease.KEY,
        expires_at=run.now + FAR_AWAY,  # An old lease tells the gate that passes have stopped.
        until=run.now + pacing.LEASE,
        modes={
            key: mode
            for group in run.groups.values()
            if (mode := run.policy(group).mode) != run.settings.mode
            for key in group.states
        },
        endpoint=address.endpoint if address else "",
        ca_bundle=address.ca_bundle if address else "",
    )


def _watch_hooks(run: Invocation, records: Records) -> None:
    """Warns of each group that lacks the hook, because its nodes would die undrained and unseen.

    A group without the hook is read at each tick, and the other groups every five minutes.
    """
    reminders = records.reminders
    hook = run.settings.hook_name
    seen_at = run.runtime.hooks_seen_at = {
        name: run.runtime.hooks_seen_at.get(name, -math.inf)
        for name, group in run.groups.items()
        if run.policy(group).enforces
    }

    def check(group: str) -> None:
        with run.reporting(Work.HOOK_CHECKS.failure, group):
            if run.autoscaling.hook(group, hook):
                seen_at[group] = run.now
                reminders.drop_warning(_HOOK_TOPIC + group)
                return
            run.log.count("GroupsWithoutHook")
            text = (
                f"Group {group} has no hook {hook}, so it is not drained. Run `lastcall hooks add`"
            )
            if reminders.warn(_HOOK_TOPIC + group, text):
                run.log.warning("Group has no hook", group=group)

    due = [name for name, at in seen_at.items() if run.now >= at + _CHECK_HOOKS_EVERY]
    # A group that gets no turn goes first at the next tick.
    run.limit(Work.HOOK_CHECKS).each(check, sorted(due, key=seen_at.__getitem__), workers=2)
    for warning in reminders.of(BadInput):
        if (
            warning.key.startswith(_HOOK_TOPIC)
            and warning.key.removeprefix(_HOOK_TOPIC) not in seen_at
        ):
            reminders.drop(warning)
