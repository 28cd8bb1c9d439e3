# The gate: what it may read, its share of the API server, and the webhook by which it is asked.
# `lastcall gate | kubectl apply -f -` fills in its URL, which holds the secret.
# To turn it off: kubectl delete mutatingwebhookconfiguration lastcall
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-gate
rules:
  # A request names only a pod. See which node that is on, and whether the node is leaving.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list]
  # Hold nothing while the whole cluster is being deleted.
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
# It is mutating so that it can turn an eviction into a dry run, for a long hold.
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
    # lastcall's own evictions never depend on the gate. Each tick proves it with that name.
    matchConditions:
      - name: not-by-lastcall
        expression: >-
          !('lastcall' in request.userInfo.groups) || request.name == 'lastcall-gate-probe'
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
  # Karpenter terminates an instance only after it has deleted the Node. That holds a node which
  # has no pod to evict.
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
