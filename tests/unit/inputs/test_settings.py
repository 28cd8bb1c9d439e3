"""The function's settings have defaults, and a bad value is named with an example."""

import pytest

from lastcall import app
from lastcall.errors import SettingsError
from tests.support.rules import REQUIRED, settings


def test_defaults_hold_six_hours_and_wait_two_minutes_for_an_nlb():
    loaded = settings()
    assert loaded.max_hold == 21600
    assert loaded.nlb_min_drain == 120
    assert loaded.hook_name == "lastcall"


def test_case_spaces_and_empty_values_are_forgiven():
    loaded = settings(order=" Strict ", max_hold="1H30M", session_selector="", watch_only="TRUE")
    assert loaded.order == "strict"
    assert loaded.max_hold == 5400
    assert loaded.watch_only is True
    assert loaded.session_selector is None


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("max_hold", "6", "Example: LASTCALL_MAX_HOLD=6h"),
        ("max_hold", "0s", "longer than 0s"),
        ("nlb_min_drain", "-5s", "Example: LASTCALL_NLB_MIN_DRAIN=120s"),
        ("at_deadline", "kill", "'stop' or 'abandon'"),
        ("balancer_rate", "nan", "Example: LASTCALL_BALANCER_RATE=3"),
        ("session_selector", "app in (a", "at column 10"),
        ("cluster_name", "", "is not set. Example: LASTCALL_CLUSTER_NAME=prod"),
    ],
)
def test_a_bad_setting_is_named_with_a_good_example(name, value, expected):
    with pytest.raises(SettingsError, match=f"^LASTCALL_{name.upper()} ") as raised:
        settings(**{name: value})
    assert expected in str(raised.value)


def test_the_handler_names_every_bad_setting_before_it_reads_the_event(monkeypatch):
    for name, value in (REQUIRED | {"LASTCALL_MAX_HOLD": "soon", "LASTCALL_ORDER": "any"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match=r"LASTCALL_MAX_HOLD.*LASTCALL_ORDER"):
        app.handler({}, None)
