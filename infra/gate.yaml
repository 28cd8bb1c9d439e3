# The gate, which delays other tools' evictions: its RBAC, its API priority level and its webhooks.
# `lastcall gate | kubectl apply -f -` fills in its URL, which holds the secret.
# To turn it off: kubectl delete mutatingwebhookconfiguration lastcall
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-gate
rules:
  # An eviction names only a pod. Find that pod's node, and see whether the node is leaving.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list]
  # See whether the whole cluster is being deleted. The gate then delays nothing.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lastcall-teardown]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-gate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lastcall-gate
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: lastcall-gate
---
# An eviction keeps its seat in the API server while it waits for the gate, whose reads need seats
# too. With seats of their own, the gate and the function never wait behind those evictions.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: lastcall
spec:
  type: Limited # An exempt level would let a flood of calls to the gate load the API server.
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 0 # A seat that is lent takes up to 10 seconds to come back.
    limitResponse:
      type: Queue
      queuing: { queues: 16, handSize: 4, queueLengthLimit: 400 }
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: lastcall
spec:
  priorityLevelConfiguration: { name: lastcall }
  matchingPrecedence: 1000
  distinguisherMethod: { type: ByUser }
  rules:
    - subjects:
        - { kind: Group, group: { name: lastcall-gate } }
        - { kind: Group, group: { name: lastcall } }
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
# The webhook is a mutating one so that it can turn an eviction into a dry run. That stops a tool
# from retrying for hours while a user's session or a Job runs.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: lastcall
webhooks:
  - name: evictions.gate.lastcall
    clientConfig:
      url: https://gate.invalid/SECRET
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/eviction]
        operations: [CREATE]
    # lastcall's own evictions skip the gate. The exception is the dry run for lastcall-gate-probe,
    # by which the function checks every minute that the gate works.
    matchConditions:
      - name: not-by-lastcall
        expression: >-
          !('lastcall' in request.userInfo.groups) || request.name == 'lastcall-gate-probe'
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
  # Karpenter terminates an instance only after it has deleted the Node. Refusing that deletion
  # keeps an instance running when it has no pod whose eviction could be refused.
  - name: nodes.gate.lastcall
    clientConfig:
      url: https://gate.invalid/SECRET
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [DELETE]
    objectSelector:
      matchExpressions:
        - { key: karpenter.sh/nodepool, operator: Exists }
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
