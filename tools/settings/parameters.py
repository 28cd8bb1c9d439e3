"""Reads the pydantic fields of the settings into descriptions of stack parameters."""

import ast
import inspect
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from lastcall.settings import Settings, parameter, variable
from tools.settings.stack_options import StackOptions

_FROM_RESOURCES = ("queue_url", "table_name", "gate_role_id")  # The stack fills these in.
SHOWN_FIRST = ("cluster_name", "gate", "alarm_topic_arn", "mode", "max_hold")


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """One setting, with all that CloudFormation, Terraform and the docs need to declare it."""

    field: str  # Also the name of Terraform's variable.
    variable: str | None  # None if the function does not get it.
    kind: str  # A type of JSON Schema.
    is_required: bool
    is_secret: bool
    default: Any  # None if it is required or may be empty.
    markdown: str
    choices: list[Any]
    minimum: float | None
    maximum: float | None
    pattern: str  # For the whole of a value that is not empty.
    must_contain: str  # A second pattern, as Terraform's have no lookahead.
    must_be: str  # What the patterns take, in words.

    @property
    def name(self) -> str:
        return parameter(self.field)

    @property
    def may_be_empty(self) -> bool:
        return self.default is None and not self.is_required

    @property
    def default_text(self) -> str:
        if self.kind == "array":
            return ",".join(self.default)
        if self.kind == "boolean":
            return str(self.default).lower()
        return "" if self.default is None else str(self.default)


class _Schema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title says what a value must be, so none is made up from a name.

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # A default such as "5m" is not of its type.


def read_parameters(settings: type[Settings] = Settings) -> list[Parameter]:
    """Returns a parameter for each setting and stack option, the most important first."""
    docstrings = _docstrings(Settings) | _docstrings(StackOptions)
    parameters = [
        _read(model, field, schema, docstrings.get(field))
        for model in (settings, StackOptions)
        for field, schema in model.model_json_schema(schema_generator=_Schema)["properties"].items()
        if field not in _FROM_RESOURCES
    ]
    by_field = {parameter.field: parameter for parameter in parameters}
    return [*map(by_field.pop, SHOWN_FIRST), *by_field.values()]


def plain(markdown: str) -> str:
    """Returns Markdown text without its links and backticks."""
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", markdown).replace("`", "")


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Returns the docstring below each field. pydantic could read them, but at every cold start."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    docstrings = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                docstrings[field] = text
    return docstrings


def _read(
    model: type[BaseModel], field: str, schema: dict[str, Any], docstring: str | None
) -> Parameter:
    info = model.model_fields[field]
    if not (description := docstring or info.description):
        raise SystemExit(f"{model.__name__}.{field} needs a docstring, on the line below it.")
    if {"exclusiveMinimum", "exclusiveMaximum"} & (schema := _when_set(schema)).keys():
        raise SystemExit(f"A stack cannot check gt or lt. Give {field} ge or le instead.")
    default = None if info.is_required() else info.default
    kind = schema.get("type", "string")
    minimum = schema.get("minimum")
    pattern = schema.get("pattern", "").removeprefix("^").removesuffix("$")
    must_be = schema.get("title", f"of the form {pattern}")
    if example := info.examples[0] if info.examples else default:
        must_be += f", such as {example}"
    if kind == "integer" and minimum in range(10) and "maximum" not in schema:
        # CloudFormation's Number takes fractions, and cannot be empty.
        pattern = f"[{minimum}-9]|[1-9][0-9]+"
        must_be = f"a whole number of {minimum} or more"
        minimum = None
    elif kind in ("boolean", "integer", "number") and default is None and not info.is_required():
        raise SystemExit(f"A stack cannot leave {field} empty. Give it a default.")
    return Parameter(
        field=field,
        variable=variable(field) if issubclass(model, Settings) else None,
        kind=kind,
        is_required=info.is_required(),
        is_secret=schema.get("writeOnly", False),
        default=default,
        markdown=" ".join(description.split()),
        choices=schema.get("enum", []),
        minimum=minimum,
        maximum=schema.get("maximum"),
        pattern=pattern,
        must_contain=schema.get("must_contain", ""),
        must_be=must_be,
    )


def _when_set(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns the schema of `X | None` as that of X, with "" added to any choices."""
    merged: dict[str, Any] = schema | schema.get("anyOf", [{}])[0]
    if "enum" in merged and "anyOf" in schema:
        merged["enum"] = ["", *merged["enum"]]
    return merged
