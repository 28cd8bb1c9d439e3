# What the function may do in the cluster. Apply it with each release:
#   lastcall rbac | kubectl apply -f -
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall
  annotations:
    lastcall/version: 0.3.0
rules:
  # Find the leaving node, then cordon, taint and label it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # See its pods, detach those that need a successor, tell a session when it will be stopped,
  # and stop what is left at the deadline.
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
  # See which pods serve, and on which nodes.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # See whether a pod needs a successor, and whether it may have one. None of these is written to.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Never take a label off a pod if a policy selects it by that label.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [vpcresources.k8s.aws]
    resources: [securitygrouppolicies]
    verbs: [list]
  # Find the target groups whose targets are pods.
  - apiGroups: [elbv2.k8s.aws, eks.amazonaws.com]
    resources: [targetgroupbindings]
    verbs: [list]
  # Wait for volumes to detach, but not for those of pods that stay. See which can have one node only.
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
