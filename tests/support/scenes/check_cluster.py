"""Set-up that is shared by the modules `check/test_cluster.py`."""

from lastcall_sandbox.cluster.admin import path_of


def by_name(result):
    return {workload["name"]: workload for workload in result.json["workloads"]}


def apply(cluster, patches):
    for patch in patches:
        cluster.admin.request("PATCH", path_of(patch), patch)


def harms_in(record):
    """The kinds of disruption, by workload. A last replica's lag is part of its gap."""
    found = {}
    for disruption in record.disruptions:
        name = disruption.subject.rpartition("/")[2].partition("-")[0]
        found.setdefault(name, set()).add((disruption.kind, disruption.accepted))
    return {
        name: {
            harm
            for harm in harms
            if harm[0] != "uncovered-lag" or ("last-replica", harm[1]) not in harms
        }
        for name, harms in found.items()
    }


def foretold(result):
    return {
        name: {(cost["kind"], cost["accepted"]) for cost in workload["with_lastcall"]}
        for name, workload in by_name(result).items()
        if workload["with_lastcall"]
    }
