"""Puts the generated lines between their marks, in the files that are committed."""

import re
from pathlib import Path

from tools.settings import cloudformation, docs, terraform
from tools.settings.parameters import Parameter

ROOT = Path(__file__).parents[2]
_PARTS = {
    "template.yaml": {
        "first": cloudformation.first_group,
        "parameters": cloudformation.declarations,
        "variables": cloudformation.variables,
    },
    "infra/terraform/settings.tf": {"variables": terraform.variables},
    "docs/settings.md": {"tables": docs.tables},
}


def generate(parameters: list[Parameter]) -> dict[Path, str]:
    """What each file should hold. Writes nothing."""
    files = {}
    for name, parts in _PARTS.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        for part, render in parts.items():
            marks = re.search(rf"(?m)^( *).*BEGIN {part}\b.*\n((?:.*\n)*?).*END {part}\b", text)
            if marks is None:
                raise SystemExit(f"{name} has lost its line BEGIN {part} or END {part}.")
            lines = "".join(f"{marks[1]}{line}".rstrip() + "\n" for line in render(parameters))
            text = text[: marks.start(2)] + lines + text[marks.end(2) :]
        files[ROOT / name] = text
    return files
