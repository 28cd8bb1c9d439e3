"""The fields of a manifest that a check reads, with their types.

An API server has checked those of a live object. Any other field may be anything.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.alias_generators import to_camel

from lastcall.kube.client import Json
from lastcall_cli.check.manifests.documents import TEMPLATE, Path


def _rendered(text: str) -> str:
    if "{{" in text:
        raise ValueError(TEMPLATE)
    return text


def _amount(value: object) -> object:
    is_share = isinstance(value, str) and value.endswith("%") and value[:-1].isdecimal()
    if not is_share and (type(value) is not int or value < 0):
        raise ValueError("it must be a number of pods, or a percentage such as 25%")
    return value


def _port(value: object) -> object:
    if type(value) not in (int, str):
        raise ValueError("it must be a port's number or name")
    return value


Name = Annotated[str, AfterValidator(_rendered)]
Labels = dict[Name, Name]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[object, PlainValidator(_amount)]


class Part(BaseModel):
    """Nulls are dropped before, so None stands only for a field that is absent."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel, defer_build=True)


class Reference(Part):
    kind: Name
    name: Name


class Owner(Reference):
    api_version: str
    uid: str | None = None


class Metadata(Part):
    labels: Labels | None = None
    annotations: dict[str, str] | None = None


class Identity(Metadata):
    name: Name
    namespace: Name | None = None
    owner_references: list[Owner] | None = None


class Expression(Part):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] | None = None


class LabelSelector(Part):
    match_labels: Labels | None = None
    match_expressions: list[Expression] | None = None


class Exec(Part):
    command: list[str] | None = None


class Sleep(Part):
    seconds: Count


class Hook(Part):
    exec: Exec | None = None
    sleep: Sleep | None = None


class Lifecycle(Part):
    pre_stop: Hook | None = None


class ContainerPort(Part):
    name: str | None = None
    container_port: Count | None = None
    host_port: Count | None = None


class Container(Part):
    name: Name
    image: str | None = None
    args: list[object] | None = None
    ports: list[ContainerPort] | None = None
    lifecycle: Lifecycle | None = None


class Claim(Part):
    claim_name: Name


class Volume(Part):
    name: str
    persistent_volume_claim: Claim | None = None


class Spread(Part):
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    max_skew: Count | None = None


class WeightedSpread(Part):
    pod_affinity_term: Spread


class AntiAffinity(Part):
    required_during_scheduling_ignored_during_execution: list[Spread] | None = None
    preferred_during_scheduling_ignored_during_execution: list[WeightedSpread] | None = None


class NodeRule(Part):
    key: str
    operator: str
    values: list[str] | None = None


class NodeTerm(Part):
    match_expressions: list[NodeRule] | None = None
    match_fields: list[NodeRule] | None = None


class NodeTerms(Part):
    node_selector_terms: list[NodeTerm] | None = None


class NodeAffinity(Part):
    required_during_scheduling_ignored_during_execution: NodeTerms | None = None


class Affinity(Part):
    node_affinity: NodeAffinity | None = None
    pod_anti_affinity: AntiAffinity | None = None


class Toleration(Part):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None


class ReadinessGate(Part):
    condition_type: str


class PodSpec(Part):
    containers: Annotated[list[Container], Field(min_length=1)]
    init_containers: list[Container] | None = None
    volumes: list[Volume] | None = None
    restart_policy: Literal["Always", "OnFailure", "Never"] | None = None
    termination_grace_period_seconds: Count | None = None
    node_name: Name | None = None
    node_selector: Labels | None = None
    readiness_gates: list[ReadinessGate] | None = None
    host_network: bool | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    tolerations: list[Toleration] | None = None
    affinity: Affinity | None = None
    topology_spread_constraints: list[Spread] | None = None


class Template(Part):
    metadata: Metadata | None = None
    spec: PodSpec


class Steps(Part):
    max_surge: Amount = None
    max_unavailable: Amount = None


class Strategy(Part):
    rolling_update: Steps | None = None
    canary: Steps | None = None


class Pods(Part):
    template: Template
    replicas: Count | None = None


class Scaled(Part):
    replicas: Count | None = None
    min_ready_seconds: Count | None = None
    strategy: Strategy | None = None
    update_strategy: Strategy | None = None


class Replicas(Scaled):
    template: Template
    selector: LabelSelector
    volume_claim_templates: list[Part] | None = None


class RolloutSpec(Scaled):
    template: Template | None = None
    workload_ref: Reference | None = None


class FailureRule(Part):
    on_pod_conditions: list[Part] | None = None


class FailurePolicy(Part):
    rules: list[FailureRule] | None = None


class JobSpec(Part):
    template: Template
    parallelism: Count | None = None
    completions: Count | None = None
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    pod_failure_policy: FailurePolicy | None = None


class JobTemplate(Part):
    spec: JobSpec


class CronJobSpec(Part):
    job_template: JobTemplate


class ServicePort(Part):
    port: Count
    target_port: Annotated[object, PlainValidator(_port)] = None
    node_port: Count | None = None


class ServiceSpec(Part):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer", "ExternalName", ""] | None = None
    selector: Labels | None = None
    ports: list[ServicePort] | None = None
    external_traffic_policy: Literal["Cluster", "Local", ""] | None = None
    publish_not_ready_addresses: bool | None = None


class BudgetSpec(Part):
    selector: LabelSelector | None = None
    min_available: Amount = None
    max_unavailable: Amount = None


class ClaimSpec(Part):
    access_modes: list[str] | None = None


class AutoscalerSpec(Part):
    scale_target_ref: Reference
    min_replicas: Count | None = None
    max_replicas: Count | None = None


class Named(Part):
    name: Name


class ScaleTarget(Named):
    kind: Name | None = None


class ScaledObjectSpec(Part):
    scale_target_ref: ScaleTarget
    min_replica_count: Count | None = None
    max_replica_count: Count | None = None


class Backend(Part):
    service: Named | None = None


class HttpPath(Part):
    backend: Backend | None = None


class Http(Part):
    paths: list[HttpPath] | None = None


class IngressRule(Part):
    http: Http | None = None


class IngressSpec(Part):
    default_backend: Backend | None = None
    rules: list[IngressRule] | None = None


class BindingSpec(Part):
    service_ref: Named | None = None
    target_group_name: str | None = None
    target_group_arn: str | None = Field(default=None, alias="targetGroupARN")


_SPECS: dict[str, type[Part]] = {
    "Pod": PodSpec,
    "Deployment": Replicas,
    "StatefulSet": Replicas,
    "ReplicaSet": Replicas,
    "DaemonSet": Replicas,
    "ReplicationController": Pods,
    "Rollout": RolloutSpec,
    "Job": JobSpec,
    "CronJob": CronJobSpec,
    "Service": ServiceSpec,
    "PodDisruptionBudget": BudgetSpec,
    "PersistentVolumeClaim": ClaimSpec,
    "HorizontalPodAutoscaler": AutoscalerSpec,
    "ScaledObject": ScaledObjectSpec,
    "Ingress": IngressSpec,
    "TargetGroupBinding": BindingSpec,
}
KINDS = _SPECS.keys()
_IN_PLAIN_WORDS = {
    "missing": "is missing",
    "string_type": "must be text. Put it in quotes",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "model_type": "must have keys and values",
    "dict_type": "must have keys and values",
    "list_type": "must be a list",
    "too_short": "is empty",
}


def first_problem(kind: str, found: Json) -> tuple[Path, str] | None:
    """The place of a field that is wrong, and what is wrong with it. It quotes no value."""
    for part, model in (("metadata", Identity), ("spec", _SPECS[kind])):
        try:
            model.model_validate(found.get(part, {}))
        except ValidationError as error:
            problem = error.errors()[0]
            path = (part, *problem["loc"])
            words = problem["msg"].removeprefix("Value error, ")
            wrong = _IN_PLAIN_WORDS.get(problem["type"], f"is wrong: {words[0].lower()}{words[1:]}")
            return path, f"{'.'.join(map(str, path))} {wrong}"
    return None
