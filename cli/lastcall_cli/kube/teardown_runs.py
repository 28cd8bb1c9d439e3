"""Which run of a teardown is at work, so that an abort can stop it and see that it has stopped.

It is kept beside the list of what was deleted, which exists before the marker does.
"""

from dataclasses import dataclass

from lastcall.drain.model.teardown_marker import FORMAT
from lastcall.kube.client import Kube, path
from lastcall.kube.config_maps import CONFIG_MAPS, LOG_NAME
from lastcall.kube.objects import create_or_patch, patch_if_there

_URL = path(CONFIG_MAPS, LOG_NAME)


@dataclass(frozen=True)
class Run:
    id: str
    aborted: bool
    ended: bool


def latest_run(kube: Kube) -> Run | None:
    data = (kube.get(_URL) or {}).get("data") or {}
    if not (run_id := data.get("run")):
        return None
    return Run(run_id, data.get("aborted") == run_id, data.get("ended") == run_id)


def begin_run(kube: Kube, run_id: str) -> None:
    data = {"format": FORMAT, "run": run_id}
    create_or_patch(kube, CONFIG_MAPS, {"metadata": {"name": LOG_NAME}, "data": data})


def abort_run(kube: Kube, run_id: str) -> None:
    patch_if_there(kube, _URL, {"data": {"aborted": run_id}})


def end_run(kube: Kube, run_id: str) -> bool:
    """Marks the run as ended. False if it is no longer known: an abort has stopped waiting."""
    return patch_if_there(kube, _URL, {"data": {"ended": run_id}})
