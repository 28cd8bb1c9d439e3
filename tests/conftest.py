import io
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from lastcall.settings import parameter
from lastcall_cli.main import run
from lastcall_sandbox.rig import start_rig
from tests.fakes.sandbox import ModelledCluster
from tests.support import savings
from tests.support.cluster import Cluster, CommandResult
from tests.support.paths import ROOT

PLANES = {
    "unit": "with no cluster",
    "modelled": "on the in-memory model of Kubernetes",
    "real": "on the real control plane",
}

# The same examples on every run. For a longer, random one: --hypothesis-profile long
_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=150, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=5000, derandomize=False, **_UNTIMED)
settings.load_profile("quick")

savings.share_service_models()
savings.collect_garbage_rarely()


def pytest_addoption(parser):
    parser.addoption(
        "--real",
        action="store_true",
        help="Give the tests in tests/modelled the real control plane in place of the model.",
    )
    parser.addoption(
        "--cases",
        type=int,
        metavar="N",
        help="Run only the last N selected cases of each test, and no test marked `release`.",
    )


def pytest_generate_tests(metafunc):
    """Adds a slow case on the real control plane to each test that is marked `also_real`."""
    if metafunc.definition.get_closest_marker("also_real") and not metafunc.config.option.real:
        both = "modelled", pytest.param("real", marks=pytest.mark.slow)
        metafunc.parametrize("plane", both, indirect=True)


def plane_of(test):
    """What a test case runs on: its folder's name, unless it was given the real control plane."""
    if test.config.option.real and "plane" in test.fixturenames:
        return "real"
    cases = getattr(test, "callspec", None)
    folder = test.path.relative_to(ROOT / "tests").parts[0]
    return (cases and cases.params.get("plane")) or (folder if folder in PLANES else "real")


def last_cases(items, count):
    by_test = defaultdict(list)
    for test in items:
        if not test.get_closest_marker("release"):
            by_test[test.path, test.originalname].append(test)
    return [test for cases in by_test.values() for test in cases[-count:]]


@pytest.hookimpl(trylast=True)  # After `-m` has made its selection.
def pytest_collection_modifyitems(config, items):
    if config.option.cases:
        kept = last_cases(items, config.option.cases)
        config.hook.pytest_deselected(items=list(set(items).difference(kept)))
        items[:] = kept
    # Terraform's tests take longest and mostly wait, so other tests should run beside them.
    items.sort(key=lambda test: test.get_closest_marker("tools") is None)
    for test in items:
        test.user_properties.append(("plane", plane_of(test)))


def pytest_terminal_summary(terminalreporter):
    """Prints how many cases ran on each plane."""
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    counts = Counter(dict(report.user_properties).get("plane") for report in reports)
    for plane, words in PLANES.items():
        terminalreporter.write_line(f"{counts[plane]:5} cases ran {words}")


@pytest.fixture(scope="session")
def rig():
    with start_rig() as started:
        yield started


@pytest.fixture
def plane(request):
    """The control plane of the test's clusters: "modelled" or "real"."""
    return plane_of(request.node)


@pytest.fixture
def make_cluster(rig, plane):
    """Takes settings by their field names, which reach the function as stack parameters."""
    kind = ModelledCluster if plane == "modelled" else Cluster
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
