"""Generates the Terraform module's variables, laid out as `terraform fmt` does."""

import json
import re

from pydantic.alias_generators import to_snake

from tools.settings.parameters import Parameter, plain

_TYPES = {
    "array": "list(string)",
    "boolean": "bool",
    "integer": "number",
    "number": "number",
    "string": "string",
}


def variables(parameters: list[Parameter]) -> list[str]:
    """Returns the lines of each variable, and of the local with the function's environment."""
    lines = [line for parameter in parameters for line in (*_variable(parameter), "")]
    environment = {
        parameter.variable: _as_text(parameter) for parameter in parameters if parameter.variable
    }
    return [*lines, *_block("locals", _block("settings =", _aligned(environment)))]


def _variable(parameter: Parameter) -> list[str]:
    # A parameter or an output of the stack has a name in snake case here.
    markdown = re.sub(r"`([A-Z][a-z]+)+`", lambda name: to_snake(name[0]), parameter.markdown)
    arguments = {"description": json.dumps(plain(markdown)), "type": _TYPES[parameter.kind]}
    if not parameter.is_required:
        is_text = parameter.kind == "string"
        arguments["default"] = json.dumps(parameter.default_text if is_text else parameter.default)
    if not _may_be_null(parameter):
        arguments["nullable"] = "false"
    if parameter.is_secret:
        arguments["sensitive"] = "true"
    body = _aligned(arguments)
    if rule := _rule(parameter):
        condition, must_be = rule
        if parameter.may_be_empty:
            empty, word = ("null", "null") if _may_be_null(parameter) else ('""', "empty")
            condition = f"var.{parameter.field} == {empty} || {condition}"
            must_be = f"{word} or {must_be}"
        message = json.dumps(f"{parameter.field} must be {must_be}.")
        body += _block("validation", _aligned({"condition": condition, "error_message": message}))
    return _block(f'variable "{parameter.field}"', body)


def _rule(parameter: Parameter) -> tuple[str, str] | None:
    """Returns the validation of a value that is not empty, as a condition and in words, or None."""
    value = f"var.{parameter.field}"
    low = parameter.minimum
    high = parameter.maximum
    if choices := [choice for choice in parameter.choices if choice != ""]:
        return f"contains({json.dumps(choices)}, {value})", f"one of {', '.join(map(str, choices))}"
    if parameter.pattern:
        patterns = filter(None, (f"^({parameter.pattern})$", parameter.must_contain))
        checks = (f"can(regex({json.dumps(pattern)}, {value}))" for pattern in patterns)
        return " && ".join(checks), parameter.must_be
    if low is not None and high is not None:
        return f"{value} >= {low} && {value} <= {high}", f"from {low} to {high}"
    if low is not None:
        return f"{value} >= {low}", f"{low} or more"
    return None if high is None else (f"{value} <= {high}", f"{high} or less")


def _may_be_null(parameter: Parameter) -> bool:
    """Whether null means that the variable is not set. For a string, "" means that."""
    return parameter.may_be_empty and parameter.kind != "string"


def _as_text(parameter: Parameter) -> str:
    value = f"var.{parameter.field}"
    return f'{value} == null ? "" : tostring({value})' if _may_be_null(parameter) else value


def _aligned(arguments: dict[str, str]) -> list[str]:
    width = max(map(len, arguments))
    return [f"{name:{width}} = {value}" for name, value in arguments.items()]


def _block(header: str, body: list[str]) -> list[str]:
    return [f"{header} {{", *(f"  {line}" for line in body), "}"]
