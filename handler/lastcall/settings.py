"""The function's settings, read once from LASTCALL_ variables."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from lastcall.durations import parse_duration
from lastcall.errors import SettingsError
from lastcall.label_selectors import Selector, parse_selector

PREFIX = "LASTCALL_"
# For settings whose queue and table are not used.
NO_STACK = {"queue_url": "https://none.invalid/.fifo", "table_name": "none"}

_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Duration = Annotated[float, PlainValidator(parse_duration)]
LabelSelector = Annotated[Selector, PlainValidator(parse_selector)]


def parse_hold(text: str) -> float:
    seconds = parse_duration(text)
    if seconds <= 0:
        raise ValueError("a maximum hold must be longer than 0s")
    return seconds


class Settings(BaseModel):
    """Defaults are written as a user would write them. docs/settings.md explains each."""

    model_config = ConfigDict(frozen=True, validate_default=True)

    cluster_name: str = Field(pattern=r"^[0-9A-Za-z][A-Za-z0-9_-]{0,99}$", examples=["prod"])
    queue_url: str = Field(
        pattern=r"^https?://\S+\.fifo$",
        examples=["https://sqs.eu-west-1.amazonaws.com/111122223333/lastcall.fifo"],
    )
    table_name: str = Field(pattern=r"^[A-Za-z0-9_.-]{3,255}$", examples=["lastcall-journal"])
    hook_name: str = Field(default="lastcall", pattern=r"^[A-Za-z0-9_/-]{1,255}$")

    mode: Annotated[Literal["enforce", "observe"], _AnyCase] = "enforce"

    follow_autoscaler: bool = Field(default=True, examples=["false"])
    follow_maintenance: bool = Field(default=True, examples=["false"])
    on_rebalance: Annotated[Literal["ignore", "cordon", "drain"], _AnyCase] = "ignore"
    rebalance_wait: Annotated[Duration, Field(default="30m")]
    steer_refresh: bool = Field(default=True, examples=["false"])
    launch_wait: Annotated[Duration, Field(default="10m")]

    max_hold: Annotated[float, PlainValidator(parse_hold), Field(default="6h")]
    max_overtime: Annotated[Duration, Field(default="1h")]
    at_deadline: Annotated[Literal["stop", "abandon"], _AnyCase] = "stop"

    nlb_min_drain: Annotated[Duration, Field(default="120s")]
    watch_only: bool = Field(default=False, examples=["true"])
    controller_wait: Annotated[Duration, Field(default="5m")]
    replacement_wait: Annotated[Duration, Field(default="5m")]
    balancer_rate: float = Field(default=3, gt=0, allow_inf_nan=False)
    balancer_burst: int = Field(default=30, ge=5)

    order: Annotated[Literal["overlap", "strict"], _AnyCase] = "overlap"
    max_parallel: int | None = Field(default=None, ge=1, examples=["3"])
    bare_pods: Annotated[Literal["wait", "evict"], _AnyCase] = "wait"
    daemonsets: Annotated[Literal["evict", "keep"], _AnyCase] = "evict"
    volume_wait: Annotated[Duration, Field(default="2m")]
    flush_pause: Annotated[Duration, Field(default="0s")]

    replace_pods: bool = Field(default=True, examples=["false"])
    endpoint_lag: Annotated[Duration, Field(default="3s")]
    job_wait: Annotated[Duration, Field(default="15m")]
    budget_wait: Duration | None = Field(default=None, examples=["1h"])
    unready_wait: Annotated[Duration, Field(default="5m")]

    session_selector: LabelSelector | None = Field(default=None, examples=["app in (rstudio,vnc)"])
    shinyproxy_server_selector: Annotated[LabelSelector, Field(default="app=shinyproxy")]
    shinyproxy_sessions_survive: bool = Field(default=False, examples=["true"])
    stop_orphans: bool = Field(default=False, examples=["true"])

    outcome_topic_arn: str | None = Field(
        default=None,
        pattern=r"^arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+$",
        examples=["arn:aws:sns:eu-west-1:111122223333:drains"],
    )

    @property
    def launch_hook_name(self) -> str:
        return f"{self.hook_name[:248]}-launch"


def variable(field: str) -> str:
    return PREFIX + field.upper()


def parameter(field: str) -> str:
    """The stack parameter that sets a field."""
    return field.title().replace("_", "")


def usable_settings(variables: Mapping[str, str] = os.environ) -> tuple[Settings | None, set[str]]:
    """The settings with a stand-in for each bad value, and the fields that have one.

    None if the cluster or the hook is not known.
    """
    given = {name: text for name, text in _given(variables).items() if text}
    try:
        return Settings.model_validate(given), set()
    except ValidationError as error:
        bad = {str(problem["loc"][0]) for problem in error.errors()}
    if bad & {"cluster_name", "hook_name"}:
        return None, bad
    good = {name: text for name, text in given.items() if name not in bad}
    return Settings.model_validate(NO_STACK | good), bad


def load_settings(variables: Mapping[str, str] = os.environ) -> Settings:
    """Raises SettingsError, which names every bad value."""
    given = _given(variables)
    try:
        return Settings.model_validate({name: text for name, text in given.items() if text})
    except ValidationError as error:
        problems = (
            _explain(str(each["loc"][0]), given[str(each["loc"][0])], each["msg"])
            for each in error.errors()
        )
        raise SettingsError(" ".join(problems)) from None


def _given(variables: Mapping[str, str]) -> dict[str, str]:
    """An empty variable counts as unset, because that is how a stack passes "no value"."""
    return {name: variables.get(variable(name), "").strip() for name in Settings.model_fields}


def _explain(name: str, text: str, problem: str) -> str:
    field = Settings.model_fields[name]
    example = field.examples[0] if field.examples else field.default
    cause = problem.removeprefix("Value error, ")
    wrong = f"cannot be {text!r}: {cause[:1].lower()}{cause[1:]}" if text else "is not set"
    return f"{variable(name)} {wrong}. Example: {variable(name)}={example}"
