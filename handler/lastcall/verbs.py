"""What an operator can order for a drain. `lastcall --help` loads this, so it imports little."""

from enum import StrEnum


class Verb(StrEnum):
    EXTEND = "extend"
    FORCE = "force"
    RELEASE = "release"
    # Verbs of their own, because an earlier release would take a narrow force for a whole one.
    FORCE_SOME = "force-some"
    SET_DEADLINE = "set-deadline"
    KEEP = "keep"
    REOPEN = "reopen"
