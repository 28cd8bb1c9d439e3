"""The fields of a manifest that a check reads, with their types.

An API server has validated a live object, but a file may hold anything. A wrong type in one of
these fields is reported with its line. Any other field may have any value.
"""

from functools import cache
from typing import Annotated, Literal, Required

from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # Before Python 3.12, pydantic accepts no other.

from lastcall_cli.check.manifests.documents import TEMPLATE, BrokenError, Document


def _rendered(text: str) -> str:
    if "{{" in text:
        raise ValueError(TEMPLATE)
    return text


def _amount(value: object) -> None:
    is_share = isinstance(value, str) and value.endswith("%") and value[:-1].isdecimal()
    if not is_share and (type(value) is not int or value < 0):
        raise ValueError("it must be a number of pods, or a percentage such as 25%")


def _port(value: object) -> None:
    if type(value) not in (int, str):
        raise ValueError("it must be a port's number or name")


Name = Annotated[str, AfterValidator(_rendered)]
Labels = dict[Name, Name]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[object, PlainValidator(_amount)]
AnyFields = dict[str, object]


class NameReference(TypedDict):
    name: Name


class ObjectReference(NameReference):
    kind: Name


class OwnerReference(ObjectReference, total=False):
    apiVersion: Required[str]
    uid: str


class TemplateMeta(TypedDict, total=False):
    labels: Labels
    annotations: dict[str, str]


class ObjectMeta(TemplateMeta, NameReference, total=False):
    namespace: Name
    ownerReferences: list[OwnerReference]


class SelectorRequirement(TypedDict, total=False):
    key: Required[str]
    values: list[str]


class LabelRequirement(SelectorRequirement):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class LabelSelector(TypedDict, total=False):
    matchLabels: Labels
    matchExpressions: list[LabelRequirement]


class ExecAction(TypedDict, total=False):
    command: list[str]


class SleepAction(TypedDict):
    seconds: Count


class LifecycleHandler(TypedDict, total=False):
    exec: ExecAction
    sleep: SleepAction


class ContainerLifecycle(TypedDict, total=False):
    preStop: LifecycleHandler


class ContainerPort(TypedDict, total=False):
    name: str
    containerPort: Count
    hostPort: Count


class ContainerSpec(NameReference, total=False):
    image: str
    args: list[object]
    ports: list[ContainerPort]
    lifecycle: ContainerLifecycle


class ClaimReference(TypedDict):
    claimName: Name


class PodVolume(TypedDict, total=False):
    name: Required[str]
    persistentVolumeClaim: ClaimReference


class SpreadRule(TypedDict, total=False):
    """A topology spread constraint, or a term of a pod anti-affinity."""

    labelSelector: LabelSelector
    matchLabelKeys: list[str]
    maxSkew: Count


class WeightedSpreadRule(TypedDict):
    podAffinityTerm: SpreadRule


class PodAntiAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: list[SpreadRule]
    preferredDuringSchedulingIgnoredDuringExecution: list[WeightedSpreadRule]


class NodeRequirement(SelectorRequirement):
    operator: str


class NodeSelectorTerm(TypedDict, total=False):
    matchExpressions: list[NodeRequirement]
    matchFields: list[NodeRequirement]


class NodeSelector(TypedDict, total=False):
    nodeSelectorTerms: list[NodeSelectorTerm]


class NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: NodeSelector


class Affinity(TypedDict, total=False):
    nodeAffinity: NodeAffinity
    podAntiAffinity: PodAntiAffinity


class Toleration(TypedDict, total=False):
    key: str
    operator: str
    value: str
    effect: str


class ReadinessGate(TypedDict):
    conditionType: str


class PodSpec(TypedDict, total=False):
    containers: Required[Annotated[list[ContainerSpec], Field(min_length=1)]]
    initContainers: list[ContainerSpec]
    volumes: list[PodVolume]
    restartPolicy: Literal["Always", "OnFailure", "Never"]
    terminationGracePeriodSeconds: Count
    nodeName: Name
    nodeSelector: Labels
    readinessGates: list[ReadinessGate]
    hostNetwork: bool
    priority: int
    priorityClassName: str
    tolerations: list[Toleration]
    affinity: Affinity
    topologySpreadConstraints: list[SpreadRule]


class PodTemplate(TypedDict, total=False):
    metadata: TemplateMeta
    spec: Required[PodSpec]


class RolloutSteps(TypedDict, total=False):
    maxSurge: Amount
    maxUnavailable: Amount


class UpdateStrategy(TypedDict, total=False):
    rollingUpdate: RolloutSteps
    canary: RolloutSteps


class ScalingSpec(TypedDict, total=False):
    replicas: Count
    minReadySeconds: Count
    strategy: UpdateStrategy
    updateStrategy: UpdateStrategy


class ControllerSpec(ScalingSpec):
    template: PodTemplate


class AppsSpec(ControllerSpec, total=False):
    """The spec of a Deployment, a StatefulSet, a ReplicaSet or a DaemonSet."""

    selector: Required[LabelSelector]
    volumeClaimTemplates: list[AnyFields]


class RolloutSpec(ScalingSpec, total=False):
    template: PodTemplate
    workloadRef: ObjectReference


class PodFailureRule(TypedDict, total=False):
    onPodConditions: list[AnyFields]


class PodFailurePolicy(TypedDict, total=False):
    rules: list[PodFailureRule]


class JobSpec(TypedDict, total=False):
    template: Required[PodTemplate]
    parallelism: Count
    completions: Count
    backoffLimit: Count
    backoffLimitPerIndex: Count
    podFailurePolicy: PodFailurePolicy


class JobTemplate(TypedDict):
    spec: JobSpec


class CronJobSpec(TypedDict):
    jobTemplate: JobTemplate


class ServicePort(TypedDict, total=False):
    port: Required[Count]
    targetPort: Annotated[object, PlainValidator(_port)]
    nodePort: Count


class ServiceSpec(TypedDict, total=False):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer", "ExternalName", ""]
    selector: Labels
    ports: list[ServicePort]
    externalTrafficPolicy: Literal["Cluster", "Local", ""]
    publishNotReadyAddresses: bool


class BudgetSpec(TypedDict, total=False):
    selector: LabelSelector
    minAvailable: Amount
    maxUnavailable: Amount


class ClaimSpec(TypedDict, total=False):
    accessModes: list[str]


class AutoscalerSpec(TypedDict, total=False):
    scaleTargetRef: Required[ObjectReference]
    minReplicas: Count
    maxReplicas: Count


class ScaleTarget(NameReference, total=False):
    kind: Name


class ScaledObjectSpec(TypedDict, total=False):
    scaleTargetRef: Required[ScaleTarget]
    minReplicaCount: Count
    maxReplicaCount: Count


class IngressBackend(TypedDict, total=False):
    service: NameReference


class IngressPath(TypedDict, total=False):
    backend: IngressBackend


class IngressPaths(TypedDict, total=False):
    paths: list[IngressPath]


class IngressRule(TypedDict, total=False):
    http: IngressPaths


class IngressSpec(TypedDict, total=False):
    defaultBackend: IngressBackend
    rules: list[IngressRule]


class BindingSpec(TypedDict, total=False):
    serviceRef: NameReference
    targetGroupName: str
    targetGroupARN: str


SPECS = {
    "Pod": PodSpec,
    "Deployment": AppsSpec,
    "StatefulSet": AppsSpec,
    "ReplicaSet": AppsSpec,
    "DaemonSet": AppsSpec,
    "ReplicationController": ControllerSpec,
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
_IN_PLAIN_WORDS = {
    "missing": "is missing",
    "string_type": "must be text. Put it in quotes",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "dict_type": "must have keys and values",
    "list_type": "must be a list",
    "too_short": "is empty",
}
_adapter_for = cache(TypeAdapter)  # Each is slow to build, and most files have few kinds.


def validate(kind: str, document: Document) -> None:
    """Raises BrokenError for the object's first wrong field. No value is quoted in the message."""
    for part, fields in {"metadata": ObjectMeta, "spec": SPECS[kind]}.items():
        try:
            _adapter_for(fields).validate_python(document.content.get(part, {}), strict=True)
        except ValidationError as error:
            first = error.errors()[0]
            path = (part, *first["loc"])
            words = first["msg"].removeprefix("Value error, ")
            wrong = _IN_PLAIN_WORDS.get(first["type"], f"is wrong: {words[0].lower()}{words[1:]}")
            problem = f"{'.'.join(map(str, path))} {wrong}"
            if document.path and document.node is None:  # JSON has no lines to tell which item.
                problem = f"item {document.path[-1]} of the list: {problem}"
            raise BrokenError(document.location(*path), problem) from error
