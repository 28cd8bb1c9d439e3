import re

import boto3
import yaml

from lastcall.aws.iam_probes import Prober
from lastcall.aws.session import Aws
from lastcall.kube.access_reviews import Permission
from lastcall.probes.cluster_access import PERMISSIONS
from lastcall.settings import NO_STACK, Settings
from lastcall_cli.commands.doctor.run import CHECKS
from tests.support.paths import ROOT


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


def test_probes_are_prepared_in_a_region_that_botocore_does_not_know():
    aws = Aws(boto3.Session("test", "test", region_name="zz-north-1"))
    settings = Settings.model_validate({"cluster_name": "prod", **NO_STACK})

    assert "elasticloadbalancing:DescribeTargetHealth" in Prober(aws, settings).probes()


def test_the_page_lists_every_check():
    page = (ROOT / "docs/doctor.md").read_text().partition("## Doctor")[2]

    assert tuple(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == CHECKS
