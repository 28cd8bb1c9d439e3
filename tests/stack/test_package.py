"""`lastcall package`, and the files that must be of one release."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from lastcall import packaging
from lastcall.version import VERSION
from lastcall_sandbox.artifact import runnable
from lastcall_sandbox.aws.template import source

ROOT = Path(__file__).parents[2]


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


@pytest.mark.artifact
def test_lambdas_python_is_found_past_a_shim_or_not_at_all(tmp_path, monkeypatch):
    real = runnable(tmp_path).python
    (tmp_path / "python3.13").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "python3.13").chmod(0o755)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "none"))

    def found(python, *folders):
        monkeypatch.setenv("PYTHON", str(python))
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
        path = packaging.find_lambda_python(find_uv_bin())
        return path and Path(path).resolve()

    assert found(real, tmp_path) == real.resolve()
    assert found(tmp_path / "python3.13", tmp_path, real.parent) == real.resolve()
    assert found(tmp_path / "python3.13", tmp_path) is None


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


@pytest.mark.artifact
def test_sams_makefile_needs_no_python_313(tmp_path):
    for name in ("python3", "python3.13"):
        (tmp_path / name).write_text("#!/bin/sh\nexit 127\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "ARTIFACTS_DIR": str(tmp_path / "out")}

    subprocess.run(
        ["make", "build-Function"], cwd=ROOT / "handler", env=os.environ | variables, check=True
    )

    assert (tmp_path / "out/lastcall/app.py").exists()
    assert (tmp_path / "out/botocore/data/sqs").exists()
