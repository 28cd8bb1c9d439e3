"""Alarms' metrics, and published outcomes."""

import json
from types import SimpleNamespace

from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall.reconcile.write.announce import chat_message


def test_fifty_drains_make_one_message_in_which_users_text_stays_text():
    hostile = "``` <!channel> @here <https://example.com|click>\n" + "x" * 2000
    times = {"started_at": 0, "deadline": 1, "ceiling": 1, "released_at": 1}
    drain = Drain(instance_id="i-1", group="g", outcome=Outcome.TIMED_OUT, reason=hostile, **times)

    content = chat_message("prod", [drain] * 50)["content"]

    assert content["title"].endswith("50 timed-out")
    assert content["description"].count("```") == 2
    assert not set("<>@") & set(content["description"])
    assert len(content["description"]) < 8000


def test_a_metric_line_is_written_in_one_piece_so_that_no_log_line_can_split_it(monkeypatch):
    log = Telemetry("prod")
    pieces = []
    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=pieces.append))

    log.count("Errors")
    log.flush()

    (line,) = pieces
    assert line.endswith("\n")
    assert json.loads(line)["Errors"] == [1]
