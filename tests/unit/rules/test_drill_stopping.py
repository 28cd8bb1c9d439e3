"""A signal stops a drill only while it pauses between two calls."""

import signal

import pytest

from lastcall_cli import waiting


@pytest.fixture
def handler():
    """Sets a signal's handler for one test."""
    before = {}
    yield lambda number, how: before.setdefault(number, signal.signal(number, how))
    for number, how in before.items():
        signal.signal(number, how)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_spares_the_call_that_it_meets_and_stops_one_pause(number, handler):
    def never(*_):
        pytest.fail("The signal was not kept for the pause.")

    handler(number, never)

    with waiting.defer_signals():
        signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt):
            waiting.pause(60)
        assert not stops()

    assert signal.getsignal(number) is never


def test_a_signal_that_is_ignored_or_comes_after_the_last_pause_stops_nothing(handler):
    handler(signal.SIGHUP, signal.SIG_IGN)

    with waiting.defer_signals():
        signal.raise_signal(signal.SIGHUP)
        assert not stops()
        signal.raise_signal(signal.SIGTERM)

    assert not stops()


def stops():
    try:
        waiting.pause()
    except KeyboardInterrupt:
        return True
    return False
