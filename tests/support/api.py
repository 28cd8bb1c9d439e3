"""Lists what a release lets a program import, and how it may be called.

To pin a release: uv run python -m tests.support.api > tests/stack/releases/COMMIT.txt
"""

import ast
import dataclasses
import inspect
from enum import Enum
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel


def arguments(thing):
    """Such as ["run", "node", "*", "label="], where "=" marks a default. None: not callable."""
    if not (inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing)):
        return None
    if inspect.isclass(thing) and issubclass(thing, Enum | dict):
        return None
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:
        return None
    found = []
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found.append(parameter.name + "=" * (parameter.default is not parameter.empty))
    return found


def fields_of(cls):
    """Those that only an instance has."""
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls)}
    return set(cls.model_fields) if issubclass(cls, BaseModel) else set()


def _defined_in(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from ((n.id, node) for n in ast.walk(target) if isinstance(n, ast.Name))


def _line(name, thing):
    found = arguments(thing)
    return name if found is None else f"{name}({','.join(found)})"


def _describe(name, file):
    module = import_module(name)
    yield name
    for key, node in _defined_in(ast.parse(file.read_text()).body):
        if key.startswith("_"):
            continue
        thing = getattr(module, key)
        yield _line(f"{name}:{key}", None if isinstance(node, ast.Assign) else thing)
        for member, _ in _defined_in(node.body) if isinstance(node, ast.ClassDef) else ():
            public = not member.startswith("_") and member not in fields_of(thing)
            if public and hasattr(thing, member):
                yield _line(f"{name}:{key}.{member}", getattr(thing, member))


def _describe_packages():
    for package in ("lastcall", "lastcall_sandbox"):
        root = Path(import_module(package).__file__).parent
        for file in sorted(root.rglob("*.py")):
            parts = file.relative_to(root.parent).with_suffix("").parts
            if parts[-1] != "__main__":
                yield from _describe(".".join(parts).removesuffix(".__init__"), file)


if __name__ == "__main__":
    print("\n".join(dict.fromkeys(_describe_packages())))
