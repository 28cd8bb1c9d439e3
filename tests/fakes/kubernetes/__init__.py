"""The tests' one model of Kubernetes: an API server and its controllers, in memory.

Every request enters through `server.ApiServer.handle`. It is authorized (`rbac`), shown to the
gate (`admission`), and routed (`api`) to the objects (`store`). The `controllers` then react on
timers. The kubelet, the evictors and the load balancer controllers are the sandbox's stand-ins.
tests/real/drawn/test_model.py compares the model with the real control plane.
"""
