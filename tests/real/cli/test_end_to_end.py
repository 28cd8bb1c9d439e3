"""The commands as a user types them, each in a process and a sandbox of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from lastcall_sandbox.timing import wait_until
from tests.support.paths import ROOT

LASTCALL = str(Path(sys.executable).with_name("lastcall"))


def run(*arguments, command=LASTCALL, **options):
    return subprocess.run(
        [command, *arguments], capture_output=True, text=True, check=False, **options
    )


def demo(*name):
    done = run("demo", *name, "-o", "json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Delays are shortened" in done.stderr
    return json.loads(done.stdout)


@pytest.mark.demo
@pytest.mark.alone
def test_requests_fail_with_no_hook_and_not_with_lastcall():
    runs = demo()
    assert [run["demo"] for run in runs] == ["mixed"] * 2 + ["scale-in"] * 2
    harmed = [{name for name, count in list(run.items())[2:-1] if count} for run in runs[:2]]
    assert len(harmed[0]) >= 6
    assert harmed[1] == set()
    without, with_lastcall = runs[2:]
    assert without["failures"] > 0
    assert with_lastcall["failures"] == 0
    assert with_lastcall["requests"] > 500


@pytest.mark.demo
def test_a_plain_drain_cuts_sessions_and_lastcall_does_not():
    counts = [(run["sessions finished"], run["sessions cut"]) for run in demo("sessions")]
    assert counts == [(0, 5), (5, 0)]


@pytest.mark.demo
def test_daemonsets_are_safe_with_lastcall_unless_the_autoscaler_evicts_them():
    harmed = [(run["lookups failed"] > 0, run["log lines lost"] > 0) for run in demo("daemonsets")]
    assert harmed == [(False, True), (False, False), (True, True), (False, False)]


@pytest.mark.demo
def test_deleting_a_cluster_leaks_balancers_unless_it_is_torn_down_first():
    runs = demo("teardown")
    assert [run["balancers leaked"] > 0 for run in runs] == [True, True, False]
    assert [run["instances leaked"] for run in runs] == [1, 1, 0]


@pytest.mark.demo
def test_the_drill_passes_in_the_sandbox_and_fails_there_without_the_hook():
    drill = ("--", sys.executable, "-m", "lastcall_cli", "drill", "--yes")
    passed = run("sandbox", "run", *drill)
    failed = run("sandbox", "run", "--no-hook", *drill)
    assert passed.returncode == 0
    assert passed.stdout.splitlines()[-1] == "The drill passed."
    assert failed.returncode == 1
    assert "has no lifecycle hook" in failed.stdout


@pytest.mark.slow
def test_invoke_prints_the_timeline_of_a_sample():
    done = run("invoke", "events/terminate-sns-in-sqs.json", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "Deregistered from web-nlb" in done.stdout
    assert "Drain finished: clean" in done.stdout


@pytest.mark.slow
def test_sandbox_run_gives_the_command_a_cluster_and_passes_on_its_exit_code():
    done = run("sandbox", "run", "--", "sh", "-c", "kubectl get nodes -o name | wc -l; exit 7")
    assert done.returncode == 7
    assert done.stdout.strip() == "3"


@pytest.mark.slow
def test_the_real_kubectl_applies_the_gate_and_drains_through_it():
    script = """
        set -e
        kubectl delete mutatingwebhookconfiguration lastcall
        lastcall gate | kubectl apply -f -
        NODE=$(kubectl get nodes -o jsonpath='{.items[0].metadata.name}')
        kubectl drain $NODE --ignore-daemonsets
        lastcall status $NODE -o json >&3
    """
    path = {"PATH": f"{Path(LASTCALL).parent}{os.pathsep}{os.environ['PATH']}"}
    command = "sh", "-c", f"exec 3>&1 1>&2; {script}"

    done = run("sandbox", "run", "--set", "Gate=true", "--", *command, env=os.environ | path)

    assert done.returncode == 0, done.stderr
    assert "lastcall is draining" in done.stderr, done.stderr
    assert '"evictor": "kubectl"' in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
def test_a_sandbox_leaves_no_process_behind(tmp_path, how):
    with subprocess.Popen(
        [LASTCALL, "sandbox", "up"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sandbox:
        assert any(line.startswith("export PATH") for line in sandbox.stdout)
        tasks = Path(f"/proc/{sandbox.pid}/task")
        children = [pid for task in tasks.glob("*/children") for pid in task.read_text().split()]
        sandbox.send_signal(how)

    def is_running(pid):
        try:
            return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
        except OSError:
            return False

    assert len(children) >= 3
    wait_until(lambda: not any(map(is_running, children)), "the control plane to stop", timeout=10)
    assert how == signal.SIGKILL or list(tmp_path.iterdir()) == []


@pytest.mark.artifact
@pytest.mark.timeout(900)
def test_the_wheel_works_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build"))
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, source], check=True)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    env = os.environ | {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path)}
    installed = {"command": str(tmp_path / "lastcall"), "cwd": tmp_path}

    subprocess.run(["uv", "tool", "install", "--quiet", wheel], check=True, env=env)
    assert "lastcall[sandbox]" in run("demo", **installed).stderr
    assert run("package", **installed).returncode == 0
    assert "lastcall/app.py" in zipfile.ZipFile(tmp_path / "lastcall.zip").namelist()

    subprocess.run(["uv", "tool", "install", "--quiet", f"{wheel}[sandbox]"], check=True, env=env)
    assert "Drain finished: clean" in run("invoke", "terminate", **installed).stdout


@pytest.mark.demo
@pytest.mark.alone
@pytest.mark.parametrize("evictor", ["upgrade", "autoscaler"])
@pytest.mark.release
def test_an_evictor_harms_the_mixed_node_only_without_the_gate(evictor):
    harmed = [sum(map(bool, list(run.values())[2:-1])) for run in demo(evictor)]
    assert harmed[0] >= 5
    assert harmed[1] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "last_words"),
    [
        ("maintenance", "waiting for the maintenance to be over"),
        ("rebalance", "waiting for an interruption"),
        ("replace-root-volume", "Drain finished: clean"),
        ("launch", "is ready, and its DaemonSets run"),
        ("refresh-started", "Keeping pods off"),
    ],
)
def test_invoke_plays_the_other_kinds_of_event(sample, last_words):
    done = run("invoke", sample)
    assert done.returncode == 0, done.stdout + done.stderr
    assert last_words in done.stdout, done.stdout + done.stderr
