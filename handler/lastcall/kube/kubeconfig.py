"""The user's kubeconfig, read as kubectl reads it."""

import logging
import os
from logging.handlers import BufferingHandler
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from lastcall.errors import LastcallError, SignInError


class _Loader(KubeConfigLoader):
    def _load_from_exec_plugin(self) -> bool | None:
        """The library only logs a plugin's failure, and goes on as nobody."""
        heard, root = BufferingHandler(capacity=100), logging.getLogger()
        heard.setLevel(logging.ERROR)
        root.addHandler(heard)
        try:
            worked: bool | None = super()._load_from_exec_plugin()  # type: ignore[no-untyped-call]
        finally:
            root.removeHandler(heard)
        if heard.buffer and not worked:
            command = dict(self._user["exec"].value).get("command")  # type: ignore[index]
            raise SignInError(_plugin_failure(command, heard.buffer[-1].getMessage()))
        return worked


def load(context: str | None) -> Configuration:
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
        servers = {one["name"]: one["cluster"]["server"] for one in config["clusters"]}
        found = [
            str(one["name"])
            for one in config["contexts"]
            if servers.get(one["context"]["cluster"], "").lower().rstrip("/") == endpoint.lower()
        ]
    except Exception:
        return None  # Loading it says what is wrong.
    return min(found, key=lambda name: name != config.get("current-context"), default=None)


def cause_of(error: Exception) -> str:
    """Without what the libraries quote from the file, which may hold a token or a key."""
    if mark := getattr(error, "problem_mark", None):
        return f"{getattr(error, 'problem', '')}, in line {mark.line + 1} of {mark.name}"
    return str(error).partition("{")[0].rstrip("./ ")


def _merged() -> Any:
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    config = KubeConfigMerger(files).config  # type: ignore[no-untyped-call]
    if config is None:
        raise LastcallError(f"there is none at {files}")
    return config


def _plugin_failure(command: object, said: str) -> str:
    if "No such file or directory" in said and "process returned" not in said:
        return f"The kubeconfig signs in with `{command}`, which is not on the PATH. Install it."
    if "'NoneType' object has no attribute 'strip'" in said:  # It wrote to the terminal itself.
        said = "its message is above"
    return (
        f"The kubeconfig signs in with `{command}`, which failed: "
        f"{said.removeprefix('exec: ')[:400].rstrip('.')}. Sign in again, or pass --context."
    )
