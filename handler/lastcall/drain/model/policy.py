"""Whether lastcall drains a group's nodes, only watches them leave, or leaves them alone."""

from enum import StrEnum

from lastcall.drain.model.observed import Group
from lastcall.settings import Settings, parse_hold

MODE_TAG = "lastcall/mode"


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"
    OFF = "off"


def mode_of(group: Group, settings: Settings) -> Mode:
    tagged = _tagged(group)
    return Mode(tagged if tagged in tuple(Mode) else settings.mode)


def tag_problem(group: Group, settings: Settings) -> str | None:
    if _tagged(group) in (None, *Mode):
        return None
    return (
        f"The tag {MODE_TAG} of group {group.name} cannot be {group.tags[MODE_TAG][:60]!r}: it "
        f"must be enforce, observe or off. The stack's mode, {settings.mode}, applies instead"
    )


def _tagged(group: Group) -> str | None:
    value = group.tags.get(MODE_TAG)
    return None if value is None else value.strip().lower()


MAX_HOLD_TAG = "lastcall/max-hold"


def max_hold(group: Group, settings: Settings) -> tuple[float, str]:
    """The group's maximum hold, and what is wrong with its tag, if anything."""
    text = group.tags.get(MAX_HOLD_TAG)
    if text is None:
        return settings.max_hold, ""
    try:
        return parse_hold(text), ""
    except ValueError as error:
        return settings.max_hold, (
            f"The tag {MAX_HOLD_TAG} of group {group.name} cannot be {text!r}: {error}. "
            "Example: 1h30m. LASTCALL_MAX_HOLD applies instead."
        )
