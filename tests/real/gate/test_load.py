"""The gate stays shut, and the queue stays short, however many evictions come."""

import pytest
from urllib3 import HTTPHeaderDict

from lastcall_sandbox.timing import wait_until


@pytest.mark.parametrize("group", ["lastcall-gate", "lastcall"])
def test_neither_function_needs_a_seat_that_an_eviction_holds(cluster, group):
    def level_of(*groups):
        headers = [*cluster.admin._headers.items(), ("Impersonate-User", "someone")]
        headers += [("Impersonate-Group", name) for name in (*groups, "system:authenticated")]
        url = f"{cluster.rig.control_plane.url}/api/v1/namespaces/default/pods/any"
        reply = cluster.admin._pool.request("GET", url, headers=HTTPHeaderDict(headers))
        return reply.headers["X-Kubernetes-PF-PriorityLevel-UID"]

    levels = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations"
    ours = cluster.admin.request("GET", f"{levels}/lastcall")["metadata"]["uid"]

    wait_until(lambda: level_of(group) == ours, "the FlowSchema to be in force", 10)
    assert level_of() != ours
    assert level_of("system:serviceaccounts") != ours
