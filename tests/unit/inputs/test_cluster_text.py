"""Text that anyone in the cluster can write gives a value or one of our own errors."""

import json
from types import SimpleNamespace

import pytest

from lastcall.drain.model.teardown_marker import Marker, Step
from lastcall.errors import ApiError
from lastcall.kube.client import _decode
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall_cli.kube.external_dns import _set_up
from lastcall_cli.kube.teardown_signs import teardown_signs

MARKER = Marker("prod", "1", Step.REPORT, 1_800_000_000, 1_800_000_300, 1_800_001_800)
ODD = {
    "deep": "[" * 200_000,
    "digits": "9" * 5000,
    "hours": "9" * 5000 + "h",
    "last day": "9999-12-31T23:59:59Z",
    "past the last day": "9999-12-31T23:59:59-23:59",
    "before the first day": "0001-01-01T00:00:00+23:59",
    "nan": "nan",
    "nul": "a=\0",
}
odd_text = pytest.mark.parametrize("text", ODD.values(), ids=ODD)


def holding(**data):
    return SimpleNamespace(get=lambda url: {"data": MARKER.to_data() | data})


@odd_text
@pytest.mark.parametrize("key", ["format", "step", "startedAt", "acknowledgeBy", "deadline"])
def test_a_marker_that_cannot_be_used_is_named_by_status_and_doctor(key, text):
    assert read_marker(holding(), "prod") == MARKER
    assert "cannot be used" in teardown_signs(holding(**{key: text}), "prod", MARKER.deadline)[0]


@pytest.mark.parametrize("text", ["(" * 200_000, "a in (" + "b," * 20_000], ids=["deep", "long"])
def test_a_marker_with_a_bad_selector_is_refused(text):
    with pytest.raises(BadMarkerError, match="column"):
        read_marker(holding(keep=text), "prod")


@odd_text
def test_an_interval_of_external_dns_that_cannot_be_read_is_its_default(text):
    assert _set_up({"interval": text}, running=True).interval == 60


def test_an_answer_that_is_too_deep_is_a_failed_call_and_no_empty_list():
    with pytest.raises(ApiError, match="nested too deeply"):
        _decode("listing pods", 200, b'{"items":' + b"[" * 200_000 + b"]" * 200_000 + b"}")


@pytest.mark.parametrize("details", ["text", [1], {"causes": 1}, {"causes": ["text", None]}])
def test_a_proxys_refusal_can_have_any_shape(details):
    with pytest.raises(ApiError, match=r"no way \(HTTP 502\)"):
        _decode("listing pods", 502, json.dumps({"message": "no way", "details": details}).encode())
