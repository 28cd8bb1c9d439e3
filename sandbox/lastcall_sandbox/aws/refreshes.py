"""Simulates instance refresh, which replaces a group's instances or root volumes one by one."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from moto.core.exceptions import ServiceException

from lastcall.clock import Clock
from lastcall_sandbox.aws.cloud import Cloud, Params
from lastcall_sandbox.aws.groups import Groups, Instance
from lastcall_sandbox.timing import Timers

_POLL = 1.0
_FAILS_AFTER = 3600.0  # Seconds with no progress.
_EVENTS = {"InProgress": "Started", "Successful": "Succeeded"}


@dataclass
class RunningRefresh:
    """One instance refresh, and the instances that it has yet to replace."""

    group: str
    strategy: str
    preferences: dict[str, Any]
    started_at: float
    todo: list[Instance]
    progress_at: float
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "Pending"
    launched: bool = False  # The next instance's replacement has been launched.

    @property
    def launches_first(self) -> bool:
        """Whether the preferences ask for a launch before each termination."""
        least, most = (
            int(self.preferences.get(f"{which}HealthyPercentage", usual))
            for which, usual in (("Min", 90), ("Max", 100))
        )
        return least == 100 or (most > 100 and least >= 90)


class Refreshes:
    """Answers the instance refresh API. `announce` is called with each event's type and detail."""

    def __init__(
        self,
        cloud: Cloud,
        clock: Clock,
        timers: Timers,
        groups: Groups,
        announce: Callable[[str, dict[str, str]], None],
    ) -> None:
        self.all: list[RunningRefresh] = []
        self._cloud = cloud
        self._clock = clock
        self._timers = timers
        self._groups = groups
        self._announce = announce
        cloud.answer("autoscaling", "StartInstanceRefresh", self._start)
        cloud.answer("autoscaling", "CancelInstanceRefresh", self._cancel)
        cloud.answer("autoscaling", "DescribeInstanceRefreshes", self._describe)

    def _start(self, params: Params) -> object:
        name = params["AutoScalingGroupName"]
        now = self._clock.now()
        todo = self._groups.members(name)
        if self._active(name):
            raise ServiceException("InstanceRefreshInProgress", "A refresh is already in progress")
        strategy = params.get("Strategy", "Rolling")
        preferences = params.get("Preferences", {})
        self.all.append(
            refresh := RunningRefresh(name, strategy, dict(preferences), now, todo, now)
        )
        self._set_status(refresh, "InProgress")
        self._timers.after(_POLL, lambda: self._advance(refresh))
        return {"InstanceRefreshId": refresh.id}

    def _cancel(self, params: Params) -> object:
        """Cancels the refresh. A replacement that has already begun still goes on."""
        refresh = self._active(params["AutoScalingGroupName"])
        if refresh is None:
            raise ServiceException("ActiveInstanceRefreshNotFound", "No refresh is in progress")
        self._set_status(refresh, "Cancelled")
        return {"InstanceRefreshId": refresh.id}

    def _describe(self, params: Params) -> object:
        name = params["AutoScalingGroupName"]
        self._groups.members(name)  # Raises an error for an unknown group.
        described = [
            {
                "InstanceRefreshId": refresh.id,
                "AutoScalingGroupName": name,
                "Status": refresh.status,
                "StartTime": datetime.fromtimestamp(refresh.started_at, UTC),
                "InstancesToUpdate": len(refresh.todo),
                "Preferences": refresh.preferences,
                "Strategy": refresh.strategy,
            }
            for refresh in reversed(self.all)
            if refresh.group == name
        ]
        return {"InstanceRefreshes": described[: int(params.get("MaxRecords", 50))]}

    def _active(self, group: str) -> RunningRefresh | None:
        running = (refresh for refresh in self.all if refresh.status in ("Pending", "InProgress"))
        return next((refresh for refresh in running if refresh.group == group), None)

    def _advance(self, refresh: RunningRefresh) -> None:
        with self._cloud.lock:
            if refresh.status != "InProgress":
                return
            members = self._groups.members(refresh.group)
            now = self._clock.now()
            refresh.todo = [
                instance for instance in refresh.todo if any(instance is other for other in members)
            ]
            if any(
                instance.state.lifecycle_state == "Terminating:Wait" for instance in refresh.todo
            ):
                refresh.progress_at = now  # A termination hook may take its time.
            if all(self._is_warm(refresh, instance) for instance in members):
                self._next(refresh)
            elif now > refresh.progress_at + _FAILS_AFTER:
                self._set_status(refresh, "Failed")
        self._timers.after(_POLL, lambda: self._advance(refresh))

    def _is_warm(self, refresh: RunningRefresh, instance: Instance) -> bool:
        """Whether the instance is in service and warmed up, with or without a working Node."""
        warmup = int(refresh.preferences.get("InstanceWarmup", 0))
        is_in_service = instance.state.lifecycle_state == "InService"
        return is_in_service and self._clock.now() >= (instance.in_service_at or 0) + warmup

    def _next(self, refresh: RunningRefresh) -> None:
        refresh.progress_at = self._clock.now()
        if not refresh.todo:
            self._set_status(refresh, "Successful")
        elif refresh.strategy == "ReplaceRootVolume":
            self._groups.replace_root_volume(refresh.todo.pop(0))
        elif not refresh.launches_first:
            self._groups.terminate(refresh.todo[0], replace=True)
        elif refresh.launched:
            refresh.launched = False
            self._groups.retire(refresh.todo[0])
        else:
            refresh.launched = True
            self._groups.launch(refresh.group)

    def _set_status(self, refresh: RunningRefresh, status: str) -> None:
        refresh.status = status
        detail = {"InstanceRefreshId": refresh.id, "AutoScalingGroupName": refresh.group}
        self._announce(f"EC2 Auto Scaling Instance Refresh {_EVENTS.get(status, status)}", detail)
