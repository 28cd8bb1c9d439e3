"""The report on its own."""

from types import SimpleNamespace

import pytest

from lastcall_cli.aws.tagged_resources import Inventory, Kind, Resource


@pytest.mark.parametrize(("state", "serves"), [("unavailable", True), ("unused", False)])
def test_a_target_whose_health_is_not_checked_may_serve(state, serves):
    reply = {"TargetHealthDescriptions": [{"TargetHealth": {"State": state}}]}
    client = SimpleNamespace(describe_target_health=lambda **asked: reply)
    inventory = Inventory(SimpleNamespace(client=lambda name: client), "sandbox")

    assert inventory.serves(Resource(Kind.TARGET_GROUP, "arn", "lambda")) is serves
