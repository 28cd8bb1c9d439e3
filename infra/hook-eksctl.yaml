# eksctl has no setting for lifecycle hooks, so add the hook after each new node group:
#
#   eksctl create nodegroup --config-file infra/hook-eksctl.yaml
#   lastcall hooks add --yes
#
# eksctl gives the group the cluster's tag, by which lastcall finds it.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: prod
  region: eu-west-1

# These are self-managed groups. In managedNodeGroups, EKS evicts pods without waiting for the
# hook, so those need the gate: see docs/gate.md.
nodeGroups:
  - name: workers
    instanceType: m5.large
    minSize: 2
    maxSize: 10
    tags:
      # This tag is optional, and overrides the stack's MaxHold for this group.
      lastcall/max-hold: 2h
