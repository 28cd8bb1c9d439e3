"""Holds a leaving EKS node until its traffic, pods and sessions have ended."""
