import re
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
import yaml

from lastcall.aws.iam_probes import Prober, actions_without_probe
from lastcall.aws.session import Aws
from lastcall.kube.access_reviews import Permission
from lastcall.probes.cluster_access import PERMISSIONS
from lastcall.settings import NO_STACK, Settings, load_settings
from lastcall_cli.commands.doctor.run import CHECKS
from tests.doctor.support import probed_actions

ROOT = Path(__file__).parents[2]


def test_doctor_checks_exactly_the_verbs_of_the_rbac_file():
    granted = {
        Permission(
            verb, f"{resource}.{group}".rstrip("."), role["metadata"].get("namespace", ""), name
        )
        for role in yaml.safe_load_all((ROOT / "infra/rbac.yaml").read_text())
        for rule in role.get("rules", [])
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [""])
    }

    of_the_last_release = Permission("list", "securitygrouppolicies.vpcresources.k8s.aws")
    assert {*PERMISSIONS, of_the_last_release} == granted


@pytest.mark.parametrize("settings", [{}, {"watch_only": "true"}])
def test_doctor_checks_exactly_the_actions_of_the_role(make_cluster, settings):
    cluster = make_cluster(**settings)
    untested = actions_without_probe(load_settings(cluster.stack.variables))

    assert probed_actions(cluster) | set(untested) == cluster.stack.role.granted


def test_probes_are_prepared_in_a_region_that_botocore_does_not_know():
    aws = Aws(boto3.Session("test", "test", region_name="zz-north-1"))
    settings = Settings.model_validate({"cluster_name": "prod", **NO_STACK})

    assert "elasticloadbalancing:DescribeTargetHealth" in Prober(aws, settings).probes()


def test_the_page_lists_every_check():
    page = (ROOT / "docs/doctor.md").read_text().partition("## Doctor")[2]

    assert tuple(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == CHECKS


@pytest.mark.slow
def test_a_tick_does_not_import_doctor(cluster):
    script = (
        "import sys; from lastcall.app import handler; "
        "handler({'source': 'aws.events', 'detail-type': 'Scheduled Event', 'detail': {}}); "
        "print([name for name in sys.modules if name.startswith('lastcall') and 'probes' in name])"
    )
    env = cluster.rig.variables() | cluster.stack.variables
    cluster.interceptor.calls.clear()

    ran = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=True)

    assert "autoscaling:DescribeAutoScalingGroups" in {
        call.action for call in cluster.interceptor.calls
    }
    assert ran.stdout.splitlines()[-1] == b"[]"
