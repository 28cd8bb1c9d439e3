"""Reads the files, folders and standard input that were named."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from lastcall.errors import LastcallError
from lastcall_cli.check.inventory import STDIN

MOST_BYTES = 64 * 2**20  # Of all files together.
_ENDINGS = (".yaml", ".yml", ".json")


def read_sources(names: Iterable[str]) -> list[tuple[str, bytes]]:
    """Each file's name and content. All are read first, so that too much is refused at once."""
    found: dict[str, tuple[str, bytes]] = {}
    left = MOST_BYTES
    try:
        for name in (file for given in names for file in _files(given)):
            if (same := name if name == "-" else os.path.abspath(name)) in found:  # noqa: PTH100
                continue
            shown, data = found[same] = _read(name, left + 1)
            if (left := left - len(data)) < 0:
                limit = f"{MOST_BYTES // 2**20} MiB, which is the limit"
                raise LastcallError(f"With {shown}, the input is over {limit}. Check it in parts.")
    except OSError as error:
        cause = error.strerror or error
        raise LastcallError(f"{error.filename or STDIN} cannot be read: {cause}.") from error
    return list(found.values())


def _read(name: str, most: int) -> tuple[str, bytes]:
    if name == "-":
        stdin: BinaryIO = sys.stdin.buffer
        return STDIN, stdin.read(most)
    with Path(name).open("rb") as file:
        return name, file.read(most)


def _files(name: str) -> Iterator[str]:
    """The file itself, or the manifests at any depth of a folder, but for hidden ones."""
    if name == "-" or not Path(name).is_dir():
        yield name
        return
    walked = set()  # A link can lead back up.
    for folder, folders, files in os.walk(name, onerror=_raise, followlinks=True):
        walked.add(Path(folder).resolve())
        folders[:] = sorted(
            below
            for below in folders
            if not below.startswith(".") and Path(folder, below).resolve() not in walked
        )
        for file in sorted(files):
            if file.lower().endswith(_ENDINGS) and not file.startswith("."):
                yield str(Path(folder, file))


def _raise(error: OSError) -> None:
    raise error
