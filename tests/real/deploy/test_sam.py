"""The real `sam build` and `sam deploy`, against ministack on loopback. It enforces no IAM."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import boto3
import pytest
import urllib3

from lastcall.version import VERSION
from lastcall_sandbox import processes
from lastcall_sandbox.artifact import SAM, lambda_python
from lastcall_sandbox.aws import account
from lastcall_sandbox.aws.template import source
from lastcall_sandbox.timing import wait_until
from tests.support.paths import ROOT
from tests.support.releases import RELEASES, unpack

pytestmark = [pytest.mark.artifact, pytest.mark.timeout(900)]

EMULATOR = "ministack==1.5.33", "aws-sam-translator==1.113.0"
DEPLOY = "sam deploy --stack-name lastcall --resolve-s3 --capabilities CAPABILITY_IAM"
REVIEW = {"request": {"uid": "u", "namespace": "shop", "name": "web", "dryRun": True}}


class Account:
    """An emulated account, and a shell in which `sam` and `lastcall` reach nothing else."""

    def __init__(self, port, folder):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.folder = folder
        (folder / "bin").mkdir()
        self._program("sam", f'exec {shlex.join(SAM)} "$@"')
        self._program("kubectl", f"cat >{folder}/applied.yaml")
        # A recent check keeps SAM from asking PyPI for a newer version.
        (folder / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
        paths = folder / "bin", Path(sys.executable).parent, os.environ["PATH"]
        self._variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AWS_")},
            **account.variables(self.endpoint, "test"),
            "PATH": os.pathsep.join(map(str, paths)),
            "PYTHON": str(lambda_python()),
            "SAM_CLI_TELEMETRY": "0",
            "SAM_CLI_POLL_DELAY": "0.1",
            "__SAM_CLI_APP_DIR": str(folder),
        }
        self._session = boto3.Session("test", account.SECRET, region_name=account.REGION)

    def client(self, service):
        return self._session.client(service, endpoint_url=self.endpoint)

    def run(self, script, where, *, check=True, answers=""):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=where,
            env=self._variables,
            input=answers,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # With no terminal, a secret's prompt reads `answers` too.
        )
        if check:
            assert done.returncode == 0, done.stdout[-4000:]
        return done

    def outputs(self):
        (stack,) = self.client("cloudformation").describe_stacks(StackName="lastcall")["Stacks"]
        return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}

    def function(self, output):
        name = self.outputs()[output]
        return self.client("lambda").get_function_configuration(FunctionName=name)

    def gate_variables(self):
        return self.function("GateFunctionName")["Environment"]["Variables"]

    def gate_status(self, secret):
        """Calls the deployed gate through its API. ministack takes the API's id in the path."""
        url = self.gate_variables()["LASTCALL_GATE_ENDPOINT"]
        api, stage = re.fullmatch(r"https?://(\w+)[^/]*/?(.*)", url).groups()
        path = f"_aws/execute-api/{api}/{stage or '$default'}/{secret}"
        reply = urllib3.request("POST", f"{self.endpoint}/{path}", json=REVIEW, timeout=60)
        if reply.status == 200:
            assert reply.json()["response"] == {"uid": "u", "allowed": True}
        return reply.status

    def _program(self, name, line):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.folder / "bin" / name).chmod(0o755)


@pytest.fixture
def aws(tmp_path):
    (port,) = processes.free_ports(1)
    python = tmp_path / "emulator/bin/python"
    subprocess.run(["uv", "venv", "-q", "-p", lambda_python(), python.parents[1]], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", python, *EMULATOR], check=True)
    variables = {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "DOCKER_HOST": f"unix://{tmp_path}/no-docker.sock",  # Or it removes its old containers.
        "MINISTACK_REGION": account.REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "TMPDIR": str(tmp_path),
        "PATH": f"{python.parent}{os.pathsep}{os.defpath}",
    }

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (tmp_path / "emulator.log").open("wb") as log:
        emulator = processes.start(
            [python, Path(__file__).with_name("emulator.py")], log, variables
        )
    try:
        wait_until(is_listening, "ministack", timeout=120)
        yield Account(port, tmp_path)
    finally:
        processes.stop(emulator)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "handler", folder / "handler")
    for name in ("template.yaml", "samconfig.yaml"):
        shutil.copy(ROOT / name, folder)
    return folder


def snippet_under(heading):
    section = (ROOT / "docs/install.md").read_text().partition(heading)[2]
    return section.split("```")[1]


@pytest.mark.release
def test_create_upgrade_rotate_go_private_and_delete(aws, checkout, tmp_path):
    last_release = unpack(RELEASES[-1], tmp_path / "last").parent
    aws.run(f"sam build; {DEPLOY} --parameter-overrides ClusterName=prod Gate=true", last_release)
    before = aws.outputs()
    first = aws.gate_variables()["LASTCALL_GATE_TOKEN"]
    assert aws.gate_status(first) == 200

    unbuilt = aws.run(DEPLOY, checkout, check=False)
    assert unbuilt.returncode != 0
    assert ".aws-sam/build/template.yaml" in unbuilt.stdout

    aws.run(f"sam build; {DEPLOY}", checkout)
    assert aws.outputs() == before | {"Version": VERSION}
    assert aws.gate_status(first) == 200
    assert aws.function("FunctionName")["Environment"]["Variables"]["LASTCALL_GATE_ROLE_ID"]

    build, both_work, apply, forget_old = re.split(
        r"(?<!\\)\n", snippet_under("### Rotate the secret").strip()
    )
    aws.run(f"{both_work}\n{apply}", checkout)
    second = aws.gate_variables()["LASTCALL_GATE_TOKEN"]
    assert build == "sam build"
    assert f"/{second}\n" in (aws.folder / "applied.yaml").read_text()
    assert aws.gate_status(first) == 200
    assert aws.gate_status(second) == 200
    aws.run(forget_old, checkout)
    assert aws.gate_status(first) == 404
    assert aws.gate_status(second) == 200

    ec2 = aws.client("ec2")
    subnet = ec2.describe_subnets()["Subnets"][0]
    group = ec2.describe_security_groups()["SecurityGroups"][0]["GroupId"]
    network = f"GateVpcId={subnet['VpcId']} GateSubnetIds={subnet['SubnetId']}"
    private = f"{DEPLOY} --parameter-overrides Gate=private"
    assert "needs GateVpcId" in " ".join(aws.run(private, checkout, check=False).stdout.split())
    aws.run(f"{private} {network} GateSourceGroupId={group}", checkout)
    (endpoint,) = ec2.describe_vpc_endpoints()["VpcEndpoints"]
    assert endpoint["VpcEndpointId"] in aws.gate_variables()["LASTCALL_GATE_ENDPOINT"]
    assert aws.client("apigatewayv2").get_apis()["Items"] == []
    assert aws.gate_status(first) == 404
    assert aws.gate_status(second) == 200

    aws.run("sam delete --stack-name lastcall --no-prompts --region eu-west-1", checkout)
    assert aws.client("lambda").list_functions()["Functions"] == []
    assert aws.client("apigateway").get_rest_apis()["items"] == []
    assert aws.client("dynamodb").list_tables()["TableNames"] == []
    assert not aws.client("sqs").list_queues().get("QueueUrls")


def test_a_guided_deploy_takes_the_defaults_and_the_built_function_runs(aws, checkout):
    declared = source()["Parameters"]
    answers = ["lastcall", account.REGION]
    answers += [
        "prod" if name == "ClusterName" else "-" if rules.get("NoEcho") else ""
        for name, rules in declared.items()
    ]

    aws.run("sam build; sam deploy --guided", checkout, answers="\n".join(answers) + "\n" * 20)

    function = aws.function("FunctionName")
    reply = aws.client("lambda").invoke(
        FunctionName=function["FunctionName"],
        Payload=json.dumps({"detail-type": "Scheduled Event"}),
    )
    assert json.load(reply["Payload"]) == {"batchItemFailures": []}
    assert int(function["MemorySize"]) == 1769
    saved = tomllib.loads((checkout / "samconfig.toml").read_text())
    assert 'MaxHold=""' in saved["default"]["deploy"]["parameters"]["parameter_overrides"]
