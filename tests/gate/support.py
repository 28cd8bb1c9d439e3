from lastcall_sandbox.cluster.admin import RefusedError, pod_path

KARPENTER_TAINT = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


def web(cluster, replicas=1, on=None, name="web", **options):
    options = {"start": "10s", **options}
    app = cluster.apps.deployment(name, replicas, on=on or cluster.node, serves=True, **options)
    cluster.apps.service(app)
    return app


def ask(cluster, life, user=None, query=(), **options):
    """One eviction. Returns its status, and the message of a refusal."""
    admin = cluster.admin.as_user(user) if user else cluster.admin
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": life.name}}
    body |= {"deleteOptions": options} if options else {}
    try:
        admin.request("POST", pod_path(life.pod) + "/eviction", body, **dict(query))
    except RefusedError as error:
        return error.status, error.message
    return 201, ""


def cordon(cluster, instance=None, *, on=True):
    cluster.patch_node({"spec": {"unschedulable": on}}, instance)


def log_out(cluster, life):
    cluster.admin.request("DELETE", pod_path(life.pod))


def until_over(cluster, removal, limit="20m"):
    cluster.run(lambda: removal.ending, limit)
    return removal.ending


def kinds(record):
    return sorted(disruption.kind for disruption in record.disruptions)


def annotations(cluster):
    return cluster.cluster.node(cluster.node)["metadata"].get("annotations", {})
