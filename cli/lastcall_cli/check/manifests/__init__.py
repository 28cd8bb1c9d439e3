"""From manifests, as people have them, to the cluster that they would make."""
