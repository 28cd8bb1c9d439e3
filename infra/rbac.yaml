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
  # List the node's pods, detach a pod from its ReplicaSet so that a replacement starts first,
  # annotate a user's session with its stop time, and delete the pods that are left at the deadline.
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
  # Report each drain in `kubectl describe`, and notice a pod that was evicted past the gate.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # Find the pods that serve a webhook, and evict them after the pods whose replacements need it.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  # See whether there is a gate, by when Karpenter removes a node, and whether it is launching one.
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
  # See whether a pod needs a replacement before it stops, whether its owner allows one, and
  # whether its Job would retry it. lastcall writes to none of these resources.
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
  # Read network and mesh policies, so that lastcall never changes a label that a policy mentions.
  # It reads only the kinds that the cluster has.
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
  # Only release 0.2.0 reads these. The rule keeps that release working during an upgrade.
  - apiGroups: [vpcresources.k8s.aws]
    resources: [securitygrouppolicies]
    verbs: [list]
  # Find the target groups whose targets are pods.
  - apiGroups: [elbv2.k8s.aws, eks.amazonaws.com]
    resources: [targetgroupbindings]
    verbs: [list]
  # Wait for the evicted pods' volumes to detach, and see which claims only one node can mount.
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
---
# RBAC cannot name a field, so `patch` alone would let the function change any image or label.
# This policy allows only the changes that docs/formats.md lists. It needs Kubernetes 1.30 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, pods, pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: by-lastcall
      expression: "'lastcall' in request.userInfo.groups"
  variables:
    - name: isPod
      expression: request.resource.resource == 'pods'
    # Each of these lists has two entries: before the change, and after it.
    - name: objects
      expression: "[dyn(oldObject), dyn(object)]"
    - name: labels
      expression: variables.objects.map(o, o.metadata.?labels.orValue({}))
    - name: annotations
      expression: variables.objects.map(o, o.metadata.?annotations.orValue({}))
    - name: changedLabels
      expression: |-
        variables.labels[0].filter(k, variables.labels[1][?k] != variables.labels[0][?k]) +
        variables.labels[1].filter(k, !(k in variables.labels[0]))
    - name: changedAnnotations
      expression: |-
        variables.annotations[0].filter(k, variables.annotations[1][?k] != variables.annotations[0][?k]) +
        variables.annotations[1].filter(k, !(k in variables.annotations[0]))
    # When lastcall sets a label to lastcall-leaving, it keeps the earlier value in this annotation.
    - name: keptLabels
      expression: |-
        variables.annotations.map(a, a[?'lastcall/detached'].orValue('').find('"labels": [{][^}]*'))
    # Release 0.2.0 took labels off a pod, and added this one. Such a pod gets its labels back.
    - name: isOfOldRelease
      expression: variables.isPod && 'lastcall/detached' in variables.labels[0]
  validations:
    - message: lastcall may change only a Node's cordon and taints, and nothing in a pod's spec
      expression: |-
        variables.objects.all(o, o.spec.all(k,
          (!variables.isPod && k in ['unschedulable', 'taints']) ||
          variables.objects[0].spec[?k] == variables.objects[1].spec[?k]))
    - message: lastcall may change only its own taints, and none of those may evict
      expression: |-
        variables.isPod || [variables.objects.map(o, o.spec.?taints.orValue([]).filter(t,
          !(t.key in ['lastcall/draining', 'lastcall/refresh']) || t.effect == 'NoExecute'))
        ].all(others, others[0] == others[1])
    - message: lastcall may change only the exclusion label of a Node
      expression: |-
        variables.isPod || variables.changedLabels.all(k,
          k == 'node.kubernetes.io/exclude-from-external-load-balancers')
    - message: lastcall may only set a pod's label to lastcall-leaving, and put its value back
      expression: |-
        !variables.isPod || variables.isOfOldRelease || (
          variables.changedLabels.all(k, k in variables.labels[0] && k in variables.labels[1]) &&
          variables.labels[1].all(k, [[0, 1].map(i,
            variables.labels[i][k] == 'lastcall-leaving'
              ? variables.keptLabels[i].find('"' + k + '": "[^"]*"')
              : '"' + k + '": "' + variables.labels[i][k] + '"')
          ].all(values, values[0] == values[1])))
    - message: lastcall may change only the annotations that it uses
      expression: |-
        variables.changedAnnotations.all(k, k in (variables.isPod ? [
          'lastcall/detached',
          'lastcall/stop-at',
          'karpenter.sh/do-not-disrupt',
          'cluster-autoscaler.kubernetes.io/safe-to-evict',
          'cluster-autoscaler.kubernetes.io/pod-scale-up-delay',
          'controller.kubernetes.io/pod-deletion-cost'
        ] : [
          'lastcall/marks',
          'cluster-autoscaler.kubernetes.io/scale-down-disabled',
          'k8s.io/cluster-autoscaler-enabled'
        ]) || (variables.isOfOldRelease && k == 'lastcall/drain'))
    - message: lastcall may change no finalizer, and no Node's owner
      expression: |-
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        (variables.isPod || object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
    - message: lastcall may change only the Ready condition in a pod's status
      expression: |-
        !variables.isPod || (
          variables.objects.all(o, o.status.all(k, k == 'conditions' ||
            variables.objects[0].status[?k] == variables.objects[1].status[?k])) &&
          [variables.objects.map(o, o.status.?conditions.orValue([]).filter(c, c.type != 'Ready'))
          ].all(others, others[0] == others[1]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall
spec:
  policyName: lastcall
  validationActions: [Deny]
