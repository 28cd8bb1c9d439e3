# What the function may do in the cluster. Apply once: kubectl apply -f infra/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall
rules:
  # Find the leaving node, then cordon, taint and label it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # See its pods, tell a session when it will be stopped, and stop what is left at the deadline.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Tell the story in `kubectl describe`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Find the pods behind Services with externalTrafficPolicy: Local.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # Wait for volumes to detach, but not for those of pods that stay.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # See whether the whole cluster is being deleted.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lastcall-teardown]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lastcall
subjects:
  # The stack's access entry puts the function's IAM role in this group.
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: lastcall
