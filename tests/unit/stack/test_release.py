"""`python -m tools.release`."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from lastcall.packaging import BuildError
from lastcall.version import VERSION
from lastcall_sandbox.artifact import runnable
from tests.support.paths import ROOT
from tools.release.assets import build_assets, prebuilt
from tools.release.source import export_head, notes_for


def write_source(folder, coded, changelog):
    (folder / "handler/lastcall").mkdir(parents=True)
    (folder / "handler/lastcall/version.py").write_text(f'VERSION = "{coded}"')
    (folder / "CHANGELOG.md").write_text(f"# Changelog\n\n{changelog}")


def test_the_version_and_the_changelog_agree():
    assert notes_for(f"v{VERSION}", ROOT)


def test_the_notes_are_the_top_entry(tmp_path):
    write_source(tmp_path, "1.2.0", "## 1.2.0\n\n- New.\n\n### Steps\n\n## 1.1.0\n\n- Old.\n")
    assert notes_for("v1.2.0", tmp_path) == "- New.\n\n### Steps"


@pytest.mark.parametrize(
    ("coded", "changelog", "refusal"),
    [
        ("1.1.0", "## 1.2.0\n", "version.py has 1.1.0"),
        ("1.2.0", "## Unreleased\n\n## 1.2.0\n", "CHANGELOG.md is 'Unreleased'"),
        ("1.2.0", "## 1.2.01\n", "CHANGELOG.md is '1.2.01'"),
        ("1.2.0", "", "CHANGELOG.md is ''"),
    ],
)
def test_a_tag_that_disagrees_is_refused(tmp_path, coded, changelog, refusal):
    write_source(tmp_path, coded, changelog)
    with pytest.raises(BuildError, match=refusal):
        notes_for("v1.2.0", tmp_path)


def test_only_what_is_committed_under_the_tag_is_released(tmp_path):
    def git(*arguments):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *who, *arguments], cwd=checkout, env=alone, check=True)

    checkout = tmp_path / "checkout"
    exported = tmp_path / "exported"
    write_source(checkout, "1.2.0", "## 1.2.0\n- Committed.")
    for command in ("init -q", "add .", "commit -qm First", "tag v1.2.0"):
        git(*command.split())
    (checkout / "CHANGELOG.md").write_text("## 1.2.0\n- Not committed.")

    export_head(checkout, "v1.2.0", exported)
    git("commit", "-qam", "Second")

    assert notes_for("v1.2.0", exported) == "- Committed."
    for tag, refusal in ("v1.2.0", "on another commit"), ("1.2.0", "must be v and a version"):
        with pytest.raises(BuildError, match=refusal):
            export_head(checkout, tag, exported)
    with pytest.raises(BuildError, match="is not empty"):
        build_assets(exported, "1.2.0", checkout)


def test_the_released_template_needs_no_checkout_and_differs_in_nothing_else():
    template = (ROOT / "template.yaml").read_text()

    released = prebuilt(template, "function.zip")

    assert released.count("CodeUri: function.zip") == 2
    assert template.count("Serverless::Function") == 2
    assert "handler/" not in released
    lost = {
        line.split(":")[0].strip() for line in {*template.split("\n")} - {*released.split("\n")}
    }
    assert lost <= {"Metadata", "BuildMethod", "CodeUri"}


@pytest.mark.artifact
@pytest.mark.timeout(900)
def test_a_release_has_every_file_that_the_manual_names(tmp_path):
    tag = f"v{VERSION}"
    variables = {"PYTHON": str(runnable(tmp_path).python)}
    clone = tmp_path / "clone"
    output = tmp_path / "release"
    subprocess.run(["git", "clone", "--quiet", "--no-tags", ROOT, clone], check=True)
    command = [sys.executable, "-m", "tools.release", tag, "--output", output]

    subprocess.run(command, cwd=clone, env=os.environ | variables, check=True)

    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=output, check=True)
    names = [file.name for file in output.iterdir()]
    manual = (ROOT / "docs/install.md").read_text()
    assert len(names) == 6
    sbom = json.loads((output / f"lastcall-function-{VERSION}.cdx.json").read_text())
    listed = {f"{part['name']}=={part['version']}" for part in sbom["components"]}
    pinned = (ROOT / "handler/requirements.txt").read_text().split()
    assert {pin for pin in pinned if pin.startswith(("boto3=", "kubernetes=", "urllib3="))} < listed
    assert not any(name.startswith("aiohttp") for name in listed)  # The zip leaves it out.
    assert [name for name in names if f"`{name.replace(VERSION, 'VERSION')}`" not in manual] == []
    manifest = (clone / "infra/gate.yaml").read_bytes()
    for archive, name in (
        (f"lastcall-terraform-{VERSION}.zip", "gate.yaml"),
        (f"lastcall-{VERSION}-py3-none-any.whl", "lastcall_cli/data/gate.yaml"),
    ):
        assert zipfile.ZipFile(output / archive).read(name) == manifest
