"""The model's JSON patches."""

import pytest

from tests.fakes.kubernetes.patches import apply_operations


def test_a_json_patch_applies_whole_or_not_at_all():
    pod = {"labels": {"a/b": "1"}, "owners": ["x"]}
    change = {"op": "replace", "path": "/labels/a~1b", "value": "2"}
    append = {"op": "add", "path": "/owners/-", "value": "y"}

    assert apply_operations(pod, [change, append]) == {"labels": {"a/b": "2"}, "owners": ["x", "y"]}
    with pytest.raises(ValueError, match="testing"):
        apply_operations(pod, [change, {"op": "test", "path": "/owners/0", "value": "z"}])
    assert pod == {"labels": {"a/b": "1"}, "owners": ["x"]}
