"""Set-up that is shared by the modules `stack/test_formats.py`."""

import json

import pytest

from tests.support.paths import FORMATS

FILES = sorted(FORMATS.glob("*.json"))


@pytest.fixture(params=FILES, ids=lambda file: f"format {file.stem}")
def stored(request):
    return json.loads(request.param.read_text())
