import json
from contextlib import ExitStack

import pytest

from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.timing import wait_until


@pytest.fixture
def cluster(make_cluster):
    """In real time, because the command keeps real time."""
    return make_cluster(fast=False)


@pytest.fixture
def estate(cluster):
    with estate_of(cluster) as made:
        yield made


@pytest.fixture
def teardown(lastcall):
    def execute(*flags):
        return lastcall("teardown", "sandbox", "--execute", "--yes", "-o", "json", *flags)

    return execute


@pytest.fixture
def create(rig):
    """Creates objects that no sandbox clears away, and deletes them after the test."""
    admin = rig.control_plane.admin

    def remove(path):
        admin.attempt("DELETE", path)
        wait_until(lambda: admin.attempt("GET", path) is None, f"{path} to go")

    with ExitStack() as exits:

        def make(*manifests):
            for manifest in manifests:
                admin.create(manifest)
                exits.callback(remove, path_of(manifest))

        yield make


@pytest.fixture
def kubeconfig(rig, tmp_path):
    """Writes a kubeconfig with another token."""

    def write(token):
        config = json.loads(rig.control_plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        file = tmp_path / "kubeconfig"
        file.write_text(json.dumps(config))
        return str(file)

    return write
