"""The Kubernetes resources that only the command uses. `lastcall.kube` has the others."""
