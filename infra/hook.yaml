AWSTemplateFormatVersion: "2010-09-09"
Description: Puts lastcall's termination hook on one existing Auto Scaling group.

# If your own template defines the group, put the four hook properties below in the group's
# LifecycleHookSpecificationList instead. CloudFormation deletes a separate hook before its group,
# so deleting that stack would drain nothing.
#
# Deleting a hook releases the nodes that it holds. Run `lastcall hooks remove GROUP` before you
# delete this stack or change its parameters: that refuses while a node waits.

Parameters:
  GroupName:
    Type: String
  HookName:
    Type: String
    Default: lastcall

Resources:
  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Properties:
      AutoScalingGroupName: !Ref GroupName
      LifecycleHookName: !Ref HookName
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      # AWS allows a hold of 100 timeouts, up to 48 hours. 1800 reaches that limit.
      HeartbeatTimeout: 1800
      # Should lastcall be gone, the instance still terminates.
      DefaultResult: CONTINUE
