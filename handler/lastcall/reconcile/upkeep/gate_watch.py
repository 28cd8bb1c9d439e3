"""Tells the gate that passes run, and proves that the API server reaches it."""

from lastcall.drain.model.pacing import LEASE
from lastcall.drain.model.reminders import Caution, Pulse
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube import gate
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_TOPIC = "gate"
_KEPT_FOR = 400 * 24 * 3600.0  # An old pulse is what tells the gate that passes have stopped.


def watch_gate(run: Invocation, records: Records) -> None:
    """A function that cannot reach the cluster can drain nothing, so it sends no pulse."""
    reminders = records.reminders
    try:
        if run.settings.gate or _is_configured(run):
            _probe(run, records)
            reminders.keep(_pulse(run))
        else:
            reminders.drop(reminders.get(Pulse, Pulse.KEY))
            reminders.drop(reminders.get(Caution, _TOPIC))
    except LastcallError as error:
        if run.settings.gate or reminders.get(Pulse, Pulse.KEY):
            run.report("Gate not looked after", error)


def _is_configured(run: Invocation) -> bool:
    try:
        return gate.is_configured(run.kube)
    except DeniedError as error:
        if error.status != 403:
            raise
        return False  # The RBAC is older than any gate.


def _probe(run: Invocation, records: Records) -> None:
    reminders = records.reminders
    try:
        problem = gate.probe(run.kube)
    except ApiError as error:
        if not error.status or isinstance(error, DeniedError):
            raise
        problem = f"the gate could not be tried: {error.cause}"  # As when another webhook refuses.
    if not problem:
        reminders.drop(reminders.get(Caution, _TOPIC))
        return
    run.log.count("GateNotReached")
    if reminders.warn(_TOPIC, f"Evictions are not held, as {problem}. Run `lastcall doctor`"):
        run.log.warning("Gate not reached", reason=problem)


def _pulse(run: Invocation) -> Pulse:
    address, now = run.runtime.address, run.clock.now()
    modes: dict[str, str] = {
        key: mode
        for group in run.groups.values()
        if (mode := run.policy(group).mode) != run.settings.mode
        for key in group.states
    }
    return Pulse(
        key=Pulse.KEY,
        expires_at=now + _KEPT_FOR,
        until=now + LEASE,
        modes=modes,
        endpoint=address.endpoint if address else "",
        ca_bundle=address.ca_bundle if address else "",
    )
