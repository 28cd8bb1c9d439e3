import pytest

from lastcall.aws.rate import RateLimit
from lastcall.clock import Clock
from lastcall.errors import OutOfTimeError


class SteppedClock(Clock):
    time = 1000.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += max(0, seconds)


def turns(limit, clock, count):
    started = clock.time
    return [limit.take(until=started + 60) or clock.time - started for _ in range(count)]


def test_calls_beyond_the_burst_are_spaced_out_and_a_pause_refills_it():
    clock = SteppedClock()
    limit = RateLimit(clock, per_second=2, burst=3)

    assert turns(limit, clock, 5) == [0, 0, 0, 0.5, 1]
    clock.sleep(600)
    assert turns(limit, clock, 4) == [0, 0, 0, 0.5]


def test_a_turn_that_would_come_too_late_is_not_used_up():
    clock = SteppedClock()
    limit = RateLimit(clock, per_second=1, burst=1)
    limit.take(until=clock.time)

    with pytest.raises(OutOfTimeError):
        limit.take(until=clock.time + 0.5)

    assert turns(limit, clock, 1) == [1]


def test_being_throttled_gives_up_the_burst():
    clock = SteppedClock()
    limit = RateLimit(clock, per_second=1, burst=30)

    limit.back_off(4)

    assert turns(limit, clock, 2) == [4, 5]
