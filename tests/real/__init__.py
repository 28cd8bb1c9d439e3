"""Tests on the real control plane, some with real kubectl, Terraform, Helm or SAM."""
