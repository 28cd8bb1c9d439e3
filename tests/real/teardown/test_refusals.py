"""Bad input is refused before any write."""

import base64
from contextlib import ExitStack

import pytest

from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.cluster.control_plane import ControlPlane
from lastcall_sandbox.timing import wait_until
from tests.support.teardown import MARKER, is_untouched, manifests, token_of

ACCOUNT = {
    "apiVersion": "v1",
    "kind": "ServiceAccount",
    "metadata": {"name": "caller", "namespace": "default"},
}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["arn:aws:eks:eu-west-1:1:cluster/prod"], "not the ARN"),
        (["sand*"], "not a valid EKS cluster name"),
        (["sandbox", "--timeout", "10"], "units h, m or s"),
        (["sandbox", "--timeout", "0s"], "between 1s and 48h"),
        (["sandbox", "--keep", "a in b"], "column 6"),
        (["sandbox", "--abort", "--execute"], "cannot be combined with --execute"),
    ],
)
def test_wrong_usage_names_its_cause(lastcall, arguments, cause):
    result = lastcall("teardown", *arguments)

    assert result.code == 2
    assert cause in result.err


def test_it_needs_the_name_typed(cluster, lastcall):
    wrong = lastcall("teardown", "sandbox", "--execute", stdin="yes\n")
    silent = lastcall("teardown", "sandbox", "--execute")

    assert wrong.code == 1
    assert silent.code == 3
    assert "pass --yes" in silent.err
    assert is_untouched(cluster)
    typed = lastcall("teardown", "sandbox", "--execute", stdin="sandbox\n")
    assert typed.code == 0
    assert typed.out.splitlines()[-1] == "Cluster sandbox can be deleted now."


def test_another_cluster_is_refused(cluster, lastcall, teardown):
    unknown = lastcall("teardown", "sandbox-2", "--execute", "--yes")
    no_stack = teardown("--stack", "typo")
    cluster.eks["endpoint"] = "https://127.0.0.1:1"
    cluster.eks["certificateAuthority"] = {"data": base64.b64encode(b"another").decode()}
    elsewhere = teardown()

    assert unknown.code == 3
    assert no_stack.code == 3
    assert elsewhere.code == 3
    assert "lastcall leaks sandbox-2" in unknown.err
    assert "no stack 'typo'" in no_stack.err
    assert "The kubeconfig points at" in elsewhere.err
    assert is_untouched(cluster)


def test_all_missing_permissions_are_listed(cluster, create, kubeconfig, monkeypatch, teardown):
    create(ACCOUNT)
    monkeypatch.setenv("KUBECONFIG", kubeconfig(token_of(cluster, "caller")))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", FUNCTION_KEY)

    result = teardown("--delete-volumes")

    assert result.code == 3
    for missing in (
        "delete services",
        "delete persistentvolumeclaims",
        "create validatingadmissionpolicies",
        "create configmaps in kube-public",
        "ec2:DescribeVolumes",
        "ec2:DescribeNetworkInterfaces",
        "cloudformation:DescribeStacks",
    ):
        assert missing in result.err
    assert "gateway" not in result.err  # Its CRD is not installed.
    assert is_untouched(cluster)


@pytest.mark.slow
def test_the_shipped_role_is_enough_with_no_stack(
    cluster, estate, create, kubeconfig, monkeypatch, teardown, lastcall
):
    rbac = manifests("teardown-rbac.yaml")
    for manifest in rbac:
        if "subjects" in manifest:
            manifest["subjects"] = [{"kind": "ServiceAccount", **ACCOUNT["metadata"]}]
    create(ACCOUNT, *rbac)
    monkeypatch.setenv("KUBECONFIG", kubeconfig(token_of(cluster, "caller")))
    cluster.stack.delete()
    estate.service("web")
    estate.gateway("edge")
    estate.karpenter.launch("default")
    cluster.apps.deployment("web", annotations={"karpenter.sh/do-not-disrupt": "true"})

    refused = teardown("--delete-volumes")
    first = teardown()
    again = teardown()

    assert "In Kubernetes: delete persistentvolumeclaims. " in refused.err
    assert first.code == 0
    assert again.code == 0
    assert estate.resources.balancers == 0
    assert first.json["warnings"] == []
    assert first.json["not_checked"] == []
    assert "default settings" in first.err
    assert lastcall("teardown", "sandbox", "--abort").code == 0
    assert is_untouched(cluster)


def test_a_marker_of_a_newer_release_is_refused(cluster, teardown, lastcall):
    folder, _, name = MARKER.rpartition("/")
    cluster.admin.request("POST", folder, {"metadata": {"name": name}, "data": {"format": "2"}})

    result = teardown()

    assert result.code == 3
    assert "its format is '2'" in result.err
    assert lastcall("teardown", "sandbox", "--abort").code == 0
    assert is_untouched(cluster)


class WithoutPolicies(ControlPlane):
    """A real API server that, like one before 1.30, does not serve admission policies."""

    def _start(self, name, *flags):
        group = "admissionregistration.k8s.io/v1/validatingadmission"
        off = (
            f"--runtime-config={group}policies=false,{group}policybindings=false",
            "--disable-admission-plugins=ValidatingAdmissionPolicy",
        )
        super()._start(name, *flags, *(off if name == "kube-apiserver" else ()))


@pytest.mark.slow
def test_a_cluster_without_admission_policies_is_refused(
    cluster, rig, tmp_path, monkeypatch, teardown
):
    with ExitStack() as exits:
        old = WithoutPolicies(exits, rig.binaries, tmp_path)
        wait_until(old._is_ready, "the API server")
        cluster.eks["endpoint"] = old.url
        monkeypatch.setenv("KUBECONFIG", str(old.kubeconfig))

        result = teardown()

        assert result.code == 3
        assert "Kubernetes 1.30" in result.err
        assert old.admin.attempt("GET", MARKER) is None
