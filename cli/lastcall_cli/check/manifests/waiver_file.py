"""Reads the file that `--waivers` names."""

from lastcall.drain.model.words import DisruptionKind
from lastcall.errors import LastcallError
from lastcall_cli.check.costs import NO_PROBE, STATE_LOST
from lastcall_cli.check.manifests.documents import BrokenError, Document, Parser
from lastcall_cli.check.manifests.sources import read_sources
from lastcall_cli.check.waivers import NOT_CHECKED, Waiver

_KINDS = (*map(str, DisruptionKind), STATE_LOST, NO_PROBE, NOT_CHECKED)
_FORM = "each waiver in the list needs `object` and `reason`, and may have a list of `gaps`"


def read_waivers(name: str) -> list[Waiver]:
    found: list[Waiver] = []
    for file, data in read_sources([name]):
        for error in Parser().read(data, lambda document: found.extend(_waivers_in(document))):
            raise LastcallError(f"{file}:{error.line}: {error}.")
    return found


def _waivers_in(document: Document) -> list[Waiver]:
    if not isinstance(document.content, list | None):
        raise BrokenError(document.line_of(), _FORM)
    found = []
    for place, entry in enumerate(document.content or ()):
        line = document.line_of([place])
        match entry:
            case {"object": str(subject), "reason": str(reason), **rest} if reason.strip():
                kinds = rest.pop("gaps", [])
                if rest or not isinstance(kinds, list):
                    raise BrokenError(line, _FORM)
                if any(kind not in _KINDS for kind in kinds):
                    raise BrokenError(line, f"each of `gaps` must be one of {', '.join(_KINDS)}")
                found.append(Waiver(" ".join(subject.split()), reason.strip(), kinds))
            case _:
                raise BrokenError(line, _FORM)
    return found
