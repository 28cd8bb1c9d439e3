"""Set-up that is shared by the modules `doctor/test_gate.py`."""

from lastcall.probes.findings import run_check
from lastcall.settings import load_settings
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.kube.kubeconfig import open_cluster


def judge(cluster, check, state, has_gate=True):
    """Returns one check's result, given the state of the gate that the function reported."""
    settings = load_settings(cluster.stack.variables | {"LASTCALL_GATE": str(has_gate)})
    outputs = {"GateFunctionName": "lastcall-Function"}
    facts = ClusterFacts(cluster.cloud.admin, settings, lambda: open_cluster(None), outputs)
    facts.known_gate = state
    return run_check("", check(facts))
