"""Set-up that is shared by the modules `cli/test_summary.py`."""

from lastcall.drain.model.record import Closing, Drain


def finished(name, held=100, outcome="clean", **fields):
    known = {"group": "workers", "started_at": 0, "deadline": 1, "ceiling": 1}
    known["closing"] = Closing(residents=[])
    return Drain(
        instance_id=f"i-{name}", node=name, released_at=held, outcome=outcome, **known | fields
    )
