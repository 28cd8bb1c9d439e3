"""A real etcd, kube-apiserver and kube-controller-manager on loopback, with RBAC on."""

import json
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

import urllib3
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from werkzeug import Request

from lastcall_sandbox import DATA, processes
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError
from lastcall_sandbox.cluster.authenticator import Authenticator
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.serving import serve
from lastcall_sandbox.timing import wait_until

_VARIABLES = {"ETCD_UNSUPPORTED_ARCH": "arm64"}  # etcd needs it to start there.
# Idle threads and frequent garbage collection would double the cost of a light load.
FOR_A_LIGHT_LOAD = {"GOMAXPROCS": "1", "GOGC": "400"}


class ControlPlane:
    """Starts the control plane's processes, which stop when `stack` closes."""

    def __init__(self, stack: ExitStack, binaries: Path, folder: Path) -> None:
        self._stack = stack
        self._binaries = binaries
        self._folder = folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        etcd_port, peer_port, self.port = processes.free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file = folder / "certs" / "apiserver.crt"
        self.kubeconfig = folder / "kubeconfig"
        self.authenticator = Authenticator()
        token = secrets.token_hex(16)
        self.admin = Admin(self.url, self.ca_file, token)

        self._start_etcd(f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}")
        self._start_api_server(f"http://127.0.0.1:{etcd_port}", token)
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        self.kubeconfig.write_text(_kubeconfig(cluster, {"token": token}))

    def finish_starting(self) -> None:
        """Waits for the API server, starts the controllers, and applies lastcall's RBAC.

        This is not in the constructor, so that the caller can do other work meanwhile.
        """
        wait_until(self._is_ready, "kube-apiserver", timeout=120)
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            # The node lifecycle controller would mark Nodes as NotReady: no kubelet is real.
            "--controllers=deployment,replicaset,daemonset,statefulset,job,disruption,"
            "endpointslice,garbagecollector,namespace,pvc-protection,pv-protection,"
            "clusterrole-aggregation",
        )
        for manifest in yaml.safe_load_all((DATA / "rbac.yaml").read_text()):
            self.admin.create(manifest)

    def start_scheduler(self) -> str:
        """Starts the real kube-scheduler, once. Returns the schedulerName that selects it."""
        name = "kube-scheduler"
        if name not in self._running:
            config = {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "clientConnection": {"kubeconfig": str(self.kubeconfig)},
                "leaderElection": {"leaderElect": False},
                "profiles": [{"schedulerName": name}],
            }
            (self._folder / "scheduler.json").write_text(json.dumps(config))
            self._start(name, f"--config={self._folder / 'scheduler.json'}", "--secure-port=0")
        return name

    def _start_etcd(self, url: str, peer_url: str) -> None:
        self._start(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        )

    def _start_api_server(self, etcd_url: str, token: str) -> None:
        key, tokens, webhook = (self._folder / name for name in ("sa.key", "tokens", "webhook"))
        key.write_bytes(
            rsa.generate_private_key(65537, 2048).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        address = self._stack.enter_context(serve(Request.application(self.authenticator.app)))
        webhook.write_text(_kubeconfig({"server": f"http://{address}"}, {}))
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self.ca_file.parent}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://sandbox.invalid",
            "--service-cluster-ip-range=172.20.0.0/16",
            f"--token-auth-file={tokens}",
            f"--authentication-token-webhook-config-file={webhook}",
            "--authentication-token-webhook-cache-ttl=1s",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
        )

    def _start(self, name: str, *flags: str) -> None:
        with (self._folder / f"{name}.log").open("wb") as log:
            # The gate shows the API server's own certificate, in place of a public one.
            variables = _VARIABLES | FOR_A_LIGHT_LOAD | {"SSL_CERT_FILE": str(self.ca_file)}
            self._running[name] = processes.start([self._binaries / name, *flags], log, variables)
        self._stack.callback(processes.stop, self._running[name])

    def _is_ready(self) -> bool:
        for name, process in self._running.items():
            if process.poll() is not None:
                log = (self._folder / f"{name}.log").read_text(errors="replace")
                raise SandboxError(
                    f"{name} exited during start-up. Its log ends with:\n{log[-1500:]}"
                )
        try:
            return self.admin.open("GET", "/readyz", None, {}, timeout=5).data == b"ok"
        except (urllib3.exceptions.HTTPError, RefusedError):
            return False


def _kubeconfig(cluster: Json, user: Json) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
    )
