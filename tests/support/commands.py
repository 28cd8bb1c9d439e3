"""What the tests of the commands share."""

from types import SimpleNamespace


def assert_one_line(result, *words):
    """Asserts that the command failed, with one line on stderr that has all the words."""
    assert result.code == 3
    assert result.out == ""
    assert result.err.count("\n") == 1
    for word in words:
        assert word in result.err


def run_function_while_waiting(monkeypatch, cluster):
    """Gives the commands the cluster's clock, so that the function runs whenever they sleep."""
    now = cluster.clock.now
    clock = SimpleNamespace(time=now, monotonic=now, sleep=cluster.run_for)
    for module in ("drain", "intervene", "status"):
        monkeypatch.setattr(f"lastcall_cli.commands.drains.{module}.time", clock)
