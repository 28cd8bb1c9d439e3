"""Converts the records that earlier releases stored. No other module knows their layout."""

import re
from collections import defaultdict

from lastcall.drain.model.record import UID_PREFIX, Closing, InstanceFacts, Orders, Progress, Timing
from lastcall.drain.model.words import Stored
from lastcall.evictors import profile_of
from lastcall.type_aliases import Json

# Release 0.2.0 also put these on a detached pod.
OLD_POD_ANNOTATIONS = {"lastcall/drain": "evict"}
OLD_POD_LABELS = ("lastcall/detached",)

_GROUPS: dict[str, type[Stored]] = {
    "instance": InstanceFacts,
    "timing": Timing,
    "closing": Closing,
    "progress": Progress,
    "orders": Orders,
}
_FLAGS = {"stopping": "is_stopping", "sessions": "is_session", "to_force": "is_to_be_forced"}


def drain_from_format_1(old: Json) -> Json:
    """Converts a stored drain from format 1, which had no nested fields. It changes `old`."""
    pods = _take_pods(old)
    if gate := old.get("gate"):
        _convert_gate(gate, pods)
    for name, group in _GROUPS.items():
        old[name] = {field: old.pop(field) for field in group.model_fields if field in old}
    if "outcome" in old and "hook" in old and "heard_by" not in old["hook"]:
        old["unvouched"] = ["its disruptions, as release 0.1.0 recorded none"]
    old["waits"] = [*_stages_in_timeline(old), *old.get("waits", ())]
    return old | {"pods": pods}


def _take_pods(old: Json) -> dict[str, Json]:
    """Builds one entry for each pod from format 1's collections, which each held one fact."""
    pods = defaultdict[str, Json](dict)
    for collection, flag in _FLAGS.items():
        for uid, title in old.pop(collection, {}).items():
            pods[uid] |= {"pod": title, flag: True, "is_awaited": True}
    for uid, exposure in old.pop("exposures", {}).items():
        is_to_stop = exposure.pop("stopping", False)
        pods[uid] |= {"pod": exposure["pod"], "exposure": exposure, "is_to_stop": is_to_stop}
    for uid in old.pop("detached", ()):
        pods[uid]["may_be_detached"] = True
    for collection, field in (("unlisted", "unlisting"), ("refused_means", "refused_means")):
        for uid, value in old.pop(collection, {}).items():
            pods[uid][field] = value
            pods[uid].setdefault("relies_on", value.pop("relies_on", []))
    refusers = old.pop("refusers", {})
    since = old.pop("refused_since", {})
    for uid, cause in old.pop("refusals", {}).items():
        refusal = {"since": since.get(uid, old["started_at"]), "by": refusers.get(uid, {})}
        pods[uid]["refusal"] = refusal | {"cause": cause}
    workloads = old.pop("workloads", {})
    owners = old.pop("owners", {})
    awaited = {blocker["subject"] for blocker in old.get("blockers", ())}
    for state in pods.values():
        state["workload"] = workloads.get(state.get("pod"), "")
        state["owner"] = owners.get(state["workload"])
        state.setdefault("is_awaited", state.get("pod") in awaited)
        if state.get("is_stopping"):
            state["ending"] = "stopped"
    return pods


def _convert_gate(gate: Json, pods: dict[str, Json]) -> None:
    """Converts format 1's list of requested evictions, `asked`, into the gate's `asks`."""
    profile = profile_of(gate["evictor"])
    ask = {
        "user": gate["user"],
        "first_at": gate["since"],
        "is_retried": True,
        "lapses_at": profile.ask_lasts and gate["seen_at"] + 2 * profile.ask_lasts,
        "is_owed": not profile.dry_run_after,
    }
    gate["asks"] = dict.fromkeys(gate.pop("asked", ()), ask)
    gate.pop("unasked", None)
    evicted = gate.pop("evicted", ())
    for uid, state in pods.items():
        state["has_consent"] = uid[:UID_PREFIX] in evicted


def _stages_in_timeline(old: Json) -> list[Json]:
    """Rebuilds the time spent in each stage from the timeline, as release 0.1.0 stored no more."""
    until = old["waits"][0]["began_at"] if "waits" in old else old.get("released_at")
    begun = [
        (entry["at"], match[1])
        for entry in old.get("timeline", ())
        if until is None or entry["at"] < until - 1
        if (match := re.match(r"Stage ([a-z-]+): waiting for ", entry["text"]))
    ]
    ends = [*(at for at, _ in begun[1:]), until]
    return [
        {"stage": stage, "began_at": at}
        | ({"seconds": end - at, "ended_at": end} if end else {"since": at})
        for (at, stage), end in zip(begun, ends, strict=False)
    ]
