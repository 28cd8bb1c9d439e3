"""A cluster and a cloud on loopback, to run lastcall against. Never part of the Lambda package."""

import os
from pathlib import Path

# moto reads this when it is imported. Its images take seconds to load, and none is needed.
os.environ.setdefault("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")

# Links to the real template, RBAC and samples. A built wheel holds copies.
DATA = Path(__file__).parent / "data"
