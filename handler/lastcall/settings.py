"""The function's settings, read once from LASTCALL_ variables."""

import math
import os
import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.json_schema import WithJsonSchema

from lastcall.durations import parse_duration
from lastcall.errors import SettingsError
from lastcall.label_selectors import Selector, parse_selector

PREFIX = "LASTCALL_"
# For settings whose queue and table are not used.
NO_STACK = {"queue_url": "https://none.invalid/.fifo", "table_name": "none"}

_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
# A stack takes only the usual ways to write a duration. A title ends the sentence "It must be".
_DURATION = {"title": "a duration", "pattern": r"^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$"}
_HOLD = _DURATION | {"title": "a duration above zero", "must_contain": "[1-9]"}
_TOPIC = r"^arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+$"
# The role's policy gets the key and the value as typed, so a stray space would match no tag.
_TAG = (
    r"^[A-Za-z0-9_.:/+@-]([A-Za-z0-9 _.:/+@-]{0,126}[A-Za-z0-9_.:/+@-])?"
    r"=[A-Za-z0-9_.:/+@-]([A-Za-z0-9 _.:/+@-]{0,254}[A-Za-z0-9_.:/+@-])?$"
)
_CAP = r"(\*|[a-z0-9-]{1,63})=([0-9]+(\.[0-9]+)?(h|m|s|ms))+"
_CAPS = {"title": "a list of namespace=duration", "pattern": f"^{_CAP}(, ?{_CAP})*$"}


def parse_hold(text: str) -> float:
    """Reads a maximum hold as seconds. Raises ValueError unless the duration is above zero."""
    seconds = parse_duration(text)
    if seconds <= 0:
        raise ValueError("a maximum hold must be longer than 0s")
    return seconds


def _parse_namespace_holds(text: str) -> tuple[tuple[str, float], ...]:
    pairs = [entry.replace(" ", "").partition("=") for entry in text.split(",")]
    if not all(re.fullmatch(r"\*|[a-z0-9-]+", namespace) and hold for namespace, _, hold in pairs):
        raise ValueError("each entry must be a namespace or *, then = and a duration")
    return tuple((namespace, parse_duration(hold)) for namespace, _, hold in pairs)


NamespaceHolds = Annotated[
    tuple[tuple[str, float], ...], PlainValidator(_parse_namespace_holds), WithJsonSchema(_CAPS)
]
# The functions work in the same way behind either kind of API.
GateChoice = Annotated[
    bool,
    BeforeValidator(lambda value: str(value).lower() == "private" or value),
    WithJsonSchema({"enum": ["false", "private", "true"]}),
]
Duration = Annotated[float, PlainValidator(parse_duration), WithJsonSchema(_DURATION)]
HoldDuration = Annotated[float, PlainValidator(parse_hold), WithJsonSchema(_HOLD)]
LabelSelector = Annotated[Selector, PlainValidator(parse_selector)]
TopicArn = Annotated[str, Field(pattern=_TOPIC, title="the ARN of an SNS topic")]


class Settings(BaseModel):
    """Each setting, with its default as a user would write it, and its description in Markdown.

    After a change, run `python -m tools.settings`. It writes the template's parameters,
    Terraform's variables and docs/settings.md from these fields, in this order.
    """

    model_config = ConfigDict(frozen=True, validate_default=True)

    cluster_name: str = Field(
        pattern=r"^[0-9A-Za-z][A-Za-z0-9_-]{0,99}$",
        title="an EKS cluster's name",
        examples=["prod"],
    )
    """The EKS cluster that this installation serves."""
    queue_url: str = Field(
        pattern=r"^https?://\S+\.fifo$",
        examples=["https://sqs.eu-west-1.amazonaws.com/111122223333/lastcall.fifo"],
    )
    table_name: str = Field(pattern=r"^[A-Za-z0-9_.-]{3,255}$", examples=["lastcall-journal"])
    gate_role_id: str | None = None
    hook_name: str = Field(
        default="lastcall", pattern=r"^[A-Za-z0-9_/-]{1,255}$", title="letters, digits, _, / and -"
    )
    """The termination hook's name. The launch hook adds `-launch`. No other hook is touched."""
    mode: Annotated[Literal["enforce", "observe"], _AnyCase] = "enforce"
    """[`observe`](observe.md) only records what a drain would do. A group's tag lastcall/mode
    overrides it."""
    max_hold: Annotated[HoldDuration, Field(default="6h")]
    """The time until a drain's deadline. A group's tag lastcall/max-hold overrides it."""
    namespace_max_hold: NamespaceHolds | None = Field(
        default=None, examples=["*=30m,shinyproxy=6h"]
    )
    """[Shorter holds](pods.md#a-limit-for-each-namespace) for the pods of some namespaces. `*`
    stands for all that are not named."""
    max_overtime: Annotated[Duration, Field(default="1h")]
    """How long past the deadline pods may take to stop gracefully. `0s` allows no time."""
    at_deadline: Annotated[Literal["stop", "abandon"], _AnyCase] = "stop"
    """`stop` deletes what is left in time for its grace period. `abandon` stops no pod."""

    gate: Annotated[GateChoice, Field(default="false")]
    """`private` adds [the gate](install.md#the-gate), which makes the evictions of managed groups,
    autoscalers and `kubectl drain` wait. `true` adds the gate as a public endpoint."""
    follow_autoscaler: bool = True
    """`true` has each tick list the Nodes, for cluster-autoscaler's taint and for stray marks."""
    follow_maintenance: bool = True
    """`true` drains a node ahead of maintenance that AWS has scheduled."""
    on_rebalance: Annotated[Literal["ignore", "cordon", "drain"], _AnyCase] = "ignore"
    """What to do on a Spot rebalance recommendation: `ignore`, `cordon` or `drain`."""
    rebalance_wait: Annotated[Duration, Field(default="30m")]
    """When to reopen a node, if nothing has followed its rebalance recommendation."""
    steer_refresh: bool = True
    """`true` keeps pods off the nodes that an instance refresh will replace."""
    launch_wait: Annotated[Duration, Field(default="10m")]
    """With the launch hook, how long a new instance may take to become a working node."""

    nlb_min_drain: Annotated[Duration, Field(default="120s")]
    """How long an NLB may go on opening flows to a deregistered target. `0s` turns it off."""
    watch_only: bool = False
    """`true` leaves deregistering to the cluster's controller, and drops the permission."""
    balancer_tag: str | None = Field(
        default=None,
        pattern=_TAG,
        title="a tag's key=value, with no space around either",
        examples=["team=shop"],
    )
    """lastcall [may deregister](permissions.md#whose-load-balancers) only from the target groups
    and Classic load balancers that have this tag."""
    controller_wait: Annotated[Duration, Field(default="5m")]
    """How long to wait for a controller to deregister a node, where lastcall does not."""
    replacement_wait: Annotated[Duration, Field(default="5m")]
    """How long to wait for a pod's successor or a last target's replacement, with no sign of one,
    once the node must go."""
    balancer_rate: float = Field(default=3, ge=0.1, allow_inf_nan=False)
    """Load balancer reads a second, and as many writes. An account gets about 10 reads, which
    [clusters share](install.md#several-clusters)."""
    balancer_burst: int = Field(default=30, ge=5)
    """Load balancer reads that may be made at once after a pause. An account gets 40."""

    order: Annotated[Literal["overlap", "strict"], _AnyCase] = "overlap"
    """`strict` evicts nothing until the node has left its load balancers."""
    max_parallel: int | None = Field(default=None, ge=1, examples=["3"])
    """How many nodes of one group may evict at once, oldest first. By default, all."""
    bare_pods: Annotated[Literal["wait", "evict"], _AnyCase] = "wait"
    """What to do with an ownerless pod that is no known kind of session: `wait` or `evict`."""
    daemonsets: Annotated[Literal["evict", "keep"], _AnyCase] = "evict"
    """`evict` stops DaemonSet pods last. `keep` leaves them running to the end."""
    replace_pods: bool = True
    """`false` starts no pod's successor first, and so changes no label."""
    endpoint_lag: Annotated[Duration, Field(default="3s")]
    """How long kube-proxy may go on sending to a pod that has left its Service."""
    job_wait: Annotated[Duration, Field(default="15m")]
    """How long to wait for a Job's pods that would be tried again, once the node must go. `0s`
    evicts them at once."""
    budget_wait: Duration | None = Field(default=None, examples=["1h"])
    """How long to accept a refused eviction before deleting the pod. Empty is to the deadline."""
    unready_wait: Annotated[Duration, Field(default="5m")]
    """How long a pod may be unready before its budget stops protecting it."""
    volume_wait: Annotated[Duration, Field(default="2m")]
    """How long to wait for the volumes of evicted pods to detach."""
    flush_pause: Annotated[Duration, Field(default="0s", examples=["15s"])]
    """A pause after the last pod, for log shippers that keep running."""
    session_selector: LabelSelector | None = Field(default=None, examples=["app in (rstudio,vnc)"])
    """A label selector for more pods that must be waited for and not evicted."""
    shinyproxy_server_selector: Annotated[LabelSelector, Field(default="app=shinyproxy")]
    """A label selector for ShinyProxy servers that the operator did not make."""
    shinyproxy_sessions_survive: bool = False
    """`true` says that sessions outlive their server (Redis store, or app recovery)."""
    stop_orphans: bool = False
    """`true` lets a drain stop ShinyProxy pods that are well past their maximum lifetime."""

    outcome_topic_arn: TopicArn | None = Field(
        default=None, examples=["arn:aws:sns:eu-west-1:111122223333:drains"]
    )
    """An SNS topic in this region for finished drains, in a form that Slack shows."""

    def max_hold_in(self, namespace: str) -> float:
        """The seconds for which a pod of this namespace may hold a node.

        Infinite if no limit is set.
        """
        holds = dict(self.namespace_max_hold or ())
        return holds.get(namespace, holds.get("*", math.inf))

    @property
    def launch_hook_name(self) -> str:
        return f"{self.hook_name[:248]}-launch"


def variable(field: str) -> str:
    """The environment variable that sets a field of `Settings`."""
    return PREFIX + field.upper()


def parameter(field: str) -> str:
    """The stack parameter that sets a field of `Settings`."""
    return field.title().replace("_", "")


def default_settings(cluster: str) -> Settings:
    """The settings for a cluster that has no installation of lastcall."""
    return Settings.model_validate({"cluster_name": cluster, **NO_STACK})


def usable_settings(variables: Mapping[str, str]) -> tuple[Settings | None, set[str]]:
    """The settings with a default in place of each bad value, and the names of the bad values.

    The settings are None if the cluster's or the hook's name is bad.
    """
    given = _given(variables)
    bad = set(_problems(given))
    if bad & {"cluster_name", "hook_name"}:
        return None, bad
    good = {name: text for name, text in given.items() if name not in bad}
    return Settings.model_validate(NO_STACK | good), bad


def load_settings(variables: Mapping[str, str] = os.environ) -> Settings:
    """Reads the settings, or raises a SettingsError that names every bad value."""
    given = _given(variables)
    if problems := _problems(given):
        explained = (_explain(name, given.get(name), problems[name]) for name in problems)
        raise SettingsError(" ".join(explained))
    return Settings.model_validate(given)


def _given(variables: Mapping[str, str]) -> dict[str, str]:
    """The text of each setting that is set. A stack passes an empty text for an unset value."""
    return {
        name: text
        for name in Settings.model_fields
        if (text := variables.get(variable(name), "").strip())
    }


def _problems(given: Mapping[str, str]) -> dict[str, str]:
    """What is wrong with each bad or missing setting, by the setting's name."""
    try:
        Settings.model_validate(given)
    except ValidationError as error:
        return {str(problem["loc"][0]): problem["msg"] for problem in error.errors()}
    return {}


def _explain(name: str, text: str | None, problem: str) -> str:
    field = Settings.model_fields[name]
    example = field.examples[0] if field.examples else field.default
    if isinstance(example, bool):
        example = str(not example).lower()
    cause = problem.removeprefix("Value error, ")
    wrong = f"cannot be {text!r}: {cause[:1].lower()}{cause[1:]}" if text else "is not set"
    return f"{variable(name)} {wrong}. Example: {variable(name)}={example}"
