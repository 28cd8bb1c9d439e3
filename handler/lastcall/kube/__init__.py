"""The Kubernetes API, by resource. Only this package imports the Kubernetes client."""
