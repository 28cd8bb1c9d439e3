"""Manifests as people have them."""

import json
import textwrap
import tracemalloc

import pytest
import yaml

from lastcall.errors import LastcallError
from lastcall_cli.check import imagine
from lastcall_cli.check.manifests import files
from lastcall_cli.check.manifests.load import BrokenInputError
from tests.support.check_cases import CASES
from tests.support.manifests import (
    budget,
    job,
    pod,
    report_of,
    service,
    stateful_set,
    template,
    thing,
)

APP = """\
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: web
  annotations:
spec:
  replicas: 1
  selector: {matchLabels: &labels {app: web}}
  template:
    metadata:
      labels:
        <<: *labels
        built: 2026-01-31
    spec:
      containers:
        - name: main
          image: web
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80}]
"""
OBJECTS = [stateful_set(), service()]
LISTED = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
UNKNOWN = "apiVersion: x.k8s.io/v1\nkind: Service\nmetadata: {name: a}\nspec: [=, !Ref b, 1:30]\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
FORMS = {
    "plain": APP,
    "empty documents": f"---\n# Source: a.yaml\n---\n\n--- # b\n{APP}---\n...\n---",
    "a directive": f"%YAML 1.1\n---\n{APP}",
    "CRLF": APP.replace("\n", "\r\n"),
    "a BOM": APP.encode("utf-8-sig"),
    "joined files with BOMs": ("\ufeff" + APP.replace("---\n", "---\n\ufeff")).encode(),
    "PowerShell": APP.replace("\n", "\r\n").encode("utf-16"),
    "unknown kinds": f"{UNKNOWN}---\n{APP}",
    "other YAML": f"replicaCount: 2\n---\napiVersion: v2\nname: chart\n---\n- op: add\n---\n{APP}",
    "a list of words": f"- ana\n- bo\n---\n{APP}",
    "a List with an anchor": "kind: List\nitems:\n"
    + "".join(f"-\n{textwrap.indent(part, '  ')}" for part in APP.split("---\n")).replace(
        "selector: {app: web}", "selector: *labels"
    ),
    "resources that only configure": yaml.safe_dump_all(
        [*OBJECTS, thing("monitoring.coreos.com/v1", "ServiceMonitor", {})]
    ),
    "a List": yaml.safe_dump(LISTED),
    "JSON": json.dumps(LISTED | {"note": "\N{ROCKET}"}, indent="\t"),
    "JSON in a row": "\n".join(map(json.dumps, OBJECTS)),
    "JSON as documents": "\n---\n".join(map(json.dumps, OBJECTS)),
    "a list whose items have no kind": json.dumps(
        [
            OBJECTS[0],
            {
                "apiVersion": "v1",
                "kind": "ServiceList",
                "items": [{"metadata": {"name": "web"}, "spec": OBJECTS[1]["spec"]}],
            },
        ]
    ),
    "the same twice": f"{APP}---\n{APP}",
    "a namespace on some": APP.replace("{name: web}", "{name: web, namespace: shop}"),
}
BROKEN = {
    "indentation": (APP.replace("  replicas", "   replicas"), 8, "neither YAML nor JSON"),
    "in a later document": (APP.replace("ports: [", "ports: [["), 24, "neither YAML nor JSON"),
    "a tab": (APP.replace("  ports", "\tports"), 24, "neither YAML nor JSON"),
    "a type": (APP.replace("replicas: 1", 'replicas: "1"'), 7, "spec.replicas must be a whole"),
    "a label": (APP.replace("2026-01-31", "1.0"), 13, "labels.built must be text"),
    "a missing field": (APP.replace("- name: main", "- nom: main"), 16, "0.name is missing"),
    "no kind": (APP.replace("kind: Service\n", ""), 19, "lacks its apiVersion or its kind"),
    "a misspelt kind": (APP.replace("kind: Service", "kind: service"), 19, "kind: Service"),
    "no separator": (APP.replace("---\n", ""), 19, "Put --- between"),
    "a sentence": (f"{APP}---\nno such chart\n", 26, "not a Kubernetes object"),
    "in a List": (
        f"kind: List\nitems:\n-\n{textwrap.indent(APP.split('---')[0], '  ')}".replace(
            "replicas: 1", "replicas: -1"
        ),
        10,
        "spec.replicas is wrong",
    ),
    "in JSON": ("\n" + json.dumps([service(), budget(minAvailable="two")]), 2, "item 1"),
    "cut JSON": (json.dumps(LISTED, indent=1)[:60], 6, "neither YAML nor JSON"),
    "Helm, a value": (APP.replace("replicas: 1", "replicas: {{ .Values.n }}"), 7, "helm template"),
    "Helm, a block": ("{{- if .Values.on }}\n" + APP, 1, "helm template"),
    "Helm, in quotes": (APP.replace("name: web\n", 'name: "{{ .Name }}"\n'), 4, "helm template"),
    "Latin-1": (APP.replace("image: web", "image: wéb").encode("latin-1"), 17, "UTF-8"),
    "binary": (APP.replace("image: web", "image: \0"), 17, "not text"),
    "a long number": ("a: " + "9" * 5000, 1, "too long"),
    "an alias bomb": (BOMB, 17, "which is the limit"),
    "an alias in itself": ("a: &a [*a]", 1, "inside its own anchor"),
    "deep YAML": ("a: " + "[" * 200_000, 1, "nest"),
    "a little too deep": ("\n" + "- " * 101, 2, "nested over 100"),
    "deep JSON": ('{"a":' * 200_000, 1, "nested over 100"),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_same_answer(content):
    report = report_of(content)

    assert [(found.key.name, found.status) for found in report.findings] == [("web", "gap")]
    assert report.is_whole


@pytest.mark.parametrize(("content", "line", "words"), BROKEN.values(), ids=BROKEN)
def test_a_broken_document_is_named_by_file_and_line(content, line, words):
    with pytest.raises(BrokenInputError) as raised:
        report_of(content)

    (problem,) = raised.value.problems
    assert problem.startswith(f"app.yaml:{line}: ")
    assert words in problem


def test_one_broken_document_does_not_hide_the_next():
    with pytest.raises(BrokenInputError) as raised:
        report_of("a: [\n---\nb: 1\n---\nc: }\n")

    assert [problem.split(":")[1] for problem in raised.value.problems] == ["1", "5"]


def test_a_namespace_is_given_only_to_objects_that_name_none():
    elsewhere = APP.replace("{name: web}", "{name: web, namespace: shop}")

    (apart,) = report_of(elsewhere, "other").findings
    (together,) = report_of(elsewhere, "shop").findings

    assert apart.key.namespace == "other"
    assert apart.status == "ok"
    assert together.status == "gap"
    assert together.remedy.patches[0]["metadata"] == {"name": "web"}


def test_a_dump_of_a_cluster_counts_each_pod_once():
    dumped = pod()
    dumped["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "controller": True}
    ]

    (finding,) = report_of([*OBJECTS, dumped]).findings

    assert len(finding.app.pods) == 1
    assert finding.status == "gap"


def test_a_charts_jobs_and_tests_do_not_stand_in_for_the_app():
    tester = pod(annotations={"helm.sh/hook": "test"})
    tidier = job() | {"metadata": {"name": "a", "annotations": {"helm.sh/hook": "pre-delete"}}}

    findings = report_of([*OBJECTS, job(), tester, tidier]).findings

    assert {finding.key.kind: finding.status for finding in findings} == {
        "Job": "ok",
        "StatefulSet": "gap",
    }
    assert len(findings) == 2


def test_what_may_hide_a_gap_is_not_checked():
    unknown = thing("apps.kruise.io/v1alpha1", "CloneSet", {"template": template()})

    assert report_of([unknown]).omissions[0].subject == "CloneSet default/web"
    assert not report_of([thing("monitoring.coreos.com/v1", "Prometheus", {})]).is_whole
    assert "defined again" in report_of([*OBJECTS, stateful_set(2)]).omissions[0].cause
    assert not report_of([unknown]).is_whole
    with pytest.raises(LastcallError, match="no Kubernetes object"):
        report_of("# helm template failed\n")


def test_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 2**20)
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_bytes(b" " * 600_000)

    with pytest.raises(LastcallError, match=r"b\.yaml, the input is over 1 MiB"):
        files.read_files([str(tmp_path)])
    with pytest.raises(LastcallError, match=r"app\.yaml:1: .* pods, which is the limit"):
        report_of([stateful_set(imagine.MOST_PODS + 1)])


def test_a_list_is_not_held_in_memory_whole():
    data = "".join(f"    key{number}: value\n" for number in range(40))
    item = f"- apiVersion: v1\n  kind: ConfigMap\n  metadata:\n    name: c\n  data:\n{data}"
    text = f"apiVersion: v1\nitems:\n{item * 200}kind: List\n"

    tracemalloc.start()
    report_of(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 10 * len(text)


def places(value, above=()):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for step, item in value.items():
            yield (*above, step)
            yield from places(item, (*above, step))


@pytest.mark.slow
def test_any_value_in_any_field_gives_a_report_or_a_clear_error():
    tried = set()
    refused = 0
    for case in CASES.values():
        for *above, last in places(case.objects):
            if not above or (field := (case.objects[above[0]]["kind"], *above[1:], last)) in tried:
                continue
            tried.add(field)
            for value in (None, 7, [{}]):
                objects = parent = json.loads(json.dumps(case.objects))
                for step in above:
                    parent = parent[step]
                parent[last] = value
                try:
                    report_of(objects)
                except LastcallError:
                    refused += 1

    assert 0 < refused < 3 * len(tried)
