"""The model agrees with the real control plane on what a handover depends on."""

from contextlib import suppress

import pytest

from lastcall_sandbox.cluster.admin import RefusedError, collection, pod_path
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.timing import wait_until
from tests.drawn.scenarios import Scenario, Workload
from tests.drawn.scene import Scene
from tests.drawn.stages.in_memory import InMemory
from tests.drawn.stages.on_sandbox import OnSandbox
from tests.fakes.kubernetes.objects import controller_of, is_terminating, reference_to, uid_of

_COUNTS = "expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed"


class Probe:
    """Changes the first of a workload's two pods, and reads how the cluster reacts."""

    def __init__(self, stage, owner, budget):
        workload = Workload(owner=owner, placement=(0, 1), start=60, pre_stop=150, budget=budget)
        self._app = Scene(stage, Scenario((workload,))).apps[workload.name]
        self._stage = stage
        self._admin = stage.cluster.admin
        self._pod = self._app.first.pod
        self._owners = self._pod["metadata"]["ownerReferences"]

    def detach(self):
        demoted = [reference | {"controller": False} for reference in self._owners]
        self._change(ownerReferences=[*demoted, reference_to(self._app.manifest)])

    def give_back(self):
        self._change(ownerReferences=self._owners)

    def change_hash(self):
        self._change(labels={"pod-template-hash": "other"})

    def change_app(self):
        self._change(labels={APP_LABEL: "other"})

    def restore_labels(self):
        self._change(labels=self._pod["metadata"]["labels"])

    def set_unready(self):
        self._stage.cluster.kubelet.first_tick = self._stage.clock.now() + 9.9
        status = {"conditions": [{"type": "Ready", "status": "False"}]}
        self._admin.request("PATCH", pod_path(self._pod) + "/status", {"status": status})

    def evict(self, **query):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
        eviction["metadata"] = {"name": self._pod["metadata"]["name"]}
        try:
            self._admin.request("POST", pod_path(self._pod) + "/eviction", eviction, **query)
        except RefusedError as error:
            return error.status
        return 201

    def wait_a_minute(self):
        self._stage.run_for(65)

    def look(self):
        if self._app.manifest["kind"] == "Rollout":
            # The real controller learns of new kinds every 30 s, and counts when a pod changes.
            self._change(annotations={"looked-at": str(int(self._stage.clock.now()))})
        pod = self._admin.request("GET", pod_path(self._pod))
        (budget,) = self._all("policy/v1", "PodDisruptionBudget")
        slices = self._all("discovery.k8s.io/v1", "EndpointSlice")
        return {
            "controller": controller_of(pod).get("kind"),
            "pods": sum(not is_terminating(other) for other in self._all("v1", "Pod")),
            "budget": [budget["status"].get(key) for key in _COUNTS],
            "endpoints": sorted(
                (
                    endpoint["targetRef"]["uid"] == uid_of(pod),
                    sorted(endpoint["conditions"].items()),
                )
                for part in slices
                for endpoint in part["endpoints"] or []
            ),
            "eviction": self.evict(dryRun="All"),
        }

    def _change(self, **metadata):
        self._admin.request("PATCH", pod_path(self._pod), {"metadata": metadata})

    def _all(self, api_version, kind):
        return self._admin.items(collection(api_version, kind, self._stage.cluster.namespace))


_UNDOING = "change_hash restore_labels detach give_back change_app"
_HANDOVER = "detach wait_a_minute set_unready evict"


@pytest.mark.parametrize(
    ("owner", "budget", "steps"),
    [
        ("Deployment", ("maxUnavailable", 1), _UNDOING),
        ("Deployment", ("maxUnavailable", 0), _HANDOVER),
        ("Deployment", ("minAvailable", 2), _HANDOVER),
        ("StatefulSet", ("maxUnavailable", 2), "set_unready evict"),
        pytest.param("Rollout", ("maxUnavailable", 1), _HANDOVER, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_model_agrees_with_the_real_control_plane(rig, owner, budget, steps):
    with InMemory() as memory, OnSandbox(rig) as sandbox:
        model = Probe(memory, owner, budget)
        real = Probe(sandbox, owner, budget)
        for step in steps.split():
            assert getattr(model, step)() == getattr(real, step)(), step
            memory.run_for(1)
            with suppress(SandboxError):
                wait_until(lambda: model.look() == real.look(), "the controllers", timeout=45)
            assert model.look() == real.look(), step
