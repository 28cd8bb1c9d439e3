"""What a pod's spec shows of the data that the pod keeps, and of the ports that it serves."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from lastcall.kube.client import Json
from lastcall.kube.containers import program_of
from lastcall.kube.owners import required_values

_DATA_STORE = re.compile(
    r"postgres(ql)?(-repmgr)?|postgis|timescaledb|mysql|mariadb|percona(-server)?|mongo(db)?|.+-db"
    r"|redis|valkey|keydb|memcached|rabbitmq|etcd|zookeeper|kafka|cassandra|couchdb|neo4j|minio"
    r"|elasticsearch|opensearch|clickhouse(-server)?|influxdb|prometheus|pushgateway"
)
MANAGED_LABELS = ("eks.amazonaws.com/nodegroup", "eks.amazonaws.com/capacityType")
_LASTING_VOLUMES = {"persistentVolumeClaim", "nfs", "awsElasticBlockStore"}
_DATA_VOLUMES = ("data", "storage")

Port = int | str  # A number, or the name of a container's port.


@dataclass(frozen=True)
class Container:
    name: str
    lifecycle: Json
    ports: frozenset[Port]  # Each by its number and by its name.
    has_probe: bool  # Its pod is not ready until a probe has passed.


@dataclass(frozen=True)
class PodSpec:
    containers: tuple[Container, ...]
    data_store: str = ""  # The name of its image, if that is a well-known data store's.
    is_cache: bool = False  # That store is meant to start empty.
    has_disk: bool = False  # One that outlives the node.
    scratch_data: str = ""  # An emptyDir whose name says that it holds data.
    uses_host_files: bool = False
    needs_managed_group: bool = False  # By its node selector or its affinity.
    readiness_gates: tuple[str, ...] = ()

    @property
    def port_names(self) -> set[Port]:
        return {port for one in self.containers for port in one.ports if isinstance(port, str)}

    @property
    def may_lose_data(self) -> bool:
        """Whether a restart may lose data that is not a cache's."""
        return bool(self.data_store or self.scratch_data) and not (self.has_disk or self.is_cache)

    def unprobed(self, ports: Collection[Port]) -> Container | None:
        """A container that serves one of these ports, and counts as ready before it listens."""
        serving = [one for one in self.containers if not one.ports.isdisjoint(ports)]
        if self.readiness_gates or any(one.has_probe for one in serving or self.containers):
            return None
        return (serving or self.containers)[0]


def parse_spec(name: str, spec: Json) -> PodSpec:
    """Keeps only a small part, as a cluster can have 150,000 pods."""
    volumes = spec.get("volumes", ())
    stores = (one for one in spec["containers"] if _DATA_STORE.fullmatch(program_of(one)[0]))
    store: Json = next(stores, {})
    program = program_of(store)[0]
    saves_nothing = ("--save", "") in pairwise(store.get("args", ()))
    scratch = (one["name"] for one in volumes if "emptyDir" in one and one["name"] in _DATA_VOLUMES)
    return PodSpec(
        tuple(map(_container, spec["containers"])),
        data_store=program,
        is_cache=bool(program) and (saves_nothing or "cache" in f"{program} {name}"),
        has_disk=any(_LASTING_VOLUMES & volume.keys() for volume in volumes),
        scratch_data=next(scratch, ""),
        uses_host_files=any("hostPath" in volume for volume in volumes),
        needs_managed_group=bool(required_values(spec, MANAGED_LABELS)),
        readiness_gates=tuple(gate["conditionType"] for gate in spec.get("readinessGates", ())),
    )


def _container(found: Json) -> Container:
    ports = (port.get(key) for port in found.get("ports", ()) for key in ("containerPort", "name"))
    return Container(
        found["name"],
        found.get("lifecycle", {}),
        frozenset(filter(None, ports)),
        "readinessProbe" in found or "startupProbe" in found,
    )
