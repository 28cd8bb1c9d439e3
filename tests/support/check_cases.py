"""Small apps, each with what a node's removal costs it and with the remedy to expect."""

from typing import NamedTuple

from tests.support.manifests import (
    LABELS,
    NLB_IP,
    PROBE,
    autoscaler,
    binding,
    budget,
    cron_job,
    daemon_set,
    deployment,
    ingress,
    job,
    pod,
    replicated,
    rollout,
    scaled_object,
    service,
    stateful_set,
    template,
    thing,
)

DOWN = "last-replica"
LAG = "uncovered-lag"
HELD = "wait-given-up"
RECREATE = {"type": "Recreate"}
LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
FOREIGN = binding(iamRoleArnToAssume="arn:other")
SLEEPS = {"sleep": {"seconds": 5}}
ON_DISK = template(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
BY_HOST = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": LABELS}}
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [BY_HOST]}}
POLICY = thing("networking.k8s.io/v1", "NetworkPolicy", {"podSelector": {"matchLabels": LABELS}})
HOST = "kubernetes.io/hostname"
ONE_HOST = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["one"]}]}
TWO_HOSTS = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["one", "two"]}]}
OWN_DISKS = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
SCRATCH = [{"name": "data", "emptyDir": {}}]
ACCEPT = "accept-gap"
LOST = "state-lost"
EMPTY = "starts-empty"
NO_PROBE = "no-readiness-probe"
UNREADY_TOO = service(publishNotReadyAddresses=True)


class Case(NamedTuple):
    objects: list
    plain: str
    with_lastcall: str = ""
    remedy: str = ""  # A part of its patches, as JSON.
    advice: str = ""  # A part of its text. Without `remedy`, it has no patch.


def marked(key, value):
    return template(annotations={key: value})


def hooked(*command):
    return template(pre_stop={"exec": {"command": list(command)}}, affinity=APART)


def running(image, *args, **spec):
    return template(main={"image": image, "args": list(args), **PROBE}, **spec)


def pinned_by(**spec):
    return [deployment(1, template(**spec)), service()]


def claim(mode):
    return thing("v1", "PersistentVolumeClaim", {"accessModes": [mode]}, "data")


def needing(term):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}


CASES = {
    "nobody calls it": Case([deployment(strategy=RECREATE)], ""),
    "only scraped": Case([stateful_set(), service(ports=[{"name": "metrics", "port": 1}])], ""),
    "one replica": Case([deployment(), service()], DOWN),
    "replicas that may share a node": Case([deployment(3), service()], DOWN),
    "more replicas than a node takes": Case([deployment(111), service()], LAG),
    "replicas kept apart": Case([deployment(3, template(affinity=APART)), service()], LAG),
    "replicas spread": Case(
        [deployment(2, template(topologySpreadConstraints=[BY_HOST])), service()], LAG
    ),
    "apart, with a preStop": Case(
        [deployment(2, template(affinity=APART, pre_stop=SLEEPS)), service()], ""
    ),
    "paced by a budget": Case([deployment(3), service(), budget(maxUnavailable="30%")], LAG),
    "Recreate": Case(
        [deployment(strategy=RECREATE), service()], DOWN, DOWN, ACCEPT, "nothing in its manifests"
    ),
    "no surge": Case(
        [deployment(strategy={"rollingUpdate": {"maxSurge": 0}}), service()], DOWN, DOWN, ACCEPT
    ),
    "never twice": Case(
        [
            deployment(1, marked("lastcall/replace", "false")),
            service(),
            autoscaler("Deployment", 1),
        ],
        *(DOWN, DOWN, ACCEPT),
    ),
    "pinned": Case(
        [deployment(2, template(nodeName="one")), service()], DOWN, DOWN, '"nodeName": null'
    ),
    "pinned by a selector": Case(pinned_by(nodeSelector={HOST: "one"}), DOWN, DOWN, 'name": null'),
    "pinned by an affinity": Case(pinned_by(affinity=needing(ONE_HOST)), DOWN, DOWN, "", "ties"),
    "a choice of two hosts": Case(pinned_by(affinity=needing(TWO_HOSTS)), DOWN),
    "pinned to its files": Case(
        pinned_by(nodeName="one", volumes=[{"name": "a", "hostPath": {"path": "/a"}}]),
        *(DOWN, DOWN, ACCEPT),
    ),
    "a disk for one node": Case(
        [deployment(1, ON_DISK, strategy=RECREATE), service(), claim("ReadWriteOnce")],
        *(DOWN, DOWN, ACCEPT),
    ),
    "replicas on a disk for one node": Case(
        [deployment(2, ON_DISK), service(), claim("ReadWriteOnce")],
        *(DOWN, DOWN, ACCEPT, "only one node can mount its PersistentVolumeClaim data"),
    ),
    "a lone database": Case(
        [stateful_set(1, running("postgres:17"), **OWN_DISKS), service()],
        *(DOWN, DOWN, ACCEPT, "split the writes between the two. If its chart has an HA mode"),
    ),
    "a database with no disk": Case(
        [deployment(1, running("x.io/library/mongo:8", volumes=SCRATCH)), service()],
        *(f"{DOWN} {LOST}", LOST, "", "Back its data up"),
    ),
    "a patch would empty it": Case(
        [deployment(1, template(main={"image": "mysql"})), service()],
        *(f"{DOWN} {LOST}", f"{NO_PROBE} {LOST}", "", "a readiness probe"),
    ),
    "a database's client": Case([deployment(1, running("postgres"))], ""),
    "a cache": Case(
        [deployment(1, running("redis", "--save", "")), service()], f"{DOWN} {EMPTY}", EMPTY
    ),
    "members with no disks": Case(
        [stateful_set(3, running("etcd")), service(clusterIP="None")], f"{DOWN} {EMPTY}", EMPTY
    ),
    "scratch data": Case([stateful_set(1, template(volumes=SCRATCH))], EMPTY, EMPTY),
    "a patch would empty its scratch data": Case(
        [deployment(1, template(volumes=SCRATCH), strategy=RECREATE), service()],
        *(f"{DOWN} {EMPTY}", f"{DOWN} {EMPTY}", "", "restarts it without its data"),
    ),
    "no readiness probe": Case(
        [deployment(1, template(main={})), service()], DOWN, NO_PROBE, '"tcpSocket": {"port": 80}'
    ),
    "no probe, and two ports": Case(
        [deployment(1, template(main={})), service(ports=[{"port": 80}, {"port": 81}])],
        *(DOWN, NO_PROBE, "", "on a port that it always opens"),
    ),
    "no probe, and no caller": Case([deployment(1, template(main={}))], ""),
    "a startup probe": Case([deployment(1, template(main={"startupProbe": {}})), service()], DOWN),
    "a leader's Service": Case(
        [stateful_set(3), service(), service(name="lead", selector=LABELS | {"role": "primary"})],
        *(DOWN, DOWN, ACCEPT),
    ),
    "the followers' Service": Case(
        [stateful_set(3), service(name="rest", selector=LABELS | {"role": "replica"})], DOWN
    ),
    "KEDA's minimum": Case(
        [deployment(3, strategy=RECREATE), service(), scaled_object(minReplicaCount=1)],
        *(DOWN, DOWN, '"minReplicaCount": 2'),
    ),
    "metrics and profiling": Case(
        [
            stateful_set(),
            service(ports=[{"name": "metrics", "port": 1}, {"name": "profiling", "port": 2}]),
        ],
        plain="",
    ),
    "KEDA's API for metrics": Case(
        [deployment(), service(ports=[{"name": "metricsservice", "port": 1}])], DOWN
    ),
    "metrics behind an Ingress": Case(
        [deployment(), service(ports=[{"name": "metrics", "port": 1}]), ingress("instance")], DOWN
    ),
    "a shared disk": Case([deployment(1, ON_DISK), service(), claim("ReadWriteMany")], DOWN),
    "one stateful pod": Case([stateful_set(), service()], DOWN, DOWN, ACCEPT),
    "two stateful pods": Case([stateful_set(2), service(clusterIP="None")], DOWN),
    "a Service of one stateful pod": Case(
        [stateful_set(2), service(selector={"statefulset.kubernetes.io/pod-name": "web-1"})],
        *(DOWN, DOWN, ACCEPT),
    ),
    "a Service for each member": Case(
        [
            stateful_set(2),
            *(
                service(name=name, selector={"statefulset.kubernetes.io/pod-name": name})
                for name in ("web-0", "web-1")
            ),
        ],
        plain="",
    ),
    "an old controller": Case([replicated("ReplicationController", 2, api="v1"), service()], DOWN),
    "an HPA's minimum": Case(
        [stateful_set(3), service(), autoscaler("StatefulSet", 1)],
        *(DOWN, DOWN, '"minReplicas": 2'),
    ),
    "an HPA of one": Case(
        [stateful_set(3), service(), autoscaler("StatefulSet", 1, 1)], DOWN, DOWN, ACCEPT
    ),
    "an HPA of two": Case([stateful_set(None), service(), autoscaler("StatefulSet", 2)], DOWN),
    "a Rollout": Case([rollout(strategy={"blueGreen": {}}), service()], DOWN),
    "a Rollout with no surge": Case(
        [rollout(strategy={"canary": {"maxSurge": 0}}), service()], DOWN, DOWN, ACCEPT
    ),
    "a budget that a successor meets": Case([deployment(), budget(minAvailable=1)], "blocked"),
    "a budget that forbids": Case(
        [deployment(2), service(), budget(maxUnavailable=0)], "blocked", HELD, 'able": 1'
    ),
    "a budget of all": Case(
        [stateful_set(3), budget(minAvailable=3)], "blocked", HELD, '"minAvailable": null'
    ),
    "a budget of the only pod": Case(
        [stateful_set(), service(), budget(minAvailable=1)],
        *("blocked", f"{DOWN} {HELD}", ACCEPT),
    ),
    "two changes": Case(
        [stateful_set(), service(), budget(maxUnavailable=0)],
        *("blocked", f"{DOWN} {HELD}", ACCEPT),
    ),
    "Local": Case([deployment(), service(**LOCAL)], DOWN),
    "Local and stateful": Case([stateful_set(), service(**LOCAL)], DOWN, DOWN, ACCEPT),
    "Local, whose health checks outlast a preStop": Case(
        [deployment(2, template(affinity=APART, pre_stop=SLEEPS)), service(**LOCAL)], LAG
    ),
    "ip targets of an NLB": Case([stateful_set(2, hooked("sleep", "15")), service(NLB_IP)], LAG),
    "ip targets of an ALB": Case(
        [stateful_set(2, hooked("sleep", "5")), service(), ingress("ip")], LAG
    ),
    "an ALB's lag is shorter": Case(
        [stateful_set(2, hooked("sleep", "15")), service(), ingress("ip"), binding()], ""
    ),
    "instance targets": Case(
        [stateful_set(2, hooked("sleep", "5")), service(), ingress("instance")], ""
    ),
    "a foreign group, left by a label": Case([deployment(), service(), FOREIGN], DOWN),
    "a foreign group, and a policy on the label": Case(
        [deployment(), service(), FOREIGN, POLICY], DOWN, LAG, '"seconds": 120'
    ),
    "a short sleep": Case(
        [stateful_set(2, hooked("sleep", "5")), service(), FOREIGN], LAG, LAG, '["sleep", "120"]'
    ),
    "unready pods are listed": Case([deployment(), UNREADY_TOO], DOWN, LAG, ACCEPT),
    "a script stays": Case(
        [stateful_set(2, hooked("sh", "-c", "flush")), service(), FOREIGN],
        *(LAG, LAG, "sleep 120; flush"),
    ),
    "a command in an image that may have no shell": Case(
        [stateful_set(2, hooked("nginx", "-s", "quit")), service(), FOREIGN],
        LAG,
        LAG,
        ACCEPT,
    ),
    "a hook that takes no sleep": Case(
        [deployment(1, template(pre_stop={"httpGet": {"port": 80}})), service(), FOREIGN, POLICY],
        *(DOWN, LAG, ACCEPT),
    ),
    "a daemon": Case([daemon_set(), service()], "died-serving"),
    "a daemon for its own node": Case([daemon_set(), service(internalTrafficPolicy="Local")], ""),
    "a daemon that tolerates all": Case(
        [daemon_set(template(tolerations=[{"operator": "Exists"}])), service()],
        *("died-serving", "died-serving", "", "List by key each taint"),
    ),
    "skipped": Case(
        [
            deployment(2, template(annotations={"lastcall/drain": "skip"}, affinity=APART)),
            service(),
        ],
        *(LAG, "died-serving", '"evict"'),
    ),
    "a Job": Case([job()], "work-cut-short", "waits"),
    "a CronJob": Case([cron_job(backoffLimit=0)], "work-cut-short", "waits"),
    "a session": Case([pod(labels={"component": "singleuser-server"})], "session-lost", "waits"),
    "a server of sessions": Case(
        [deployment(1, template({"app": "shinyproxy"}))], "session-lost", "waits"
    ),
    "a bare pod that ends": Case([pod(restartPolicy="Never")], "session-lost", "waits"),
    "a bare pod that never ends": Case([pod()], "session-lost", "session-lost", '"evict"'),
    "a bare pod that serves": Case(
        [pod(), service()], f"{DOWN} session-lost", "session-lost", "accept-gap"
    ),
    "awaited for ever": Case(
        [deployment(1, marked("lastcall/drain", "wait"))], "session-lost", "session-lost", '"evict"'
    ),
    "protected for an hour": Case(
        [stateful_set(1, marked("karpenter.sh/do-not-disrupt", "1h")), service()],
        *(DOWN, DOWN, ACCEPT),
    ),
}
