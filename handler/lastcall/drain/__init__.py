"""The rules of a drain: functions of (observation, record, now), with no I/O."""
