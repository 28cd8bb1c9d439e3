import pytest


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(gate="true")
