"""Set-up that is shared by the modules `cli/test_roll.py`."""


def harmed(report):
    return sorted((harm["workload"], harm["kind"], harm["count"]) for harm in report["disruptions"])
