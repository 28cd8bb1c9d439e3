# A workload that `lastcall teardown` waits for. Replace the `echo` with your own clean-up.
apiVersion: apps/v1
kind: Deployment
metadata: {name: last-backup, namespace: default}
spec:
  selector:
    matchLabels: {app: last-backup}
  template:
    metadata:
      labels:
        app: last-backup
        lastcall/teardown: wait  # Asks the teardown to wait for this pod.
    spec:
      serviceAccountName: last-backup
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: alpine/kubectl:1.34.1
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          command: [sh, -c]
          args:
            - |
              while true; do
                id=$(kubectl get configmap lastcall-teardown -n kube-public \
                  -o 'jsonpath={.data.id}' 2>/dev/null)
                if [ -n "$id" ] && [ "$id" != "$answered" ]; then
                  echo "Making the last backup" &&
                    kubectl label pod "$POD" --overwrite "lastcall/teardown-done=$id" &&
                    answered=$id
                fi
                sleep 2
              done
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: last-backup, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: last-backup, namespace: default}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: last-backup, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: last-backup}
subjects:
  - {kind: ServiceAccount, name: last-backup, namespace: default}
