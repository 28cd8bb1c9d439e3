# What the caller of `lastcall teardown` and `lastcall leaks` may do in the cluster. The function
# needs none of it. Put the caller's IAM role in the group lastcall-teardown with an access entry.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-teardown
rules:
  # Refuse new load balancers, volumes and pods. RBAC cannot limit a create by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [lastcall-teardown, lastcall-teardown-pods]
    verbs: [get, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Find and delete the owners of load balancers.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, httproutes, grpcroutes, tcproutes, udproutes, tlsroutes]
    verbs: [list, delete]
  - apiGroups: [elbv2.k8s.aws, eks.amazonaws.com]
    resources: [targetgroupbindings]
    verbs: [list, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [list]
  # Stop pods, and annotate each user's session with its stop time.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  # Tell a pod that never ends from a session, and an uninstall hook from other Jobs.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  # Delete NodePools, so that Karpenter and Auto Mode terminate their instances.
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims]
    verbs: [list, delete]
  # Find the pods that the API server itself calls, because those must keep running.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
  # Wait for volumes to detach, and report them.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  # For --delete-volumes, add `delete` here.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-teardown
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-teardown}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: lastcall-teardown}
---
# Publish the ConfigMap that announces the teardown, and let everyone read it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-teardown-caller
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lastcall-teardown, lastcall-teardown-deleted]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [lastcall-teardown]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-teardown-caller
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-teardown-caller}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: lastcall-teardown}
