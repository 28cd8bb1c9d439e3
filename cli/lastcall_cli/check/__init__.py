"""`lastcall check`: what the removal of a node would cost each workload. No AWS call is made.

1. `live` or `manifests` reads Kubernetes objects into an `inventory`. For manifests, `imagine` adds
   the pods that they would make.
2. `gather` sorts the pods by workload, and gives each workload its Services and its
   PodDisruptionBudgets. `app` holds the result, and picks the nodes whose removal is worst.
3. `forecasts` runs the drain's own rules on each such removal, and `costs` puts the harm in words.
4. `remedies` searches for the fewest changes that avoid the harm, and `report` collects all this.
"""
