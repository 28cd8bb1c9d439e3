"""Each mistake gives one line with its cause and the next step."""

import pytest

from lastcall_sandbox.aws.account import FUNCTION_KEY
from tests.support.commands import assert_one_line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["status", "--stack", "other"], ["no stack 'other' in eu-west-1", "--stack"]),
        (["status", "--region", "us-east-2"], ["no stack 'lastcall' in us-east-2", "--region"]),
        (["status", "--region", "Frankfurt"], ["no AWS region", "--region eu-west-1"]),
        (["status", "--profile", "nobody"], ["nobody", "list-profiles"]),
        (["status", "ip-1"], ["No drain is open for 'ip-1'", "lastcall status"]),
        (["release", "ip-1", "--yes"], ["No drain is open for 'ip-1'"]),
        (["history", "ip-1"], ["No drain of 'ip-1'"]),
        (["plan", "../[b]pods"], ["no node '../[b]pods'", "kubectl get nodes"]),
        (["plan", "i-0123456789abcdef0"], ["in no Auto Scaling group", "hooks list"]),
        (["plan", "--group", "nope"], ["no group 'nope'", "workers"]),
        (["plan", "--group", "nope", "--roll"], ["no group 'nope'", "workers"]),
        (["plan", "x", "--context", "prod"], ["kubeconfig", "update-kubeconfig"]),
        (["invoke", "missing.json"], ["no file missing.json", "terminate-sns"]),
    ],
    ids=lambda words: " ".join(words)[:30],
)
def test_a_mistake_is_explained(cluster, lastcall, arguments, words):
    assert_one_line(lastcall(*arguments), *words)


def test_missing_credentials(cluster, lastcall, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert_one_line(lastcall("status"), "Unable to locate credentials", "aws sso login")


def test_a_missing_region(cluster, lastcall, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert_one_line(lastcall("status"), "No AWS region", "--region")


def test_a_denied_call(cluster, lastcall, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", FUNCTION_KEY)
    assert_one_line(lastcall("status"), "cloudformation:DescribeStacks", "has this permission")


def test_a_kubeconfig_for_another_cluster(cluster, lastcall):
    cluster.eks |= {"endpoint": "https://127.0.0.1:9", "certificateAuthority": {"data": "b3RoZXI="}}
    assert_one_line(lastcall("plan", cluster.node), "The kubeconfig points at", "--context")


def test_the_demo_without_the_sandbox_extra(lastcall, monkeypatch):
    monkeypatch.setattr("lastcall_cli.commands.sandbox.find_spec", lambda name: None)
    assert_one_line(lastcall("demo"), "lastcall[sandbox]")
