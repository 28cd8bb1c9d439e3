"""A team that has no access to AWS learns of a drain from `kubectl describe`."""

from tests.support import planes


@planes.BOTH
def test_a_workload_that_blocks_or_is_harmed_gets_one_event_on_its_owner(make_cluster):
    cluster = make_cluster(max_hold="3m")
    blocking = cluster.apps.deployment("blocking", 2, on=cluster.node)
    cluster.apps.budget(blocking, 0)
    harmed = cluster.apps.statefulset("harmed", on=cluster.node, serves=True)
    cluster.apps.service(harmed)
    cluster.apps.service(cluster.apps.deployment("fine", on=cluster.node, serves=True))

    record = cluster.scale_in()

    told = {
        name: [
            (event["reason"], event["type"], event["involvedObject"]["uid"])
            for event in cluster.events_about(name)
            if event["source"]["component"] == "lastcall"
        ]
        for name in ("blocking", "harmed", "fine")
    }
    assert told == {
        "blocking": [("BlockingDrain", "Warning", blocking.manifest["metadata"]["uid"])],
        "harmed": [("DisruptedByDrain", "Warning", harmed.manifest["metadata"]["uid"])],
        "fine": [],
    }
    assert {each.workload.partition(" ")[0] for each in record.disruptions} == {
        "Deployment",
        "StatefulSet",
    }
