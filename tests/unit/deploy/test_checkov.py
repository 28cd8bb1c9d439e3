"""checkov finds nothing, but for what has its reason beside the resource."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.artifact

CHECKOV = "uvx", "--quiet", "checkov==3.4.5", "--skip-download", "--quiet", "--output", "json"


def test_neither_kind_of_gate_has_a_finding_in_the_stack_or_in_the_module(tmp_path):
    """checkov passes over the resources that a default leaves out, so each gate is turned on."""
    template = (ROOT / "template.yaml").read_text()
    for gate in ("true", "private"):
        # The example workload is there to be replaced, and is no part of lastcall.
        ignored = shutil.ignore_patterns("teardown-example.yaml", ".terraform")
        infra = shutil.copytree(ROOT / "infra", tmp_path / gate, ignore=ignored)
        example = infra / "terraform/example/main.tf"
        example.write_text(example.read_text().replace('"private"', f'"{gate}"'))
        turned_on = re.sub(r"(  Gate:\n.*\n +Default:) 'false'", rf"\1 '{gate}'", template)
        assert turned_on != template
        (infra / "template.yaml").write_text(turned_on)

    kinds = ["cloudformation", "kubernetes", "terraform"]
    done = subprocess.run(
        [*CHECKOV, "--directory", tmp_path, "--framework", *kinds], capture_output=True, text=True
    )

    reports = json.loads(done.stdout)
    failed = [check for report in reports for check in report["results"]["failed_checks"]]
    assert sorted(report["check_type"] for report in reports) == kinds
    assert {report["summary"]["parsing_errors"] for report in reports} == {0}
    assert sorted({(check["check_id"], check["resource"]) for check in failed}) == []
