"""The generated parts of template.yaml."""

import math
from typing import Any

import yaml

from tools.settings.parameters import Parameter, plain


def declarations(parameters: list[Parameter]) -> list[str]:
    lines = []
    for parameter in parameters:
        lines.append(f"{parameter.name}:")
        for key, value in _declaration(parameter).items():
            flow = None if isinstance(value, list) else False
            lines.append("  " + yaml.dump({key: value}, default_flow_style=flow, width=math.inf))
    return [line.rstrip() for line in lines]


def variables(parameters: list[Parameter]) -> list[str]:
    return [f"{given.variable}: !Ref {given.name}" for given in parameters if given.variable]


def _declaration(parameter: Parameter) -> dict[str, Any]:
    is_number = parameter.kind in ("integer", "number") and not parameter.pattern
    text_type = "CommaDelimitedList" if parameter.kind == "array" else "String"
    default = parameter.default if is_number else parameter.default_text
    choices = ["true", "false"] if parameter.kind == "boolean" else parameter.choices
    keys = {
        "Type": "Number" if is_number else text_type,
        "Default": None if parameter.is_required else default,
        "NoEcho": parameter.is_secret or None,
        "Description": plain(parameter.markdown),
        "AllowedValues": choices or None,
        "MinValue": parameter.minimum,
        "MaxValue": parameter.maximum,
    }
    if parameter.pattern:
        ahead = f"(?=.*{parameter.must_contain})" if parameter.must_contain else ""
        pattern = ahead + parameter.pattern
        keys["AllowedPattern"] = f"({pattern})?" if parameter.may_be_empty else pattern
        empty = "empty or " if parameter.may_be_empty else ""
        keys["ConstraintDescription"] = f"must be {empty}{parameter.must_be}"
    return {key: value for key, value in keys.items() if value is not None}
