import subprocess

import pytest

from lastcall_sandbox.artifact import build_artifact
from tests.support.paths import ROOT
from tests.support.shop import Shop

pytestmark = [pytest.mark.artifact, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return build_artifact(ROOT, tmp_path_factory.mktemp("artifact"))


def test_the_built_package_completes_a_drain_under_lambdas_runtime_client(artifact, make_cluster):
    cluster = make_cluster(fast=False)
    artifact.deploy(cluster)
    shop = Shop(cluster, shutdown="1s", delay="2s")
    cluster.start_trigger()

    cluster.groups.terminate(cluster.leaving)

    shop.assert_drained_safely()
    assert cluster.trigger.crashes == []


def test_every_import_comes_from_the_package_and_needs_no_compiling(artifact):
    code = "import lastcall.app, kubernetes.client.api_client"
    trace = subprocess.run(
        [*artifact.command, "-v", "-c", code],
        cwd=artifact.package,
        env={},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    loaded = [line for line in trace.splitlines() if line.startswith("# code object from")]
    ours = [line for line in loaded if str(artifact.python.parents[1]) not in line]

    assert len(ours) > 200
    assert [line for line in ours if str(artifact.package) not in line or ".pyc" not in line] == []


def test_the_package_runs_on_both_architectures_and_holds_no_tooling(artifact):
    extensions = " ".join(file.name for file in artifact.package.glob("pydantic_core/*.so"))
    assert "aarch64" in extensions
    assert "x86_64" in extensions
    for name in ("lastcall_sandbox", "lastcall_cli", "moto", "typer", "rich"):
        assert not (artifact.package / name).exists()


def test_the_package_holds_every_module_under_handler(artifact):
    def modules(folder):
        return {file.relative_to(folder) for file in (folder / "lastcall").rglob("*.py")}

    assert modules(artifact.package) == modules(ROOT / "handler")
