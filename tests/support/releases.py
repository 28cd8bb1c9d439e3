"""The code of earlier releases."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASES = ("02a7f15", "9cbf804")


def unpack(release, folder):
    """Writes the release's handler/ and infra/ into the folder, and returns the first."""
    archive = subprocess.run(
        ["git", "archive", release, "handler", "infra"], cwd=CHECKOUT, capture_output=True
    )
    if archive.returncode:
        pytest.fail(f"This copy has no commit {release}. Run `git fetch --unshallow`.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "handler"
