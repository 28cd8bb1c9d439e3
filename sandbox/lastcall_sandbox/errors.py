"""The sandbox's own failures."""

from lastcall.errors import LastcallError


class SandboxError(LastcallError):
    """The sandbox could not start, or something that it waited for never happened."""
