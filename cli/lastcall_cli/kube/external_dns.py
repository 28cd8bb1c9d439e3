"""How the cluster's external-dns is set up, read from its pods."""

from collections.abc import Mapping
from dataclasses import dataclass

from lastcall.drain.model.teardown_marker import EXTERNAL_DNS, runs
from lastcall.durations import parse_duration
from lastcall.kube.client import Json, Kube
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.pods import PODS

DEFAULT_OWNER = "default"
_INTERVAL = 60.0


@dataclass(frozen=True)
class ExternalDns:
    owner: str = DEFAULT_OWNER  # What its TXT records carry, to say that a record is its own.
    prefix: str = ""  # Around the first label of such a TXT record's name.
    suffix: str = ""
    policy: str = "sync"  # Only this one deletes records.
    interval: float = _INTERVAL
    running: bool = False
    opaque: str = ""  # Why its records cannot be told from others.
    is_guess: bool = False  # Neither a pod nor the user gave the owner id.


def find_external_dns(kube: Kube) -> list[ExternalDns]:
    """The set-ups of external-dns that write to Route 53."""
    found = []
    for manifest in kube.list(PODS):
        pod = parse_pod(manifest)
        if runs(pod, EXTERNAL_DNS) and pod.is_live:
            flags = _flags(manifest["spec"]["containers"])
            if flags.get("provider") == "aws":
                found.append(_set_up(flags, running=pod.phase == "Running"))
    return list(dict.fromkeys(found))


def _flags(containers: list[Json]) -> dict[str, str]:
    """The flags, from arguments and variables. A value that is kept elsewhere reads `$(NAME)`."""
    flags = {}
    for container in containers:
        for variable in container.get("env", []):
            if variable["name"].startswith("EXTERNAL_DNS_"):
                name = variable["name"].removeprefix("EXTERNAL_DNS_").lower().replace("_", "-")
                flags[name] = (
                    f"$({variable['name']})"
                    if "valueFrom" in variable
                    else variable.get("value", "")
                )
        words = [*container.get("command", []), *container.get("args", [])]
        for word, following in zip(words, [*words[1:], "--"], strict=False):
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                flags[name] = value if equals else "true" if following[:2] == "--" else following
    return flags


def _set_up(flags: Mapping[str, str], *, running: bool) -> ExternalDns:
    owner = flags.get("txt-owner-id", DEFAULT_OWNER)
    try:
        interval = parse_duration(flags.get("interval", "1m"))
    except ValueError:
        interval = _INTERVAL
    reasons = {
        "keeps no TXT records": flags.get("registry", "txt") != "txt",
        "encrypts its TXT records": flags.get("txt-encrypt-enabled", "false") != "false",
        "takes its owner id from a variable": "$(" in owner,
    }
    return ExternalDns(
        owner,
        flags.get("txt-prefix", ""),
        flags.get("txt-suffix", ""),
        flags.get("policy", "sync"),
        interval,
        running,
        next((reason for reason, holds in reasons.items() if holds), ""),
    )
