"""Set-up that is shared by the modules `stack/test_signals.py`."""

import json


def published(cluster, kind):
    calls = cluster.interceptor.by_function("events:PutEvents")
    entries = [entry for call in calls for entry in call.params["Entries"]]
    assert {entry["Source"] for entry in entries} <= {"lastcall"}
    return [
        json.loads(entry["Detail"])
        for entry in entries
        if entry["DetailType"] == f"lastcall Drain {kind}"
    ]
