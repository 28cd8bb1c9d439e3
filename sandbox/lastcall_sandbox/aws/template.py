"""Reads template.yaml, and evaluates the intrinsic functions that it uses."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from lastcall_sandbox import DATA
from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.errors import SandboxError

_SECRET = re.compile(r"\{\{resolve:secretsmanager:([^}]+)\}\}")


class _TemplateLoader(yaml.SafeLoader):
    """Turns `!Ref x` into {"!Ref": "x"}."""


def _short_form(loader: yaml.SafeLoader, name: str, node: yaml.Node) -> dict[str, Any]:
    if isinstance(node, yaml.SequenceNode):
        return {f"!{name}": loader.construct_sequence(node, deep=True)}
    return {f"!{name}": node.value}


_TemplateLoader.add_multi_constructor("!", _short_form)


@cache
def source() -> dict[str, Any]:
    """Returns template.yaml, parsed but not evaluated."""
    return dict(yaml.load((DATA / "template.yaml").read_text(), _TemplateLoader))


class Template:
    """template.yaml with values for its parameters, which are checked as CloudFormation does."""

    def __init__(self, parameters: Mapping[str, str]) -> None:
        declared = source()["Parameters"]
        if unknown := parameters.keys() - declared.keys():
            raise SandboxError(
                f"The stack has no parameter {', '.join(sorted(unknown))}. "
                f"It has {', '.join(declared)}."
            )
        self.parameters = {
            name: _checked(name, parameters.get(name, rules.get("Default")), rules)
            for name, rules in declared.items()
        }
        self.secrets: dict[str, str] = {}  # By ARN, for dynamic references.
        # What Ref and GetAtt give. Each resource adds its own when it is made.
        self.values: dict[str, Any] = {
            "AWS::AccountId": ACCOUNT,
            "AWS::Region": REGION,
            "AWS::Partition": "aws",
            "AWS::StackName": "lastcall",
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::NoValue": None,
        }
        for name, text in self.parameters.items():
            is_list = declared[name]["Type"] == "CommaDelimitedList"
            self.values[name] = text.split(",") if is_list else text

    def names(self, kind: str) -> list[str]:
        """Returns the logical ids of the resources of a type whose condition holds."""
        return [
            name
            for name, resource in source()["Resources"].items()
            if resource["Type"] == kind
            and ("Condition" not in resource or self._holds(resource["Condition"]))
        ]

    def properties(self, name: str) -> dict[str, Any]:
        """Returns a resource's properties, evaluated."""
        return dict(self.evaluate(source()["Resources"][name]["Properties"]))

    def property(self, name: str, key: str) -> Any:
        return self.evaluate(source()["Resources"][name]["Properties"][key])

    def evaluate(self, value: Any) -> Any:
        """Returns the value with its intrinsic functions evaluated, and AWS::NoValue left out."""
        if isinstance(value, list):
            return [item for item in map(self.evaluate, value) if item is not None]
        if not isinstance(value, dict):
            return value
        if value and (name := next(iter(value))).startswith("!"):
            return self._call(name, value[name])
        evaluated = {key: self.evaluate(item) for key, item in value.items()}
        return {key: item for key, item in evaluated.items() if item is not None}

    def _call(self, name: str, argument: Any) -> Any:
        if name in ("!Ref", "!GetAtt"):
            return self.values[argument]
        if name == "!Sub":
            text, own = (argument, {}) if isinstance(argument, str) else argument
            values = self.values | self.evaluate(own)
            text = re.sub(r"\$\{([^}]+)\}", lambda match: values[match[1]], text)
            return _SECRET.sub(lambda match: self.secrets[match[1]], text)
        if name == "!If":
            return self.evaluate(argument[1 if self._holds(argument[0]) else 2])
        if name == "!Condition":
            return self._holds(argument)
        match name, self.evaluate(argument):
            case "!Equals", [left, right]:
                return left == right
            case "!Not", [condition]:
                return not condition
            case "!And", conditions:
                return all(conditions)
            case "!Or", conditions:
                return any(conditions)
            case "!Select", [index, items]:
                return items[index]
            case "!Split", [separator, text]:
                return text.split(separator)
            case "!Join", [separator, parts]:
                return separator.join(parts)
        raise SandboxError(f"The sandbox cannot evaluate {name} in template.yaml")

    def _holds(self, condition: str) -> bool:
        return bool(self.evaluate(source()["Conditions"][condition]))


def _checked(name: str, value: object, rules: Mapping[str, Any]) -> str:
    if value is None:
        raise SandboxError(f"The stack needs the parameter {name}")
    text = str(value)
    allowed = [str(choice) for choice in rules.get("AllowedValues", [])]
    if allowed and text not in allowed:
        raise SandboxError(f"{name} cannot be {text!r}: it must be one of {', '.join(allowed)}")
    if not re.fullmatch(rules.get("AllowedPattern", "(?s).*"), text):
        rule = rules.get("ConstraintDescription", f"must match {rules['AllowedPattern']}")
        raise SandboxError(f"{name} cannot be {text!r}: it {rule}")
    return text
