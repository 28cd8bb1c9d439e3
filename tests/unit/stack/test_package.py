"""`lastcall package`, and the files that must be of one release."""

import os
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from lastcall import packaging
from lastcall_sandbox.artifact import runnable
from tests.support.paths import ROOT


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
