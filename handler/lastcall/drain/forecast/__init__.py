"""Plays a drain's stages on an imagined cluster, for `lastcall plan` and observe mode."""
