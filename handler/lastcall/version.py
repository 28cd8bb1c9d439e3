"""The release's version. A test checks that the stack, the Terraform module and the RBAC agree."""

import re

VERSION = "0.4.0"


def version_numbers(text: str | None) -> tuple[int, ...]:
    """The numbers of a version such as v1.34.0, for comparing. Any other text is the oldest: ()."""
    match = re.match(r"v?([0-9]{1,9}(\.[0-9]{1,9}){1,2})", text or "")
    return tuple(map(int, match[1].split("."))) if match else ()
