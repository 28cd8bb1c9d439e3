"""Durations are read and written as Kubernetes users write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastcall.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("500ms", 0.5), ("0", 0)]
)
def test_durations_read_as_in_kubernetes(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "5", "1d", "-1s", "1h 30m", "s", "1e3s", "٣s", "9" * 400 + "h"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="units"):
        parse_duration(text)


@given(st.integers(0, 10**8))
def test_what_is_written_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text("0123456789.hmsnu -+e"))
def test_any_text_is_a_finite_duration_or_a_value_error(text):
    try:
        seconds = parse_duration(text)
    except ValueError:
        return
    assert 0 <= seconds < 1e20
