"""Helpers that evict pods as kubectl does, and that read what the gate made of the evictions."""

from lastcall_sandbox.cluster.admin import RefusedError, pod_path
from lastcall_sandbox.timing import seconds, wait_until

KARPENTER_TAINT = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


def web(cluster, replicas=1, on=None, name="web", **options):
    """Creates a Deployment behind a Service, on the leaving node by default, and returns it."""
    options = {"start": "10s", **options}
    app = cluster.apps.deployment(name, replicas, on=on or cluster.node, serves=True, **options)
    cluster.apps.service(app)
    return app


def ask(cluster, life, user=None, query=(), **options):
    """Tries once to evict the pod. Returns the HTTP status, and the message of a refusal."""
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
    """Deletes a session's pod with its usual grace period."""
    cluster.admin.request("DELETE", pod_path(life.pod))


def finish(cluster, job):
    """Ends a Job's pod, and waits in real time until its Job has counted that."""
    cluster.cluster.kubelet.exit(job)
    path = pod_path(job.pod)
    wait_until(
        lambda: not cluster.admin.request("GET", path)["metadata"].get("finalizers"), "its Job"
    )


def until_over(cluster, removal, limit="20m"):
    """Runs until the evictor has finished with the node, and returns how the removal ended."""
    cluster.run(lambda: removal.ending, limit)
    return removal.ending


def kinds(record):
    """Returns the kinds of the drain's disruptions, sorted."""
    return sorted(disruption.kind for disruption in record.disruptions)


def annotations(cluster):
    return cluster.cluster.node(cluster.node)["metadata"].get("annotations", {})


def keep_asking(cluster, life, span, every="5s", user=None, **options):
    """Retries the eviction after each refusal, for `span` at most. Returns the last status."""
    end = cluster.clock.now() + seconds(span)
    while (status := ask(cluster, life, user, **options)[0]) == 429 and cluster.clock.now() < end:
        cluster.run_for(every)
    cluster.run_for("0.5s")  # Lets the kubelet see an eviction.
    return status


def managed_node(cluster):
    cluster.add_managed_group("managed")
    return cluster.add_node("managed")


def local_web(cluster, name, on=None, **options):
    """Returns a Deployment with an `externalTrafficPolicy: Local` Service, and its target group."""
    app = cluster.apps.deployment(name, on=on or cluster.node, serves=True, start="10s", **options)
    pool = cluster.add_balancer(name, "alb", port=cluster.apps.service(app, local=True), delay="5s")
    cluster.run_for("30s")
    return app, pool


def is_in(pool, instance):
    """Whether the instance is a target of the balancer, and is not being deregistered."""
    return any(not target.leaving for target in pool.of(instance.id))


def has_healthy_target(pool):
    return any(target.health == "healthy" and not target.leaving for target in pool.listed())


def holds_throughout(cluster, condition, span):
    """Lets `span` pass, and returns whether the condition held at every second."""
    samples = []
    for _ in range(round(seconds(span))):
        cluster.run_for("1s")
        samples.append(condition())
    return all(samples)


def pod_annotations(cluster, life):
    return cluster.admin.request("GET", pod_path(life.pod))["metadata"].get("annotations", {})
