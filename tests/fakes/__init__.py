"""Stand-ins that let the real function run in memory: Kubernetes, AWS and a clock.

`world.World` joins them all, with no thread and no socket. `sandbox.ModelledCluster` puts only the
model of Kubernetes under the sandbox. A fake follows the documented behaviour of the real thing,
and never the needs of lastcall.
"""
