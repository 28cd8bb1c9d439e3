"""Waivers, which keep a known gap from failing a check. A drain takes no notice of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

ANNOTATION = "lastcall/waive"
NOT_CHECKED = "not-checked"  # It can be waived as if it were a kind of gap.


@dataclass(frozen=True)
class Waiver:
    subject: str  # As the report names it. * stands for any text.
    reason: str
    kinds: Sequence[str] = ()  # Empty: all.

    def covers(self, subject: str, kind: str) -> bool:
        return (not self.kinds or kind in self.kinds) and fnmatchcase(subject, self.subject)


def on_object(annotations: Mapping[str, str]) -> list[Waiver]:
    """Those that an object's own annotations give. One without a reason does not count."""
    return [
        Waiver("*", reason.strip(), [kind] if (kind := key[len(ANNOTATION) + 1 :]) else [])
        for key, reason in annotations.items()
        if (key == ANNOTATION or key.startswith(f"{ANNOTATION}-")) and reason.strip()
    ]


class Waivers:
    def __init__(self, of_file: Sequence[Waiver], of_objects: Mapping[str, list[Waiver]]) -> None:
        self._of_file = of_file
        self._of_objects = of_objects
        self.unused = list(of_file)

    def reason_for(self, subject: str, kind: str) -> str:
        """Why this kind of gap is waived for the subject. Empty if it is not."""
        candidates = (*self._of_objects.get(subject, ()), *self._of_file)
        found = [waiver for waiver in candidates if waiver.covers(subject, kind)]
        if found:
            self.unused = [waiver for waiver in self.unused if waiver not in found]
        return found[0].reason if found else ""
