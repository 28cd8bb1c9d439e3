"""Writes the stack's parameters, Terraform's variables and their docs from the pydantic fields."""
