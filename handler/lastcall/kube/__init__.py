"""One module per Kubernetes resource. Only this package imports the Kubernetes client."""
