"""Gets the code and the RBAC of earlier releases from git."""

import io
import subprocess
import tarfile
import time
from contextlib import contextmanager

import pytest
import yaml

from tests.support.paths import ROOT

ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall"
BINDING = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/lastcall"
RELEASES = ("02a7f15", "9cbf804", "e13bd8e")


def unpack(release, folder):
    """Writes the release's handler/, infra/ and template into the folder, and returns handler/."""
    archive = subprocess.run(
        ["git", "archive", release, "handler", "infra", "template.yaml"],
        cwd=ROOT,
        capture_output=True,
    )
    if archive.returncode:
        pytest.fail(f"This copy has no commit {release}. Run `git fetch --unshallow`.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "handler"


@contextmanager
def rbac_of(cluster, release):
    """Gives lastcall the ClusterRole of an earlier release for the length of the block."""
    command = ["git", "show", f"{release}:infra/rbac.yaml"]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    rules = cluster.admin.request("GET", ROLE)["rules"]
    cluster.admin.request("PATCH", ROLE, {"rules": next(yaml.safe_load_all(shown.stdout))["rules"]})
    try:
        yield
    finally:
        cluster.admin.request("PATCH", ROLE, {"rules": rules})


@contextmanager
def without_the_policy(cluster):
    """Turns lastcall's admission policy off, as before this release's RBAC was applied.

    The API server takes up to a second to notice a changed policy.
    """

    def enforce(actions):
        cluster.admin.request("PATCH", BINDING, {"spec": {"validationActions": actions}})
        time.sleep(1.5)

    enforce(["Audit"])
    try:
        yield
    finally:
        enforce(["Deny"])
