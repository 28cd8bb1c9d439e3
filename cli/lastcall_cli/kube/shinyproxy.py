"""Everything in a cluster that bears on whether a ShinyProxy pod is an orphan."""

from lastcall.drain.pods.shinyproxy import REALM, is_server_by
from lastcall.kube.client import Kube
from lastcall.kube.pods import pods_matching, shinyproxy_apps
from lastcall.label_selectors import Selector
from lastcall_cli.orphans import Census


def take_census(kube: Kube, server_selector: Selector, now: float) -> Census:
    """Lists apps, then servers and realms, so that each app's server is seen if it exists."""
    apps = shinyproxy_apps(kube)
    everyone = pods_matching(kube, "") if apps else []  # No selector can ask for an image.
    servers = tuple(pod for pod in everyone if is_server_by(pod, server_selector))
    replica_sets = kube.list("/apis/apps/v1/replicasets", labelSelector=REALM)
    realms = {replica_set["metadata"]["labels"][REALM] for replica_set in replica_sets}
    for resource in kube.list_if_installed("/apis/openanalytics.eu/v1/shinyproxies"):
        name, namespace = resource["metadata"]["name"], resource["metadata"]["namespace"]
        realms |= {f"{namespace}-{name}", f"{name}-{namespace}"}  # Operator 2.2 swapped the order.
    return Census(now, apps, servers, frozenset(realms))
