"""A Kubernetes cluster and an AWS account on loopback, to run lastcall against.

The control plane is real, and AWS is moto. What neither provides, such as kubelets, autoscalers and
lifecycle hooks, is simulated by small classes that this package calls stand-ins. `rig` starts the
slow parts once, and `sandbox` builds one cluster on them. None of this is in the Lambda package.
"""

import os
from pathlib import Path

# moto reads this when it is imported. Its images take seconds to load, and none is needed.
os.environ.setdefault("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")

# Links to the real template, RBAC and samples. A built wheel holds copies.
DATA = Path(__file__).parent / "data"
