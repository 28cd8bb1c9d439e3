"""Generates the parameters and environment variables of template.yaml."""

import math
from dataclasses import replace
from typing import Any

import yaml

from tools.settings.parameters import SHOWN_FIRST, Parameter, plain

# A stack stores these defaults, because conditions read them or an upgrade must not change them.
_KEPT_BY_A_STACK = ("hook_name", "mode", "gate", "watch_only", "follow_maintenance", "on_rebalance")
# The allowed values of each numeric parameter, as a pattern and in words.
_RANGES = {
    "balancer_rate": (r"0?\.[1-9][0-9]*|[1-9][0-9]*(\.[0-9]+)?", "a number of 0.1 or more"),
    "memory_size": (
        "25[6-9]|2[6-9][0-9]|[3-9][0-9]{2}|[1-9][0-9]{3}|10[01][0-9]{2}|102[0-3][0-9]|10240",
        "a whole number from 256 to 10240",
    ),
}


def declarations(parameters: list[Parameter]) -> list[str]:
    """Returns the lines of the template's Parameters section."""
    lines = []
    for parameter in parameters:
        lines.append(f"{parameter.name}:")
        for key, value in _declaration(parameter).items():
            flow = None if isinstance(value, list) else False
            lines.append("  " + yaml.dump({key: value}, default_flow_style=flow, width=math.inf))
    return [line.rstrip() for line in lines]


def first_group(parameters: list[Parameter]) -> list[str]:
    """Returns the parameters that the AWS console shows first. It sorts the others by name."""
    return [f"- {parameter.name}" for parameter in parameters if parameter.field in SHOWN_FIRST]


def variables(parameters: list[Parameter]) -> list[str]:
    """Returns the lines that pass each parameter to the function as an environment variable."""
    return [
        f"{parameter.variable}: !Ref {parameter.name}"
        for parameter in parameters
        if parameter.variable
    ]


def _declaration(parameter: Parameter) -> dict[str, Any]:
    if _follows_release(parameter):
        parameter = _empty_by_default(parameter)
    is_number = parameter.kind in ("integer", "number") and not parameter.pattern
    text_type = "CommaDelimitedList" if parameter.kind == "array" else "String"
    default = parameter.default if is_number else parameter.default_text
    keys = {
        "Type": "Number" if is_number else text_type,
        "Default": None if parameter.is_required else default,
        "NoEcho": parameter.is_secret or None,
        "Description": plain(parameter.markdown),
        "AllowedValues": _choices(parameter) or None,
    }
    if parameter.pattern:
        ahead = f"(?=.*{parameter.must_contain})" if parameter.must_contain else ""
        # `sam deploy --guided` takes no empty answer for a secret, so a dash stands for one.
        pattern = ahead + parameter.pattern + ("|-" if parameter.is_secret else "")
        keys["AllowedPattern"] = f"({pattern})?" if parameter.may_be_empty else pattern
        empty = "empty or " if parameter.may_be_empty else ""
        keys["ConstraintDescription"] = f"must be {empty}{parameter.must_be}"
    return {key: value for key, value in keys.items() if value is not None}


def _choices(parameter: Parameter) -> list[Any]:
    return ["true", "false"] if parameter.kind == "boolean" else parameter.choices


def _follows_release(parameter: Parameter) -> bool:
    """Whether an existing stack should get this parameter's new default when it is upgraded."""
    is_tuning = parameter.variable is not None or parameter.field == "memory_size"
    return is_tuning and parameter.default is not None and parameter.field not in _KEPT_BY_A_STACK


def _empty_by_default(parameter: Parameter) -> Parameter:
    """Returns the parameter with "" as its default, which means the deployed release's default.

    A stack keeps each value that a deploy does not give, so it would never get a new default.
    """
    choices = _choices(parameter)
    pattern, must_be = _RANGES.get(parameter.field, (parameter.pattern, parameter.must_be))
    if parameter.kind in ("integer", "number") and not pattern:
        raise SystemExit(f"A Number cannot be empty, so give {parameter.field} a row in _RANGES.")
    return replace(
        parameter,
        kind="string",
        default=None,
        markdown=f"{parameter.markdown} By default {parameter.default_text}.",
        choices=["", *choices] if choices else [],
        pattern=pattern,
        must_be=must_be,
    )
