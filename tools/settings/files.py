"""Puts the generated lines between the BEGIN and END comments of the committed files."""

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
    """Returns the text that each generated file should have. Writes nothing."""
    files = {}
    for name, parts in _PARTS.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        for part, render in parts.items():
            marks = re.search(rf"(?m)^( *).*BEGIN {part}\b.*\n((?:.*\n)*?).*END {part}\b", text)
            if marks is None:
                raise SystemExit(f"{name} needs the comments BEGIN {part} and END {part}.")
            lines = "".join(f"{marks[1]}{line}".rstrip() + "\n" for line in render(parameters))
            text = text[: marks.start(2)] + lines + text[marks.end(2) :]
        files[ROOT / name] = text
    return files
