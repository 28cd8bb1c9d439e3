"""Both sides of calling a teardown off. Whichever of the two ends last clears up."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lastcall.errors import ApiError, DeniedError
from lastcall.kube import config_maps
from lastcall.kube.client import Kube
from lastcall_cli.kube import admission_policies, teardown_runs
from lastcall_cli.kube.persistent_volumes import list_claims
from lastcall_cli.teardown.context import TeardownContext, summary

# A run looks at least every 5s, and a write that it has sent is answered within 21s.
_TIME_TO_STOP = 30.0


@contextmanager
def abortable(context: TeardownContext) -> Iterator[None]:
    """Registers a run that an abort can stop. It must enclose every write of a teardown."""
    run_id = uuid.uuid4().hex
    context.retry(lambda: teardown_runs.begin_run(context.kube, run_id))
    context.run_id = run_id
    try:
        yield
        context.retry(lambda: None)  # An abort during the last step counts too.
    finally:
        context.run_id = context.marker_id = None
        with suppress(ApiError):  # Then an abort waits for this run in vain, and goes on.
            _end(context.kube, run_id)


def abort(context: TeardownContext) -> tuple[bool, list[str]]:
    """Calls a teardown off. Returns whether one was under way, and what it had deleted."""
    kube = context.kube
    run = teardown_runs.latest_run(kube)
    is_running = run is not None and not run.ended
    if run and is_running:
        with suppress(DeniedError):  # It also stops when the marker or its own entry goes.
            teardown_runs.abort_run(kube, run.id)
    found = config_maps.withdraw(kube)
    if is_running and context.wait(lambda: _running(kube), context.clock.now() + _TIME_TO_STOP):
        context.warn(
            "The teardown did not answer, so it was probably killed. "
            "If it still runs, it stops before its next write"
        )

    deleted = deleted_so_far(context)  # While nothing can come back yet.
    found |= _lift(kube)
    config_maps.drop_log(kube)
    found |= _lift(kube)  # What a slow run wrote meanwhile. From now on it lifts that itself.

    def look() -> list[str]:
        names = admission_policies.NAMES
        return [f"policy {name} to end" for name in names if admission_policies.probe(kube, name)]

    if left := context.wait(look, context.clock.now() + 60):
        context.warn(f"Gave up waiting for {summary(left)}")
    return found or is_running, deleted


def deleted_so_far(context: TeardownContext) -> list[str]:
    """What the log names and is no longer intact. A killed run may have logged more than it did."""
    routes = (route.owner for route in context.routes())
    things = (*context.owners.find(), *list_claims(context.kube), *routes, *context.node_pools())
    intact = {owner.title for owner in things if not owner.deleting}
    return [title for title in config_maps.read_log(context.kube) if title not in intact]


def _running(kube: Kube) -> list[str]:
    run = teardown_runs.latest_run(kube)
    return ["the running teardown to stop"] if run and not run.ended else []


def _end(kube: Kube, run_id: str) -> None:
    run = teardown_runs.latest_run(kube)
    if run is None or (run.id == run_id and not teardown_runs.end_run(kube, run_id)):
        _lift(kube)
        config_maps.drop_log(kube)


def _lift(kube: Kube) -> bool:
    return config_maps.withdraw(kube) | admission_policies.lift(kube)
