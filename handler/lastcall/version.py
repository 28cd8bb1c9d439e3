"""The release. A test holds the stack, the Terraform module and the RBAC to it."""

import re

VERSION = "0.4.0"


def is_older(version: str | None, than: str) -> bool:
    """Releases before 0.2.0 did not give their version."""
    return _numbers(version or "") < _numbers(than)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", version)[:3]]
