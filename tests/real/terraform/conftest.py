"""Fixtures for the tests that run real Terraform and Helm."""

import pytest

from lastcall_sandbox.binaries import conda_bin
from tests.real.terraform.workspace import PACKAGES, Workspace


@pytest.fixture
def workspace(rig, tmp_path):
    return Workspace(tmp_path, conda_bin("tools-2", PACKAGES))


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(fast=False)
