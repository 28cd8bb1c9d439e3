# A Kustomize base with the function's RBAC, for Argo CD, Flux or `kubectl apply -k infra`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
