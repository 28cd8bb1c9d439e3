"""Marks that choose the control plane of a test's `cluster`. A test's own beats its module's.

REAL   For what only Kubernetes can show. It is also what a test with no mark gets.
MODEL  For AWS, the commands, and the variants of a rule.
BOTH   For what depends on Kubernetes in ways that the model knows. Its real run is marked slow.
"""

import pytest

REAL = pytest.mark.planes("real")
MODEL = pytest.mark.planes("model")
BOTH = pytest.mark.planes("model", "real")
