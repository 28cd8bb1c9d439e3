"""Many full nodes leave a large cluster at once, through the queue and in real time."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import gb_seconds, longest_hold, markdown, start_warm
from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.cluster.admin import Json
from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL
from lastcall_sandbox.cluster.kubelet import Life
from lastcall_sandbox.rig import start_rig
from lastcall_sandbox.sandbox import Sandbox

CLUSTER_NODES = 2000
PODS_PER_NODE = 30


def _fill(sandbox: Sandbox, nodes: list[str]) -> None:
    """Fills the nodes with pods that no controller replaces, because their owners are ConfigMaps.

    Replacements would only load the machine on which the function is being timed.
    """
    admin = sandbox.cluster.admin
    apps = sandbox.apps
    owners = [
        admin.request(
            "POST",
            f"/api/v1/namespaces/{apps.namespace}/configmaps",
            {"metadata": {"name": f"app-{n}"}},
        )["metadata"]
        for n in range(PODS_PER_NODE)
    ]

    def create(node: str) -> None:
        for owner in owners:
            spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
            pod = apps.manifest("v1", "Pod", f"{owner['name']}-{node.partition('.')[0]}", spec)
            reference = {"apiVersion": "v1", "kind": "ConfigMap", "controller": True}
            pod["metadata"]["ownerReferences"] = [
                {**reference, "name": owner["name"], "uid": owner["uid"]}
            ]
            admin.create(pod)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, nodes))
    sandbox.run(
        lambda: (
            sum(pod["status"]["phase"] == "Running" for pod in sandbox.cluster.pods.all())
            >= len(nodes) * PODS_PER_NODE
        )
    )


def _had_its_grace_period(life: Life) -> bool:
    """Whether a pod had been terminating for its whole grace period when its instance went off."""
    grace: float = life.pod["spec"]["terminationGracePeriodSeconds"]
    return bool(life.signalled_at and life.gone_at and life.gone_at >= life.signalled_at + grace)


def measure(size: int) -> list[object]:
    # A control plane of its own, so that one size does not pay for the history of another.
    with start_rig() as rig, Sandbox(rig) as sandbox:
        sandbox.add_group(hook_timeout=120)
        leaving = [sandbox.add_node() for _ in range(size)]
        with ThreadPoolExecutor(8) as pool:
            others = range(CLUSTER_NODES - size)
            list(pool.map(lambda n: sandbox.cluster.join(f"node-{n}", f"i-{n:017x}"), others))
        _fill(sandbox, [instance.node for instance in leaving])
        closed: dict[str, float] = {}

        def on_node(node: Json, deleted: bool) -> None:
            if node["spec"].get("unschedulable") and EXCLUDE_LABEL in node["metadata"]["labels"]:
                closed.setdefault(node["metadata"]["name"], sandbox.clock.now())

        sandbox.cluster.nodes.listeners.append(on_node)
        start_warm(sandbox)
        started = sandbox.clock.now()
        for instance in leaving:
            sandbox.groups.terminate(instance)
        sandbox.run(lambda: all(instance.off_at for instance in leaving), "30m")
        assert isinstance(sandbox.function, UnderLambda)
        killed = [life for life in sandbox.cluster.kubelet.lives.values() if life.killed]
        overdue = sum(map(_had_its_grace_period, killed))
        return [
            size,
            f"{max(closed.values()) - started:.1f} s",
            f"{longest_hold(leaving):.0f} s",
            sum(instance.actions[0].closed_by != "api" for instance in leaving),
            len(killed) - overdue,
            overdue,
            len(sandbox.trigger.crashes),
            f"{sandbox.function.peak_memory / 2**20:.0f} MB",
            f"{sandbox.function.cpu_seconds:.0f} s",
            f"{gb_seconds(sandbox):.0f}",
        ]


def run(sizes: tuple[int, ...] = (20, 60, 200)) -> str:
    columns = ["Nodes", "All cordoned and labelled", "All released", "Hooks expired"]
    columns += ["Pods killed", "Pods stuck", "Crashes"]
    return markdown([*columns, "Peak memory", "Function's CPU", "GB-seconds"], map(measure, sizes))
