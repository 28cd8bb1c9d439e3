"""Set-up that is shared by the modules `drains/test_replace.py`."""

from lastcall.kube.pod_manifests import parse_pod
from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.timing import wait_until


def metadata_of(cluster, life):
    return cluster.admin.request("GET", pod_path(life.pod))["metadata"]


def fewest_running(app):
    """Returns the fewest pods of the app that were running just after any pod was stopped."""
    stops = [life.signalled_at for life in app.lives if life.signalled_at]
    return min(
        sum(
            bool(life.ready_at) and life.ready_at <= at < (life.signalled_at or at + 1)
            for life in app.lives
        )
        for at in stops
    )


def is_set_unready(life):
    return parse_pod(life.pod).set_unready


def is_detached(life):
    return parse_pod(life.pod).detached is not None


def begin_replacing(cluster, app):
    cluster.begin()
    wait_until(lambda: len(app.lives) > 1, "the successor")
