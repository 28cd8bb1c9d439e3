import socket
import ssl
import threading
import time
from contextlib import contextmanager

import pytest
import urllib3

from lastcall.aws.session import Aws
from lastcall.probes.in_function import answer
from lastcall.settings import load_settings
from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.timing import wait_until
from tests.support.doctor import probed_actions
from tests.support.doctor_reports import Report
from tests.support.old_ca import OldCa

BLOCKED = {"access-entry": "unknown", "rbac": "unknown"}


@pytest.fixture
def deployed(make_cluster):
    return make_cluster(fast=False)


@contextmanager
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


def in_function(cluster, seconds=30, aws=None):
    """Runs the function's access checks in this process, and returns each check's findings."""
    settings = load_settings(cluster.stack.variables)
    reply = answer(aws or cluster.cloud.as_function, settings, {}, seconds)
    return {check["name"]: check["findings"] for check in reply["results"]}


def test_a_healthy_cluster_has_no_finding_and_is_not_changed(deployed, lastcall):
    web = deployed.apps.deployment("web", 2)
    deployed.apps.budget(web, 1)
    pool = deployed.add_balancer("web", "classic", port=deployed.apps.service(web, local=True))
    deployed.groups.terminate(deployed.add_node())
    held = list(deployed.groups.instances.values())[-1]

    def state():
        queue = deployed.cloud.client("sqs").get_queue_attributes(
            QueueUrl=deployed.stack.queue_url, AttributeNames=["ApproximateNumberOfMessages"]
        )
        table = deployed.cloud.client("dynamodb").scan(TableName="lastcall-Journal")
        nodes = deployed.admin.items("/api/v1/nodes")
        return queue["Attributes"], table["Items"], nodes, repr(held.actions)

    before = state()
    report = Report(lastcall)

    assert report.code == 0
    assert {check["status"] for check in report.checks.values()} == {"ok"}
    assert {call.action for call in deployed.interceptor.by_function()} == probed_actions(deployed)
    assert "logs:PutLogEvents" in report.checks["iam"]["notes"][0]
    assert state() == before
    assert not any(target.leaving for target in pool.listed())


@contextmanager
def access_entry(cluster, groups):
    """Puts the function's role in these Kubernetes groups, or with None in none.

    It waits for the next second, because tokens of the same second are equal, and the API server
    remembers whose they are.
    """
    authenticator = cluster.rig.control_plane.authenticator
    before = authenticator.groups
    authenticator.groups = groups
    time.sleep(1 - time.time() % 1)
    try:
        yield
    finally:
        authenticator.groups = before
        time.sleep(1 - time.time() % 1)


@pytest.mark.slow
def test_a_role_that_the_cluster_rejects_is_named_with_its_fix(deployed, lastcall):
    role = deployed.stack.template.values["Role.Arn"]
    with access_entry(deployed, None):
        report = Report(lastcall)
        local = Report(lastcall, "--local")
        deployed.eks["accessConfig"] = {"authenticationMode": "CONFIG_MAP"}
        without_entries = Report(lastcall)

    assert report.code == 1
    assert report.trouble == {"access-entry": "error", "rbac": "unknown"}
    fix = f"create-access-entry --cluster-name sandbox --principal-arn {role}"
    assert fix in report.about("access-entry", role)
    assert "AwsAuthEntry" in without_entries.about("access-entry")
    assert local.code == 0
    assert local.checks["function"]["status"] == "skipped"


def test_an_access_entry_with_the_wrong_group(cluster):
    with access_entry(cluster, ["last-call"]):
        (finding,) = in_function(cluster)["access-entry"]

    assert "update-access-entry" in finding["fix"]


def test_each_missing_verb_is_named(cluster):
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall"
    rules = cluster.admin.request("GET", path)["rules"]
    fewer = [
        rule | {"verbs": ["get", "list"]} if rule["resources"] == ["nodes"] else rule
        for rule in rules
        if rule["resources"] != ["pods/eviction"]
    ]
    cluster.admin.request("PATCH", path, {"rules": fewer})
    try:
        wait_until(lambda: in_function(cluster)["rbac"], "the change to apply", 10)
        (finding,) = in_function(cluster)["rbac"]
    finally:
        cluster.admin.request("PATCH", path, {"rules": rules})
        wait_until(lambda: not in_function(cluster)["rbac"], "the rules to be back", 10)

    assert finding["problem"].endswith(" patch nodes, create pods/eviction.")
    assert "infra/rbac.yaml" in finding["fix"]


@pytest.mark.slow
def test_a_private_endpoint_is_named_instead_of_timing_out(deployed, lastcall):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"https://127.0.0.1:{silent.getsockname()[1]}"
        deployed.eks |= {
            "endpoint": endpoint,
            "resourcesVpcConfig": {"endpointPublicAccess": False},
        }

        report = Report(lastcall)

    assert report.trouble == {"endpoint": "error", **BLOCKED}
    assert "The endpoint is private. Deploy with SubnetIds" in report.about("endpoint", endpoint)


def test_an_endpoint_that_admits_only_some_addresses(cluster):
    network = {"endpointPublicAccess": True, "publicAccessCidrs": ["203.0.113.0/24"]}
    with closed_port() as address:
        cluster.eks |= {"endpoint": f"https://{address}", "resourcesVpcConfig": network}

        assert "only 203.0.113.0/24" in in_function(cluster)["endpoint"][0]["problem"]


@pytest.fixture
def strict_by_default(monkeypatch):
    """Verifies certificates strictly, as Lambda's Python 3.13 does by default."""
    create = ssl.create_default_context

    def strict(*args, **kwargs):
        context = create(*args, **kwargs)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


@pytest.mark.usefixtures("strict_by_default")
def test_a_ca_without_key_identifiers_is_trusted_but_still_checked(cluster, tmp_path):
    ca = OldCa()
    with ca.server(tmp_path) as url:
        strict = urllib3.PoolManager(ssl_context=ssl.create_default_context(cadata=ca.pem.decode()))
        with pytest.raises(urllib3.exceptions.SSLError, match="Missing Authority Key Identifier"):
            strict.request("GET", url, retries=False)

        cluster.eks |= ca.described(url)
        trusted = in_function(cluster)
        cluster.eks |= OldCa().described(url)
        (wrong_chain,) = in_function(cluster)["endpoint"]
    with ca.server(tmp_path, certified_for="127.0.0.2") as url:
        cluster.eks |= ca.described(url)
        (wrong_name,) = in_function(cluster)["endpoint"]

    assert trusted["endpoint"] == []
    assert "401" in trusted["access-entry"][0]["problem"]
    assert "CERTIFICATE_VERIFY_FAILED" in wrong_chain["problem"]
    assert "mismatch" in wrong_name["problem"]
    assert "inspects TLS" in wrong_chain["fix"]
    assert "inspects TLS" in wrong_name["fix"]


def test_each_denied_action_is_found(cluster):
    cluster.add_balancer("old", "classic")
    # Other probes need these two, to find something to try themselves on.
    listing = {
        "autoscaling:DescribeAutoScalingGroups",
        "elasticloadbalancing:DescribeLoadBalancers",
    }

    for denied in (probed_actions(cluster) - listing, listing):
        cluster.interceptor.faults[:] = [Fault(action, "deny") for action in denied]
        findings = in_function(cluster)["iam"]

        assert {
            finding["subject"] for finding in findings if finding["severity"] == "error"
        } == denied
    not_checked = [finding for finding in findings if finding["severity"] == "unknown"]
    assert "CompleteLifecycleAction" in str(not_checked)


def test_a_denial_on_managed_groups_alone_is_found(cluster):
    cluster.add_managed_group("eks")
    cluster.interceptor.faults.append(
        Fault("*:Complete*", "deny", when=lambda call: call.params["AutoScalingGroupName"] == "eks")
    )

    (finding,) = in_function(cluster)["iam"]

    assert finding["subject"] == "autoscaling:CompleteLifecycleAction"


@pytest.mark.slow
def test_a_throttled_probe_has_not_passed(deployed, lastcall):
    deployed.interceptor.faults.append(Fault("*:DeregisterTargets", "throttle"))

    result = lastcall("doctor")

    assert result.code == 3
    assert "iam             not checked" in result.out
    assert result.out.splitlines()[-2].endswith("1 check could not be completed.")


def test_a_function_with_no_way_to_aws_is_told_so(cluster):
    with closed_port() as address:
        cut_off = Aws(cluster.cloud.as_function.session, f"http://{address}")

        found = in_function(cluster, aws=cut_off)

    assert any("VPC endpoint for dynamodb" in finding["fix"] for finding in found["iam"])
    assert found["endpoint"][0]["severity"] == "unknown"


def test_calls_that_hang_are_given_up_before_the_function_is(cluster):
    released = threading.Event()
    cluster.interceptor.faults.append(Fault("*", "deny", when=lambda call: released.wait(30)))
    try:
        found = in_function(cluster, seconds=5.2)
    finally:
        released.set()
        for thread in threading.enumerate():
            if thread.name.startswith("doctor"):
                thread.join()

    assert all(found.values())
    assert {finding["severity"] for findings in found.values() for finding in findings} == {
        "unknown"
    }


@pytest.mark.slow
def test_a_function_that_crashes_leaves_access_unchecked(deployed, lastcall):
    deployed.function.variables = {"LASTCALL_MAX_HOLD": "soon"}

    report = Report(lastcall)

    assert report.trouble == {
        "function": "error",
        "endpoint": "unknown",
        "iam": "unknown",
        **BLOCKED,
    }
    assert "LASTCALL_MAX_HOLD" in report.about("function")


def test_a_function_that_gives_no_report_has_not_passed(cluster, lastcall):
    report = Report(lastcall)  # The fast sandbox's function knows only passes.

    assert report.code == 3
    assert report.trouble["iam"] == "unknown"
    assert "same release" in report.about("function")
