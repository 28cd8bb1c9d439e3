"""What a teardown has put in force, in words, for commands that are about something else."""

from contextlib import suppress

from lastcall.clock import format_time
from lastcall.errors import DeniedError
from lastcall.kube.client import Kube
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall_cli.kube import admission_policies

_REFUSES = {
    admission_policies.CLOUD: "new load balancers and volumes",
    admission_policies.PODS: "new pods",
}


def teardown_signs(kube: Kube, cluster: str, now: float) -> list[str]:
    """Describes the marker and policies. All may read a marker, so a denial means there is none."""
    signs = []
    try:
        marker = read_marker(kube, cluster)
    except DeniedError:
        marker = None
    except BadMarkerError as error:
        marker = None
        signs.append(str(error))
    if marker and now < marker.expires_at:
        signs.append(
            f"A teardown began at {format_time(marker.started_at)}, and is at step {marker.step}. "
            f"Until {format_time(marker.expires_at)}, drains overrule every budget."
        )
    elif marker:
        signs.append(f"A teardown of {format_time(marker.started_at)} has left its marker behind.")
    for name, what in _REFUSES.items():
        with suppress(DeniedError):
            if admission_policies.is_bound(kube, name):
                signs.append(f"A teardown's policy {name} refuses {what}.")
    return signs


def way_out(cluster: str) -> str:
    return f"If the cluster is to stay, run `lastcall teardown {cluster} --abort`."
