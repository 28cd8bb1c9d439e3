import pytest

from lastcall_cli.doctor.cluster import judge_server


@pytest.mark.parametrize(
    ("version", "severities"),
    [("v1.21.14-eks-1", ["error"]), ("v1.22.0", []), ("v1.100.0", []), ("", ["unknown"])],
)
def test_the_api_server_must_have_the_eviction_api(version, severities):
    assert [finding.severity for finding in judge_server(version)] == severities
