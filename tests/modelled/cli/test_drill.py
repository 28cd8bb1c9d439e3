"""`lastcall drill`, in real time, against balancers that carry real requests."""

from lastcall_cli.drill.canary import NAMESPACE


def test_a_drill_of_the_gate_changes_nothing_where_there_is_none(cluster, lastcall):
    result = lastcall("drill", "--gate", "--yes", "-o", "json")

    assert result.code == 1
    assert result.json["gate"] is True
    assert "does not reach the gate" in result.json["problems"][0]
    assert cluster.admin.attempt("GET", f"/api/v1/namespaces/{NAMESPACE}") is None
