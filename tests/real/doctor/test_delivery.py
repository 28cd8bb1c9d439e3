"""The way from rule to queue to function, and the versions of the parts."""

import pytest

from lastcall.version import VERSION
from tests.support.doctor_reports import WITHOUT_ACCESS, Report


@pytest.mark.parametrize(
    ("version", "status"), [(None, "warning"), ("0.1.10", "warning"), ("0.10.0", "ok")]
)
def test_rbac_that_is_older_than_the_function_is_a_warning(cluster, lastcall, version, status):
    def set_version(text):
        role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall"
        cluster.admin.request(
            "PATCH", role, {"metadata": {"annotations": {"lastcall/version": text}}}
        )

    set_version(version)
    try:
        assert Report(lastcall, *WITHOUT_ACCESS).checks["release"]["status"] == status
    finally:
        set_version(VERSION)
