"""What a container's image and hooks say about how it stops."""

import re

from lastcall.kube.client import Json

_SHELL = re.compile(r"(?:\S*/)?(?:ba|da|a|z)?sh\s+-[a-z]*c\s+")
_DELAY = re.compile(
    r"(?:exec\s+)?(?:\S*/)?(?:sleep\s+|kong\s+quit\s+--wait[= ])([0-9]{1,6}(?:\.[0-9]+)?)([sm]?)"
)
_HARMLESS = {"echo", "printf", "date", "logger", "touch", "set", "true", ":", ""}
_SIDECAR = re.compile(
    r"istio-proxy|linkerd2?-proxy|kuma-sidecar|consul-dataplane|envoy|vault-agent|cloud-?sql-proxy"
    r"|daprd|fluent-?bit|fluentd|filebeat|promtail|xray-daemon|otel-collector|sidecar"
)


def program_of(container: Json) -> tuple[str, str]:
    """The image's name without its registry, and its tag."""
    image = container.get("image", "").partition("@")[0]
    program, _, tag = image.rpartition("/")[2].partition(":")
    return program, tag


def serves_on_for(container: Json) -> float:
    """For how long its preStop hook is known to leave it serving.

    Any command before the delay that is not known to be harmless may have closed its socket.
    """
    hook = container.get("lifecycle", {}).get("preStop", {})
    script = " ".join(hook.get("exec", {}).get("command", [])).strip()
    if shell := _SHELL.match(script):
        script = script[shell.end() :]
    for command in map(str.strip, re.split(r";|&&|\n", script)):
        if delay := _DELAY.fullmatch(command):
            return float(delay[1]) * (60 if delay[2] == "m" else 1)
        program = command.partition(" ")[0].rpartition("/")[2]
        if program not in _HARMLESS or re.search(r"[|`(]|&(?![0-9])", command):
            break
    return float(hook.get("sleep", {}).get("seconds", 0))


def only_sidecars_run(spec: Json, status: Json) -> bool:
    """Whether its own containers have ended for good, beside known helpers that never will."""
    policy, states = spec.get("restartPolicy", "Always"), status.get("containerStatuses", [])

    def has_ended(state: Json) -> bool:
        ended = state.get("state", {}).get("terminated")
        return ended is not None and (policy == "Never" or ended.get("exitCode") == 0)

    own = [state for state in states if not _SIDECAR.search(state.get("name", ""))]
    return policy != "Always" and 0 < len(own) < len(states) and all(map(has_ended, own))
