"""The command on files: its flags, its output and its exit codes. It needs no sandbox."""

import io
import json
from types import SimpleNamespace

import pytest
import yaml

from lastcall_cli.commands.check.run import once_it_takes_long
from lastcall_cli.main import run
from tests.support.cluster import CommandResult
from tests.support.manifests import (
    deployment,
    patched,
    rollout,
    service,
    stateful_set,
    template,
    thing,
)

GAP = [stateful_set(), service()]


@pytest.fixture
def check(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "none")

    def command(*arguments, objects=None):
        text = objects if isinstance(objects, str) else yaml.safe_dump_all(objects or [])
        piped = io.BytesIO(text.encode())
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
        with pytest.raises(SystemExit) as exited:
            run(["check", *arguments, *(["-f", "-"] if objects is not None else [])])
        return CommandResult(exited.value.code or 0, *capsys.readouterr())

    return command


def test_the_remedy_as_it_is_printed_makes_the_check_pass(check):
    found = check(objects=GAP)
    advice, remedy, summary = found.out.split("\n\n")

    assert found.code == 1
    assert advice.startswith("StatefulSet default/web (standard input:1): gap\n")
    assert summary == (
        "Of 1 workload, 1 would suffer under kubectl drain, and 1 has a gap with lastcall.\n"
    )
    assert check(objects=patched(GAP, yaml.safe_load_all(remedy))).code == 0


def test_a_gap_that_its_owner_accepted_does_not_fail(check):
    accepting = stateful_set(1, template(annotations={"lastcall/accept-gap": "true"}))

    found = check(objects=[accepting, service()])

    assert found.code == 0
    assert "(1 more accepted)" in found.out.splitlines()[-1]


def test_what_was_not_checked_fails_and_is_in_the_summary(check):
    unknown = thing("x.io/v1", "CloneSet", {"template": template()})

    found = check(objects=[unknown, deployment()])

    assert found.code == 3
    assert found.out.endswith("Not checked: CloneSet default/web.\n")
    assert check(objects=[unknown, *GAP]).code == 1
    assert check(objects=[]).code == 3


def test_files_and_folders_are_checked_together(check, tmp_path):
    for name, content in {
        "chart/templates/web.YML": json.dumps(GAP[0]),
        "chart/README.md": "{{",
        "chart/.git/broken.yaml": "{{",
        "service": json.dumps(GAP[1]),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)

    report = check("-f", "chart", "-f", "service", "-o", "json").json

    (workload,) = report["workloads"]
    assert workload["source"] == "chart/templates/web.YML:1"
    assert workload["status"] == "gap"
    assert [cost["kind"] for cost in workload["with_lastcall"]] == ["last-replica"]
    assert [yaml.safe_load(workload["remedy"]["yaml"])] == workload["remedy"]["patches"]
    assert report["counts"] == {"gap": 1, "not_checked": 0, "waived": 0, "accepted": 0, "ok": 0}


@pytest.mark.parametrize(("name", "tool"), [("kustomization.yaml", "kust"), ("Chart.yaml", "helm")])
def test_a_source_that_was_not_rendered_does_not_pass(check, tmp_path, name, tool):
    (tmp_path / name).write_text("resources: [../base]\n")

    found = check("-f", ".")

    assert found.code == 3
    assert f"It must be rendered first: `{tool}" in found.out


def test_a_linked_folder_and_a_pipe_that_gave_nothing_do_not_pass_unseen(check, tmp_path):
    for folder in ("app", "base"):
        (tmp_path / folder).mkdir()
    (tmp_path / "base/web.yaml").write_text(yaml.safe_dump_all(GAP))
    (tmp_path / "app/base").symlink_to("../base")
    (tmp_path / "app/loop").symlink_to(".")
    (tmp_path / "fine.yaml").write_text(yaml.safe_dump(deployment()))

    assert check("-f", "app").code == 1
    assert check("-f", "fine.yaml", objects=[]).code == 3


def test_quiet_shows_only_what_fails(check):
    fine = deployment(1, template({"app": "fine"}), "fine")

    assert check("-q", objects=[fine]) == CommandResult(0, "", "")
    assert "Deployment default/fine" in check(objects=[fine]).out.split('"false".')[1]
    assert "default/fine" not in check("-q", objects=[fine, *GAP]).out
    assert "default/web" in check("-q", objects=[fine, *GAP]).out


def test_sarif_points_at_the_template_and_suppresses_what_is_waived(check, tmp_path, monkeypatch):
    rendered = "".join(
        f"---\n# Source: my app/{item['kind']}.yaml\n{json.dumps(item)}\n" for item in GAP
    )
    (tmp_path / "waivers").write_text("- {object: '* default/web', reason: a test system}")

    def results(*flags):
        found = check("-o", "sarif", *flags, objects=rendered)
        return found.code, *found.json["runs"][0]["results"]

    code, gap = results()
    waived_code, waived = results("--waivers", "waivers")

    assert code == 1
    assert gap["ruleId"] == "last-replica"
    assert gap["suppressions"] == []
    place = gap["locations"][0]["physicalLocation"]
    assert place["artifactLocation"] == {"uri": "my%20app/StatefulSet.yaml"}
    assert waived_code == 0
    assert waived["suppressions"][0]["justification"] == "a test system"


def test_a_broken_file_stops_the_check(check):
    found = check(objects=[*GAP, rollout("two", name="other")])

    assert found.code == 3
    assert found.out == ""
    assert found.err.startswith("standard input:")
    assert "missing.yaml cannot be read" in check("-f", "missing.yaml").err


@pytest.mark.parametrize("output", ["text", "markdown"])
def test_names_stay_text(check, output):
    objects = [stateful_set(name="a|b\x1b[2J\n```\n[x](y)"), service()]

    shown = check("-o", output, objects=objects).out

    assert "\x1b" not in shown
    assert "\n[x]" not in shown
    if output == "markdown":
        assert r"| StatefulSet default/a\|b\\x1b\[2J" in shown
        assert "````yaml\n" in shown


@pytest.mark.parametrize(
    "flags",
    [
        ("-l", "a in b"),
        ("-n", "../x"),
        ("--set", "Hold=1h"),
        ("--set", "JobWait=1"),
        ("--context", "a"),
    ],
)
def test_wrong_usage(check, flags):
    found = check(*flags, objects=GAP)

    assert found.code == 2
    assert found.out == ""


def test_a_setting_changes_the_answer(check):
    assert check(objects=[deployment(), service()]).code == 0
    assert check("--set", "ReplacePods=false", objects=[deployment(), service()]).code == 1


def test_only_a_long_run_shows_progress(monkeypatch):
    told = []
    times = iter([0, 0.5, 1.5, 1.55, 1.7])
    clock = SimpleNamespace(monotonic=lambda: next(times))
    monkeypatch.setattr("lastcall_cli.commands.check.run.time", clock)
    tell = once_it_takes_long(lambda step, how_far: told.append(how_far))

    for how_far in "abcd":
        tell("Checking", how_far)

    assert told == ["b", "d"]
