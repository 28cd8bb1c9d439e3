"""`lastcall package`, and the files that must be of one release."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
import yaml

from lastcall import packaging
from lastcall.version import VERSION
from lastcall_sandbox.artifact import runnable
from lastcall_sandbox.aws.template import source
from tests.support.paths import ROOT


def test_every_part_gives_the_same_version(lastcall):
    role, *_ = yaml.safe_load_all(lastcall("rbac").out)
    assert role["metadata"]["annotations"]["lastcall/version"] == VERSION
    assert source()["Outputs"]["Version"]["Value"] == VERSION
    assert f'"{VERSION}"' in (ROOT / "infra/terraform/outputs.tf").read_text()
    assert lastcall("--version").out == f"lastcall {VERSION}\n"


def test_the_package_keeps_the_data_of_each_service_that_the_function_may_call(make_cluster):
    role = make_cluster(outcome_topic_arn="arn:aws:sns:eu-west-1:123456789012:t").stack.role
    actions = [statement["Action"] for statement in role.statements]
    allowed = set(re.findall(r"'([a-z0-9]+):[A-Z]\w+'", str(actions)))
    assert (allowed - {"logs", "elasticloadbalancing"}) | {"elb", "elbv2", "sts"} == set(
        packaging.SERVICES
    )


def test_a_file_that_cannot_be_written_is_one_line(lastcall, tmp_path):
    result = lastcall("package", "--output", str(tmp_path / "missing/lastcall.zip"))
    assert result.code == 3
    assert "cannot be written: No such file" in result.err


@pytest.mark.artifact
@pytest.mark.timeout(900)
def test_two_builds_give_the_same_small_zip_and_doctor_runs_in_it(make_cluster, lastcall, tmp_path):
    def build(name, **variables):
        command = [sys.executable, "-m", "lastcall_cli", "package", "--output", tmp_path / name]
        variables["PYTHON"] = str(runnable(tmp_path).python)
        subprocess.run(command, env=os.environ | variables, check=True)
        return (tmp_path / name).read_bytes()

    first = build("first.zip")
    second = build("second.zip", PATH=os.defpath, TZ="Asia/Tokyo")
    zipfile.ZipFile(tmp_path / "first.zip").extractall(tmp_path / "code")
    runnable(tmp_path / "code").deploy(make_cluster(fast=False))
    report = lastcall("doctor", "-o", "json")

    assert first == second
    assert len(first) < 30e6
    assert report.code == 0
    assert report.json["version"] == VERSION
