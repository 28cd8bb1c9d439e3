"""Carries out the writes that a plan asks for, and records the result of each in the drain."""
