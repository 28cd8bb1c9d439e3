import io
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from lastcall.cli.main import run
from lastcall.settings import parameter
from lastcall_sandbox.rig import start_rig
from tests.support.cluster import Cluster, CommandResult

# The same examples on every run. For a longer, random one: --hypothesis-profile long
_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=150, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=5000, derandomize=False, **_UNTIMED)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def rig():
    with start_rig() as started:
        yield started


@pytest.fixture
def make_cluster(rig):
    """Takes settings by their field names, which reach the function as stack parameters."""
    with ExitStack() as exits:

        def make(*, fast=True, head_start="72h", **values):
            exits.close()
            parameters = {parameter(name): str(value) for name, value in values.items()}
            return exits.enter_context(Cluster(rig, parameters, fast=fast, head_start=head_start))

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
