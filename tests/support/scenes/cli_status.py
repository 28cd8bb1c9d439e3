"""Set-up that is shared by the modules `cli/test_status.py`."""

import pytest


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(head_start="0s")
