"""Reads Kubernetes and AWS. A reader knows no rule, and writes nothing."""
