"""What a node's owners ask of lastcall: whether to drain it, and for how long at most."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from lastcall.drain.model.observed import Group, Node
from lastcall.settings import Settings, parse_hold

MODE_TAG = "lastcall/mode"
MAX_HOLD_TAG = "lastcall/max-hold"


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"
    OFF = "off"


@dataclass(frozen=True)
class Policy:
    mode: Mode
    max_hold: float
    # What is wrong with each tag. The stack's setting then applies.
    bad_mode: str = ""
    bad_max_hold: str = ""

    @classmethod
    def of(cls, source: Group | Node, settings: Settings) -> Self:
        """Reads a group's tags, or the labels of a Node that is in no group."""
        if isinstance(source, Group):
            tags, word, owner = source.tags, "tag", f"group {source.name}"
        else:
            tags, word, owner = source.labels, "label", f"node {source.name}"
        mode, hold = tags.get(MODE_TAG, settings.mode).strip().lower(), settings.max_hold
        bad_mode = bad_hold = ""
        if mode not in tuple(Mode):
            mode = settings.mode
            bad_mode = (
                f"The {word} {MODE_TAG} of {owner} cannot be {tags[MODE_TAG][:60]!r}: it must be "
                f"enforce, observe or off. The stack's mode, {mode}, applies instead"
            )
        try:
            hold = parse_hold(tags[MAX_HOLD_TAG]) if MAX_HOLD_TAG in tags else hold
        except ValueError as error:
            bad_hold = (
                f"The {word} {MAX_HOLD_TAG} of {owner} cannot be {tags[MAX_HOLD_TAG]!r}: {error}. "
                "Example: 1h30m. LASTCALL_MAX_HOLD applies instead."
            )
        return cls(Mode(mode), hold, bad_mode, bad_hold)

    @property
    def enforces(self) -> bool:
        return self.mode is Mode.ENFORCE

    @property
    def observes(self) -> bool:
        return self.mode is Mode.OBSERVE
