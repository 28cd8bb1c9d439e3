"""Holds a leaving EKS node until its traffic, pods and sessions have ended."""

from lastcall import old_names

old_names.install()
