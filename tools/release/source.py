"""Exports the files that a tag stands for, and checks that they agree with the tag."""

import io
import re
import runpy
import subprocess
import tarfile
from pathlib import Path

from lastcall.packaging import BuildError


def export_head(checkout: Path, tag: str, folder: Path) -> None:
    """Writes the files of HEAD, so that nothing uncommitted gets into a release."""
    if not re.fullmatch(r"v[0-9]+\.[0-9]+\.[0-9]+", tag):
        raise BuildError(f"The tag must be v and a version, such as v1.2.0, and not {tag!r}.")
    exists = run(["git", "tag", "--list", tag], checkout)
    if exists and not run(["git", "tag", "--list", tag, "--points-at", "HEAD"], checkout):
        raise BuildError(f"Tag {tag} is on another commit. Check it out first.")
    with tarfile.open(fileobj=io.BytesIO(run(["git", "archive", "HEAD"], checkout))) as files:
        files.extractall(folder, filter="data")


def notes_for(tag: str, source: Path) -> str:
    """Returns the changelog's top entry. Raises if it or version.py is of another version."""
    version = tag.removeprefix("v")
    version_in_code = runpy.run_path(str(source / "handler/lastcall/version.py"))["VERSION"]
    if version_in_code != version:
        raise BuildError(
            f"The tag is {tag}, but handler/lastcall/version.py has {version_in_code}."
        )
    entries = re.split(r"(?m)^## ", (source / "CHANGELOG.md").read_text(encoding="utf-8"))
    heading, _, notes = "".join(entries[1:2]).partition("\n")
    if heading.split()[:1] != [version]:
        raise BuildError(f"The tag is {tag}, but the top entry of CHANGELOG.md is {heading!r}.")
    return notes.strip()


def run(command: list[str], folder: Path) -> bytes:
    """Runs a command and returns its output. Raises BuildError if the command fails."""
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()
        raise BuildError(f"{' '.join(command[:3])} failed: {stderr}")
    return done.stdout
