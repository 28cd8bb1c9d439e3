"""Reads how the cluster's external-dns is configured, from the flags of its pods.

external-dns keeps DNS records for Services and Ingresses. Beside each record it writes a TXT
record with its owner ID, which is the only sign of which cluster the record belongs to.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from lastcall.drain.model.teardown_marker import EXTERNAL_DNS, runs
from lastcall.durations import parse_duration
from lastcall.kube.client import Kube
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.pods import PODS
from lastcall.type_aliases import Json

DEFAULT_OWNER = "default"
_DEFAULT_INTERVAL = 60.0


@dataclass(frozen=True)
class ExternalDns:
    """The configuration of one installation of external-dns."""

    owner: str  # The owner ID in its TXT records.
    prefix: str = ""  # What it puts before and after the first label of a TXT record's name.
    suffix: str = ""
    policy: str = "sync"  # No other policy deletes records.
    interval: float = _DEFAULT_INTERVAL
    running: bool = False
    obstacle: str = ""  # Why its records cannot be told from other records. Empty if they can.
    is_guess: bool = False  # Neither a pod nor the user gave the owner ID.


def find_external_dns(kube: Kube) -> list[ExternalDns]:
    """The configuration of each installation of external-dns that writes to Route 53."""
    installations = []
    for manifest in kube.list(PODS):
        pod = parse_pod(manifest)
        if runs(pod, EXTERNAL_DNS) and pod.is_live:
            flags = _flags(manifest["spec"]["containers"])
            if flags.get("provider") == "aws":
                installations.append(_set_up(flags, running=pod.phase == "Running"))
    return list(dict.fromkeys(installations))


def _flags(containers: list[Json]) -> dict[str, str]:
    """The flags of external-dns, from its containers' arguments and environment variables.

    A value that comes from a Secret or a ConfigMap is given as `$(NAME)`.
    """
    flags = {}
    for container in containers:
        for variable in container.get("env", []):
            name = variable["name"]
            if name.startswith("EXTERNAL_DNS_"):
                flag = name.removeprefix("EXTERNAL_DNS_").lower().replace("_", "-")
                flags[flag] = f"$({name})" if "valueFrom" in variable else variable.get("value", "")
        words = container.get("command", []) + container.get("args", [])
        for word, following in zip(words, [*words[1:], "--"], strict=False):
            if word.startswith("--"):
                flag, equals, value = word[2:].partition("=")
                if not equals:
                    value = "true" if following.startswith("--") else following
                flags[flag] = value
    return flags


def _set_up(flags: Mapping[str, str], *, running: bool) -> ExternalDns:
    owner = flags.get("txt-owner-id", DEFAULT_OWNER)
    try:
        interval = parse_duration(flags.get("interval", ""))
    except ValueError:
        interval = _DEFAULT_INTERVAL
    obstacle = ""
    if flags.get("registry", "txt") != "txt":
        obstacle = "keeps no TXT records"
    elif flags.get("txt-encrypt-enabled", "false") != "false":
        obstacle = "encrypts its TXT records"
    elif "$(" in owner:
        obstacle = "takes its owner ID from a variable"
    return ExternalDns(
        owner,
        flags.get("txt-prefix", ""),
        flags.get("txt-suffix", ""),
        flags.get("policy", "sync"),
        interval,
        running,
        obstacle,
    )
