"""Carries out a plan's effects, and has the record told what came of each."""
