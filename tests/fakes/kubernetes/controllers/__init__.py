"""The controllers of kube-controller-manager that a drain depends on, one in each module."""

from tests.fakes.kubernetes.controllers.budgets import Budgets
from tests.fakes.kubernetes.controllers.daemon_sets import DaemonSets
from tests.fakes.kubernetes.controllers.deployments import Deployments
from tests.fakes.kubernetes.controllers.endpoint_slices import EndpointSlices
from tests.fakes.kubernetes.controllers.jobs import Jobs
from tests.fakes.kubernetes.controllers.node_lifecycle import NodeLifecycle
from tests.fakes.kubernetes.controllers.replica_sets import ReplicaSets
from tests.fakes.kubernetes.controllers.stateful_sets import StatefulSets

POD_OWNERS = Deployments, ReplicaSets, StatefulSets, DaemonSets, Jobs
POD_OBSERVERS = Budgets, EndpointSlices
WORKLOAD_CONTROLLERS = *POD_OWNERS, *POD_OBSERVERS
ALL_CONTROLLERS = *WORKLOAD_CONTROLLERS, NodeLifecycle
