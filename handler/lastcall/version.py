"""The release's version. A test checks that the stack, the Terraform module and the RBAC agree."""

import re

VERSION = "0.4.0"


def is_older(version: str | None, than: str) -> bool:
    """Whether `version` is older than `than`.

    None stands for a release before 0.2.0, which gave no version.
    """
    return _numbers(version or "") < _numbers(than)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", version)[:3]]
