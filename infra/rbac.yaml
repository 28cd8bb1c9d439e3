# What the function may do in the cluster. Apply it with each release:
#   lastcall rbac | kubectl apply -f -
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall
  annotations:
    lastcall/version: 0.4.0
rules:
  # Find the leaving node, then cordon, taint and label it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # See its pods, detach those that need a successor, tell a session when it will be stopped,
  # and stop what is left at the deadline.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, delete]
  # Set a pod unready, so that it leaves its Services before it stops.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Tell the story in `kubectl describe`, and learn of a pod that got past the gate unseen.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # Move a webhook's pod after the pods whose successors it must admit.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  # See whether there is a gate, by when Karpenter must have a node, and whether it launches one.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [lastcall]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list]
  # See which pods serve, and on which nodes.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # See whether a pod needs a successor, whether it may have one, and whether its work is tried
  # again. None of these is written to.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Never change a label that a policy mentions. Only those that the cluster serves are read.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [networking.k8s.aws]
    resources: [applicationnetworkpolicies, clusternetworkpolicies]
    verbs: [list]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list]
  - apiGroups: [cilium.io]
    resources: [ciliumclusterwidenetworkpolicies, ciliumegressgatewaypolicies, ciliumnetworkpolicies]
    verbs: [list]
  - apiGroups: [crd.projectcalico.org]
    resources: [networkpolicies, globalnetworkpolicies]
    verbs: [list]
  - apiGroups: [crd.antrea.io]
    resources: [clustergroups, clusternetworkpolicies, groups, networkpolicies]
    verbs: [list]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies, peerauthentications, requestauthentications]
    verbs: [list]
  - apiGroups: [networking.istio.io]
    resources: [envoyfilters, gateways, sidecars]
    verbs: [list]
  - apiGroups: [extensions.istio.io]
    resources: [wasmplugins]
    verbs: [list]
  - apiGroups: [policy.linkerd.io]
    resources: [servers, serverauthorizations]
    verbs: [list]
  # Only release 0.2.0 reads these. It runs under this role until the upgrade is deployed.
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
