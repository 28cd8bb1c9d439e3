"""Reads what the command line names: manifests from files, folders or a pipe, and waivers."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from lastcall.drain.model.words import DisruptionKind
from lastcall.errors import LastcallError
from lastcall_cli.check.costs import NO_PROBE, STATE_LOST
from lastcall_cli.check.inventory import STDIN
from lastcall_cli.check.manifests.documents import BrokenError, Document, Parser
from lastcall_cli.check.report import Status, Waiver

MOST_BYTES = 64 * 2**20  # Of all files together.
_ENDINGS = (".yaml", ".yml", ".json")
_KINDS_OF_GAP = (*DisruptionKind, STATE_LOST, NO_PROBE, Status.NOT_CHECKED)
_WAIVER_FORM = "each waiver in the list needs `object` and `reason`, and may have a list of `gaps`"


def read_files(names: Iterable[str]) -> list[tuple[str, bytes]]:
    """The name and content of each file, once, with `-` for standard input.

    All files are read before any is parsed, so that too large an input is refused at once.
    """
    contents: dict[str, tuple[str, bytes]] = {}  # By absolute path.
    room = MOST_BYTES
    try:
        for name in chain(*map(_expand, names)):
            if (absolute := os.path.abspath(name)) in contents:  # noqa: PTH100
                continue
            if name == "-":
                name = STDIN
                data = sys.stdin.buffer.read(room + 1)
            else:
                with Path(name).open("rb") as file:
                    data = file.read(room + 1)
            contents[absolute] = name, data
            room -= len(data)
            if room < 0:
                raise LastcallError(
                    f"With {name}, the input is over {MOST_BYTES // 2**20} MiB, which is the "
                    "limit. Check the manifests in parts."
                )
    except OSError as error:
        cause = error.strerror or error
        raise LastcallError(f"{error.filename or STDIN} cannot be read: {cause}.") from error
    return list(contents.values())


def _expand(name: str) -> Iterator[str]:
    """A file's own name, or the names of the manifests at any depth of a folder.

    Hidden files and folders are left out.
    """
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


def read_waivers(name: str) -> list[Waiver]:
    """The waivers in the file that `--waivers` names. A mistake is raised with its line."""
    waivers: list[Waiver] = []
    for file, data in read_files([name]):
        for error in Parser().read(file, data, lambda parsed: waivers.extend(_waivers_in(parsed))):
            raise LastcallError(f"{error}.")
    return waivers


def _waivers_in(document: Document) -> Iterator[Waiver]:
    if not isinstance(document.content, list | None):
        raise BrokenError(document.location(), _WAIVER_FORM)
    for place, entry in enumerate(document.content or ()):
        location = document.location(place)
        match isinstance(entry, dict) and {"gaps": [], **entry}:
            case {"object": str(subject), "reason": str(reason), "gaps": [*kinds], **rest} if (
                reason.strip() and not rest
            ):
                if any(kind not in _KINDS_OF_GAP for kind in kinds):
                    problem = f"each of `gaps` must be one of {', '.join(_KINDS_OF_GAP)}"
                    raise BrokenError(location, problem)
                yield Waiver(" ".join(subject.split()), reason.strip(), kinds)
            case _:
                raise BrokenError(location, _WAIVER_FORM)
