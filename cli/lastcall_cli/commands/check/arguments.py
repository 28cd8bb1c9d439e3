"""Parses the flags of `lastcall check`. A mistake in one is wrong usage."""

import re
from collections.abc import Iterable

import typer

from lastcall.errors import SettingsError
from lastcall.label_selectors import Selector, parse_selector
from lastcall.settings import NO_STACK, Settings, load_settings, parameter, variable

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_NO_CLUSTER = NO_STACK | {"cluster_name": "none"}


def namespace(name: str | None) -> str | None:
    if name and not _NAMESPACE.fullmatch(name):
        raise typer.BadParameter(f"{name!r} is not a namespace's name.", param_hint="--namespace")
    return name or None


def selector(text: str | None) -> Selector | None:
    try:
        return parse_selector(text) if text and text.strip() else None
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--selector") from error


def settings(parameters: Iterable[str]) -> Settings:
    fields = {parameter(field): field for field in Settings.model_fields}
    values = dict(_NO_CLUSTER)
    for given in parameters:
        name, is_pair, value = given.partition("=")
        if not is_pair or name not in fields:
            message = f"{given!r} is not NAME=VALUE with a setting's name, such as JobWait=1h."
            raise typer.BadParameter(message, param_hint="--set")
        values[fields[name]] = value
    try:
        return load_settings({variable(field): value for field, value in values.items()})
    except SettingsError as error:
        raise typer.BadParameter(str(error), param_hint="--set") from error
