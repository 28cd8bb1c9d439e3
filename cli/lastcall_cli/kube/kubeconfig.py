"""The user's kubeconfig, read as kubectl reads it."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from lastcall.errors import LastcallError, SignInError
from lastcall.kube.client import Kube, api_client

_TIMEOUTS = (10, 30)  # To connect, and to read. A person can wait longer than a pass can.


class _LoggedFailure(logging.Handler):
    """Keeps the last error logged: the exception being handled, or else the message."""

    error: BaseException | str = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.error = sys.exception() or record.getMessage()


class _Loader(KubeConfigLoader):
    def _load_from_exec_plugin(self) -> bool | None:
        """Runs the plugin, or raises SignInError. The pinned library only logs a failure."""
        failure, root = _LoggedFailure(logging.ERROR), logging.getLogger()
        root.addHandler(failure)
        try:
            worked: bool | None = super()._load_from_exec_plugin()  # type: ignore[no-untyped-call]
        finally:
            root.removeHandler(failure)
        if failure.error and not worked:
            command = dict(self._user["exec"].value).get("command")  # type: ignore[index]
            raise SignInError(_plugin_failure(command, failure.error))
        return worked


def open_cluster(context: str | None) -> Kube:
    """A client for the cluster of this context, or of the current context."""
    try:
        configuration = _load(context)
        ca_file = configuration.ssl_ca_cert if configuration.verify_ssl else None
        ca_bundle = Path(ca_file).read_text() if ca_file else None
        return Kube(api_client(configuration, ca_bundle), _TIMEOUTS)
    except SignInError:
        raise
    except Exception as error:
        raise LastcallError(
            f"The kubeconfig cannot be used: {_cause_of(error)}. "
            "Run `aws eks update-kubeconfig --name CLUSTER`, or pass --context."
        ) from error


def _load(context: str | None) -> Configuration:
    configuration = Configuration()
    loader = _Loader(_merged(), context, config_base_path=None)  # type: ignore[no-untyped-call]
    loader.load_and_set(configuration)  # type: ignore[no-untyped-call]
    if getattr(loader, "proxy", None):  # NO_PROXY is only for a proxy from the environment.
        configuration.no_proxy = None
    if configuration.proxy:
        # kubectl lets the proxy look the name up. A private endpoint's is known only there.
        configuration.proxy = configuration.proxy.replace("socks5://", "socks5h://", 1)
    return configuration


def context_for(endpoint: str) -> str | None:
    """A context whose cluster is at this endpoint. The current one goes first."""
    try:
        config = _merged().value
        servers = {cluster["name"]: cluster["cluster"]["server"] for cluster in config["clusters"]}
        found = [
            str(context["name"])
            for context in config["contexts"]
            if servers.get(context["context"]["cluster"], "").lower().rstrip("/")
            == endpoint.lower()
        ]
    except Exception:
        return None  # Loading it says what is wrong.
    return min(found, key=lambda name: name != config.get("current-context"), default=None)


def namespace_of(context: str | None) -> str:
    """The namespace that kubectl uses without -n. Call it once the kubeconfig has loaded."""
    loader = _Loader(_merged(), context, config_base_path=None)  # type: ignore[no-untyped-call]
    return str(loader.current_context["context"].get("namespace") or "default")


def _cause_of(error: Exception) -> str:
    """What is wrong with a kubeconfig, without quotes from it: they may hold a token or a key."""
    if mark := getattr(error, "problem_mark", None):
        return f"{getattr(error, 'problem', '')}, in line {mark.line + 1} of {mark.name}"
    return str(error).partition("{")[0].rstrip("./ ")


def _merged() -> Any:
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    config = KubeConfigMerger(files).config  # type: ignore[no-untyped-call]
    if config is None:
        raise LastcallError(f"there is none at {files}")
    return config


def _plugin_failure(command: object, error: BaseException | str) -> str:
    if isinstance(error, FileNotFoundError):
        return f"The kubeconfig signs in with `{command}`, which is not on the PATH. Install it."
    # At a terminal the plugin writes there itself, and the library trips over the missing text.
    cause = "its message is above" if isinstance(error, AttributeError) else str(error)
    return (
        f"The kubeconfig signs in with `{command}`, which failed: "
        f"{cause.removeprefix('exec: ')[:400].rstrip('.')}. Sign in again, or pass --context."
    )
