"""Whatever goes wrong while signing in is one line with its cause, and never exit code 1."""

import json
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from lastcall.aws.session import Aws
from lastcall_cli.kube.kubeconfig import open_cluster
from tests.support.commands import assert_one_line


@pytest.fixture
def kubeconfig(rig, tmp_path, monkeypatch):
    def write(user=None, **fields):
        config = json.loads(Path(rig.control_plane.kubeconfig).read_text())
        config["clusters"][0]["cluster"] |= {
            key.replace("_", "-"): value for key, value in fields.items()
        }
        config["users"][0]["user"] = user or config["users"][0]["user"]
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    return write


def plugin(*command):
    version = "client.authentication.k8s.io/v1beta1"
    return {"exec": {"apiVersion": version, "command": command[0], "args": list(command[1:])}}


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("login_session = arn:aws:iam::123456789012:user/dev", "login session"),
        ("credential_process = sh -c 'echo vault is sealed >&2; exit 1'", "vault is sealed"),
        ("credential_process = echo nonsense", "JSONDecodeError"),
        ("credential_process = no-such-helper", "no-such-helper"),
        ("role_arn = arn:aws:iam::123456789012:role/x\nsource_profile = gone", '"gone"'),
        ("sso_session = gone\nsso_account_id = 123456789012\nsso_role_name = x", '"gone"'),
        ("[broken", "Unable to parse config file"),
    ],
)
def test_aws_credentials_that_do_not_work(rig, lastcall, tmp_path, monkeypatch, profile, cause):
    (tmp_path / "config").write_text(f"[profile dev]\n{profile}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_one_line(lastcall("leaks", "sandbox", "--profile", "dev"), cause)


def test_an_endpoint_that_is_no_url(rig, lastcall, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "not a url")
    assert_one_line(lastcall("leaks", "sandbox"), "Invalid endpoint")


def test_kubeconfigs_that_do_not_work(cluster, lastcall, kubeconfig, tmp_path):
    for fields, cause in (
        ({"user": plugin("sh", "-c", "echo token has expired >&2; exit 255")}, "token has expired"),
        ({"user": plugin("no-such-plugin")}, "`no-such-plugin`, which is not on the PATH"),
        ({"user": plugin("echo", "hello")}, "failed to decode"),
        ({"proxy_url": "ftp://127.0.0.1:9"}, "unsupported scheme ftp"),
        ({"proxy_url": "socks5://127.0.0.1:9", "server": "https://eks.invalid"}, "refused"),
    ):
        kubeconfig(**fields)
        assert_one_line(lastcall("plan", cluster.node), cause)

    kubeconfig(user={"token": "SECRET"})
    misspelt = (tmp_path / "kubeconfig").read_text().replace('"user": {', '"usr": {')
    for text, cause in (
        ("users:\n- token: SECRET: x", "in line 2 of"),
        (misspelt, "Expected key user"),
    ):
        (tmp_path / "kubeconfig").write_text(text)
        result = lastcall("plan", cluster.node)
        assert_one_line(result, "The kubeconfig cannot be used", cause)
        assert "SECRET" not in result.err


def test_a_socks_proxy_gets_the_name_to_look_up(cluster, rig, lastcall, kubeconfig):
    asked = []

    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(64)
            self.request.sendall(bytes([5, 0]))
            asked.append(self.request.recv(300)[5:-2])
            self.request.sendall(bytes([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]))
            with socket.create_connection(("127.0.0.1", rig.control_plane.port)) as server:
                threading.Thread(target=pipe, args=(server, self.request), daemon=True).start()
                pipe(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads = True
        proxy.block_on_close = False
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"socks5://127.0.0.1:{proxy.server_address[1]}"
        kubeconfig(server="https://private.invalid", tls_server_name="kubernetes", proxy_url=url)
        result = lastcall("plan", cluster.node)
        proxy.shutdown()

    assert result.code == 0
    assert set(asked) == {b"private.invalid"}


def test_a_command_is_more_patient_than_the_function(rig):
    function, command = (aws.client("sqs").meta.config for aws in (Aws(), Aws.for_user(None, None)))
    assert function.read_timeout < 5 < 20 < command.read_timeout
    assert open_cluster(None)._timeouts[1] > 20


def test_a_bug_does_not_exit_as_a_leak_does(rig, lastcall, monkeypatch):
    monkeypatch.setattr(
        "lastcall_cli.commands.teardown.run.TeardownCommand.leaks", lambda *a, **k: {}["x"]
    )
    assert_one_line(lastcall("leaks", "sandbox"), "KeyError", "LASTCALL_TRACEBACK")
