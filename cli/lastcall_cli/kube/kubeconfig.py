"""Reads the user's kubeconfig as kubectl does, and says why if it cannot be used."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from lastcall.errors import LastcallError, SignInError
from lastcall.kube.client import Kube, api_client

_TIMEOUTS = (10, 30)  # To connect, and to read. A person can wait longer than the function.


class _LoggedFailure(logging.Handler):
    """A logging handler that keeps the last error: the current exception, or else the message."""

    error: BaseException | str = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.error = sys.exception() or record.getMessage()


class _Loader(KubeConfigLoader):
    def _load_from_exec_plugin(self) -> bool | None:
        """Runs the kubeconfig's credential plugin, and raises SignInError if that fails.

        The kubernetes library only logs the failure, so this listens to the log.
        """
        failure = _LoggedFailure(logging.ERROR)
        logging.root.addHandler(failure)
        try:
            worked: bool | None = super()._load_from_exec_plugin()  # type: ignore[no-untyped-call]
        finally:
            logging.root.removeHandler(failure)
        if failure.error and not worked:
            command = dict(self._user["exec"].value).get("command")  # type: ignore[index]
            raise SignInError(_plugin_failure(command, failure.error))
        return worked


def open_cluster(context: str | None) -> Kube:
    """Returns a Kubernetes client for this kubeconfig context, or for the current context."""
    configuration = Configuration()
    try:
        loader = _Loader(_merged(), context, config_base_path=None)  # type: ignore[no-untyped-call]
        loader.load_and_set(configuration)  # type: ignore[no-untyped-call]
        if getattr(loader, "proxy", None):  # NO_PROXY is only for a proxy from the environment.
            configuration.no_proxy = None
        if configuration.proxy:
            # As in kubectl, the proxy resolves the host name, which may be private to a VPC.
            configuration.proxy = configuration.proxy.replace("socks5://", "socks5h://", 1)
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


def context_for(endpoint: str) -> str | None:
    """Returns the name of a kubeconfig context for this API server, preferring the current one."""
    try:
        config = _merged().value
        servers = {cluster["name"]: cluster["cluster"]["server"] for cluster in config["clusters"]}
        names = [
            str(context["name"])
            for context in config["contexts"]
            if servers.get(context["context"]["cluster"], "").lower().rstrip("/")
            == endpoint.lower()
        ]
    except Exception:
        return None  # `open_cluster` will say what is wrong with the kubeconfig.
    return min(names, key=lambda name: name != config.get("current-context"), default=None)


def namespace_of(context: str | None) -> str:
    """Returns the context's default namespace. Call it only after `open_cluster` has succeeded."""
    loader = _Loader(_merged(), context, config_base_path=None)  # type: ignore[no-untyped-call]
    return str(loader.current_context["context"].get("namespace") or "default")


def _cause_of(error: Exception) -> str:
    """Says what is wrong with a kubeconfig without quoting the file, which may hold a token."""
    if mark := getattr(error, "problem_mark", None):
        return f"{getattr(error, 'problem', '')}, in line {mark.line + 1} of {mark.name}"
    return str(error).partition("{")[0].rstrip("./ ")


def _merged() -> Any:
    """Returns the contents of all the user's kubeconfig files, merged."""
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    config = KubeConfigMerger(files).config  # type: ignore[no-untyped-call]
    if config is None:
        raise LastcallError(f"there is no such file at {files}")
    return config


def _plugin_failure(command: object, error: BaseException | str) -> str:
    """Returns the message for a credential plugin that failed or is not installed."""
    if isinstance(error, FileNotFoundError):
        return f"The kubeconfig signs in with `{command}`, which is not on the PATH. Install it."
    # At a terminal the plugin writes there itself, and the library trips over the missing text.
    cause = "its message is above" if isinstance(error, AttributeError) else str(error)
    return (
        f"The kubeconfig signs in with `{command}`, which failed: "
        f"{cause.removeprefix('exec: ')[:400].rstrip('.')}. Sign in again, or pass --context."
    )
