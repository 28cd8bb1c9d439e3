"""Tests of plain functions, with no cluster."""
