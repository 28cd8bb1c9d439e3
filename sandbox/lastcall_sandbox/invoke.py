"""`lastcall invoke`: prepares a sandbox for one event, and prints the handler's log."""

import re
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any

from lastcall.clock import parse_time
from lastcall.drain.model.reminders import Launch
from lastcall.errors import LastcallError
from lastcall.events import (
    Event,
    HookEvent,
    LaunchEvent,
    Maintenance,
    Notice,
    RefreshEvent,
    SpotWarning,
    Tick,
)
from lastcall.messages import read_events, unwrap
from lastcall_cli.output import say
from lastcall_sandbox import DATA
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.event_files import read_event_file
from lastcall_sandbox.rig import start_rig
from lastcall_sandbox.sandbox import Sandbox

_SAMPLES = DATA / "events"


def invoke_in_sandbox(file: Path) -> None:
    """Runs the handler on the file's event, until the drains that it starts are over."""
    payload = read_event_file(_find(file))
    events = read_events(payload)
    hooks = [event.hook for event in events if isinstance(event, HookEvent)]
    parameters = {"NlbMinDrain": "3s", "OnRebalance": "drain", "RebalanceWait": "87600h"}
    if hooks and re.fullmatch(r"[A-Za-z0-9_/-]+", hooks[0]):
        parameters["HookName"] = hooks[0]

    say("Starting a local sandbox. AWS is simulated, and delays are shortened.", "dim", stderr=True)
    with start_rig() as rig, Sandbox(rig, parameters, namespace="shop") as sandbox:
        _prepare(sandbox, events)
        _schedule_maintenance(sandbox, payload)
        sandbox.function.listeners.append(timeline_printer())
        sandbox.function.invoke(payload)
        sandbox.start_trigger()
        sandbox.run(lambda: _is_quiet(sandbox), "3m", "The end of the drain")
        sandbox.run_for(0.3)  # For the function's last lines.


def _is_quiet(sandbox: Sandbox) -> bool:
    """Whether no launch is held, and each open drain has emptied its node.

    A drain that began before any hook stays open, because nothing here terminates its instance.
    """
    contents = sandbox.journal.read_open()
    is_launching = any(isinstance(reminder, Launch) for reminder in contents.reminders)
    return not is_launching and all(drain.timing.emptied_at for drain in contents.drains)


def timeline_printer(*, stderr: bool = False) -> Callable[[dict[str, Any]], None]:
    """Returns a listener that prints the function's log lines, timed from now."""
    started = time.monotonic()

    def show(line: dict[str, Any]) -> None:
        text = line.get("detail") or line["message"]
        if line["message"] == "Drain finished":
            text = f"Drain finished: {line['outcome']}, held for {line['held_seconds']}s"
        elif cause := line.get("reason") or line.get("error"):
            text = f"{text}: {cause}"
        style = "" if line["level"] == "INFO" else "yellow"
        about = f"{line.get('instance', '-'):<19}"
        say(f"{time.monotonic() - started:6.1f}s  {about}  {text}", style, stderr=stderr)

    return show


def _find(file: Path) -> Path:
    if file.exists():
        return file
    sample = _SAMPLES / f"{file.name.removesuffix('.json')}.json"
    if file.parent in (Path(), Path("events")) and sample.exists():
        return sample
    names = ", ".join(sorted(path.stem for path in _SAMPLES.glob("*.json")))
    raise LastcallError(
        f"There is no file {file}. Give an event file, or a bundled sample: {names}."
    )


def _prepare(sandbox: Sandbox, events: list[Event]) -> None:
    """Creates the instances, pods and load balancer that the events refer to.

    For a tick, it creates a terminating node whose own event was lost.
    """
    sandbox.lose_events = True
    sandbox.add_node()
    leaving: dict[str, tuple[Instance, Event]] = {}
    for event in events:
        if isinstance(event, HookEvent | SpotWarning | Notice) and event.instance_id not in leaving:
            group = event.group if isinstance(event, HookEvent) else "spot-workers"
            leaving[event.instance_id] = sandbox.add_node(group, event.instance_id), event
        elif isinstance(event, Tick):
            instance = sandbox.add_node()
            leaving[instance.id] = instance, event
    for number, (instance, _) in enumerate(leaving.values(), 1):
        sandbox.apps.deployment(f"web{number}", 2, on=instance.node, shutdown="2s")
    sandbox.apps.daemonset("log-shipper", shutdown="1s")
    sandbox.add_balancer("web-nlb", delay="4s", nlb_lag="3s")
    for instance, event in leaving.values():
        destination = event.destination if isinstance(event, HookEvent) else ""
        if destination == "AutoScalingGroup":
            sandbox.groups.replace_root_volume(instance)
        elif isinstance(event, HookEvent | Tick):
            sandbox.groups.terminate(instance, to_pool=destination == "WarmPool")
    for event in events:
        if isinstance(event, LaunchEvent):
            _launch(sandbox, event)
        elif isinstance(event, RefreshEvent):
            sandbox.add_node(event.group)
            sandbox.run_for("1s")  # Launch times are in whole seconds.
            sandbox.cloud.client("autoscaling").start_instance_refresh(
                AutoScalingGroupName=event.group, Preferences={"MinHealthyPercentage": 100}
            )


def _schedule_maintenance(sandbox: Sandbox, payload: object) -> None:
    """Has EC2 list the maintenance that the payload's open Health events announce.

    The function reads only the instance from such an event, and asks EC2 for the window.
    """
    for message, _ in unwrap(payload, 0, {}):
        for event in read_events(message):
            if isinstance(event, Maintenance) and not isinstance(message, str):
                detail = message["detail"]
                if detail.get("statusCode") != "closed":
                    sandbox.maintenance.schedule(
                        event.instance_id,
                        str(detail.get("eventTypeCode")),
                        _health_time(detail.get("startTime")),
                        _health_time(detail.get("endTime")),
                    )


def _health_time(value: object) -> float | None:
    """A time in a Health event, which is written as in e-mail. None if it cannot be read."""
    parts = parsedate_tz(str(value))
    return mktime_tz(parts) if parts else parse_time(value)


def _launch(sandbox: Sandbox, event: LaunchEvent) -> None:
    sandbox.add_node(event.group)
    sandbox.add_launch_hook(event.group)
    sandbox.groups.launch_time = 0.0
    sandbox.groups.join_time = 3.0
    instance = sandbox.groups.launch(event.group, event.instance_id)
    sandbox.run(lambda: instance.actions, "10s", "The launch")
