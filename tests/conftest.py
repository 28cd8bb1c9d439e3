import io
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from lastcall.settings import parameter
from lastcall_cli.main import run
from lastcall_sandbox.rig import start_rig
from tests.fakes.sandbox import ModelledCluster
from tests.support import savings
from tests.support.cluster import Cluster, CommandResult

# The same examples on every run. For a longer, random one: --hypothesis-profile long
_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=150, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=5000, derandomize=False, **_UNTIMED)
settings.load_profile("quick")

savings.share_service_models()
savings.collect_garbage_rarely()


def planes_of(test):
    mark = test.get_closest_marker("planes")
    return mark.args if mark else ("real",)


def pytest_generate_tests(metafunc):
    if "plane" in metafunc.fixturenames and len(planes_of(metafunc.definition)) > 1:
        both = "model", pytest.param("real", marks=pytest.mark.slow)
        metafunc.parametrize("plane", both, indirect=True)


def pytest_collection_modifyitems(items):
    """Terraform's tests take longest and mostly wait, so others should run beside them."""
    items.sort(key=lambda test: test.get_closest_marker("tools") is None)


@pytest.fixture(scope="session")
def rig():
    with start_rig() as started:
        yield started


@pytest.fixture
def plane(request):
    """Which control plane the test's clusters have: see tests/support/planes.py."""
    return getattr(request, "param", None) or planes_of(request.node)[0]


@pytest.fixture
def make_cluster(rig, plane):
    """Takes settings by their field names, which reach the function as stack parameters."""
    kind = ModelledCluster if plane == "model" else Cluster
    with ExitStack() as exits:

        def make(*, fast=True, head_start="72h", **values):
            exits.close()
            parameters = {parameter(name): str(value) for name, value in values.items()}
            return exits.enter_context(kind(rig, parameters, fast=fast, head_start=head_start))

        yield make


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def lastcall(rig, capsys, monkeypatch):
    """Runs the command in this process, whose variables point at the sandbox."""

    def command(*arguments, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as exited:
            run(list(arguments))
        return CommandResult(exited.value.code or 0, *capsys.readouterr())

    return command
