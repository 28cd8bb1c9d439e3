"""Tells users of `doctor`, `status` and `plan` that a teardown has begun in their cluster.

A teardown publishes a marker ConfigMap and installs admission policies. Both change how the
cluster behaves, and stay until the cluster is deleted or the teardown is aborted.
"""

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
    """A sentence about a teardown's marker, and about each of its admission policies in force."""
    signs = []
    try:
        marker = read_marker(kube, cluster)
        if marker and now < marker.expires_at:
            signs.append(
                f"A teardown began at {format_time(marker.started_at)}, and is at step "
                f"{marker.step}. Until {format_time(marker.expires_at)}, drains overrule every "
                "PodDisruptionBudget."
            )
        elif marker:
            signs.append(
                f"A teardown that began at {format_time(marker.started_at)} has left its marker "
                "ConfigMap behind. The marker has expired, so drains ignore it."
            )
    except DeniedError:
        pass  # Everyone may read a marker that exists, so a denial means that there is none.
    except BadMarkerError as error:
        signs.append(str(error))
    for name, refused in _REFUSES.items():
        with suppress(DeniedError):
            if admission_policies.is_bound(kube, name):
                signs.append(f"A teardown's admission policy {name} refuses {refused}.")
    return signs


def way_out(cluster: str) -> str:
    """The sentence that tells an operator how to call a teardown off."""
    return f"If you want to keep the cluster, run `lastcall teardown {cluster} --abort`."
