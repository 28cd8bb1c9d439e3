"""Calls a teardown off, even while another process is still running it.

There are two sides. A running teardown registers itself with `abortable`, and checks before each
write whether it was aborted. `abort` asks that run to stop, and removes the teardown's marker and
admission policies. Whichever side ends last cleans up, so that no late write stays in force.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import time

from lastcall.drain.model.teardown_marker import FORMAT
from lastcall.errors import ApiError, DeniedError
from lastcall.kube import config_maps
from lastcall.kube.client import Kube
from lastcall.kube.objects import create_or_patch, patch_if_there
from lastcall_cli.kube import admission_policies
from lastcall_cli.kube.balancer_owners import list_claims, list_owners
from lastcall_cli.kube.gateway_routes import list_routes
from lastcall_cli.teardown.context import API_TIMEOUT, LOG_URL, TeardownContext, Topic, latest_run

# A run checks at least every 5s, and a write that it has sent is answered within 21s.
_TIME_TO_STOP = 30.0


@contextmanager
def abortable(context: TeardownContext) -> Iterator[None]:
    """Registers a teardown run, so that an abort can stop it. It must enclose all of its writes."""
    kube = context.kube
    run_id = uuid.uuid4().hex
    context.retry(begin_run, kube, run_id)
    context.run_id = run_id
    try:
        yield
        context.retry(lambda: None)  # An abort during the last step counts too.
    finally:
        context.run_id = context.marker_id = ""
        with suppress(ApiError):  # An abort then waits for this run until its time is up.
            latest_id = latest_run(kube).id
            # If the run is no longer stored, an abort has stopped waiting and left it to clean up.
            if not latest_id or (latest_id == run_id and not _mark_run(kube, "ended", run_id)):
                _lift(kube)
                config_maps.drop_log(kube)


def begin_run(kube: Kube, run_id: str) -> None:
    """Stores the ID of a new teardown run in the cluster, which makes any earlier run stop."""
    log = {"metadata": {"name": config_maps.LOG_NAME}, "data": {"format": FORMAT, "run": run_id}}
    create_or_patch(kube, config_maps.CONFIG_MAPS, log)


def abort(context: TeardownContext) -> tuple[bool, list[str]]:
    """Calls a teardown off. Returns whether a teardown was under way, and what it had deleted."""
    kube = context.kube
    run = latest_run(kube)
    if not run.ended:
        with suppress(DeniedError):  # The run also stops when the marker or the log is deleted.
            _mark_run(kube, "aborted", run.id)
    was_under_way = config_maps.withdraw(kube) or not run.ended
    if not run.ended and context.wait(
        lambda: [] if latest_run(kube).ended else ["the running teardown to stop"],
        time() + _TIME_TO_STOP,
    ):
        context.warn(
            "The running teardown did not confirm the abort, so its process was probably killed. "
            "If the process still runs, it stops before its next write"
        )

    deleted = deleted_so_far(context)  # While the policies still keep objects from coming back.
    was_under_way |= _lift(kube)
    config_maps.drop_log(kube)
    # A slow run may have written more meanwhile. With the log gone, it lifts later writes itself.
    was_under_way |= _lift(kube)
    context.wait_or_warn(
        lambda: [
            f"admission policy {name} to stop refusing requests"
            for name in admission_policies.NAMES
            if admission_policies.probe(kube, name)
        ],
        time() + API_TIMEOUT,
    )
    return was_under_way, deleted


def deleted_so_far(context: TeardownContext) -> list[str]:
    """The objects that the teardown has deleted, in all of its runs.

    A run logs an object before deleting it, and may be killed in between. So logged objects that
    are still intact are left out.
    """
    kube = context.kube
    routes = context.if_allowed(Topic.ROUTES, list_routes, kube)
    objects = list_owners(kube) + list_claims(kube) + routes + context.node_pools()
    intact = {listed.title for listed in objects if not listed.deleting}
    return [title for title in config_maps.read_log(kube) if title not in intact]


def _mark_run(kube: Kube, state: str, run_id: str) -> bool:
    """Marks a run as `aborted` or `ended`. Returns False if the log that stores runs is gone."""
    return patch_if_there(kube, LOG_URL, {"data": {state: run_id}})


def _lift(kube: Kube) -> bool:
    """Deletes the teardown's marker and admission policies. Returns whether any of them existed."""
    return config_maps.withdraw(kube) | admission_policies.lift(kube)
