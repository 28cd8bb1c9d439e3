"""Builds what a user needs to install a release with no checkout."""
